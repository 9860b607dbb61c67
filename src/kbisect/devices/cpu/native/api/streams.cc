// Streams, events and callbacks.
#include <set>

#include "api/call.h"

using namespace kb;

namespace {

std::set<Event*>& live_events() { return immortal<std::set<Event*>>(); }

Event* event_of(cudaEvent_t handle) {
  auto* event = reinterpret_cast<Event*>(handle);
  return live_events().count(event) ? event : nullptr;
}

cudaError_t call_back(const Call& call, cudaStream_t handle, std::function<void(int)> function) {
  return call.on(handle, [&](Stream& stream) { submit_callback(stream, call.name(), function); });
}

}  // namespace

KB_EXPORT cudaError_t cudaStreamCreateWithPriority(cudaStream_t* out, unsigned flags, int priority) {
  Call call;
  return call.answer(out, open_stream(!(flags & cudaStreamNonBlocking), priority));
}

KB_EXPORT cudaError_t cudaStreamCreateWithFlags(cudaStream_t* out, unsigned flags) {
  return cudaStreamCreateWithPriority(out, flags, 0);
}
KB_EXPORT cudaError_t cudaStreamCreate(cudaStream_t* out) { return cudaStreamCreateWithPriority(out, 0, 0); }
KB_EXPORT cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return Call().on(handle, [&](Stream&) { close_stream(handle); });
}
KB_EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return Call().on(handle, [](Stream& stream) { synchronize(stream); });
}
KB_EXPORT cudaError_t cudaStreamQuery(cudaStream_t handle) {
  bool is_done = true;
  cudaError_t error = Call().on(handle, [&](Stream& stream) { is_done = query(stream); });
  return error || is_done ? error : cudaErrorNotReady;
}
KB_EXPORT cudaError_t cudaStreamGetPriority(cudaStream_t handle, int* out) {
  return Call().on(handle, [&](Stream& stream) { *out = stream.priority; });
}
KB_EXPORT cudaError_t cudaStreamGetId(cudaStream_t handle, unsigned long long* out) {
  return Call().on(handle, [&](Stream& stream) { *out = stream.id + 1; });
}
KB_EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* out) {
  return Call().answer(out, cudaStreamCaptureStatusNone);
}

KB_HINT(cudaThreadExchangeStreamCaptureMode, cudaStreamCaptureMode*)

#if CUDART_VERSION < 13000
KB_EXPORT cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* out,
                                               unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                               size_t*) {
#else
KB_EXPORT cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* out,
                                               unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                               const cudaGraphEdgeData**, size_t*) {
#endif
  return cudaStreamIsCapturing(stream, out);
}

KB_EXPORT cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned* out) {
  return Call().on(handle, [&](Stream& stream) {
    *out = stream.id && !stream.follows_legacy ? cudaStreamNonBlocking : cudaStreamDefault;
  });
}

#if CUDART_VERSION >= 12080
KB_EXPORT cudaError_t cudaStreamGetDevice(cudaStream_t, int* device) { return Call().answer(device, 0); }
#endif

KB_EXPORT cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return Call().done();
}

KB_EXPORT cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* data) {
  return call_back(Call(), handle, [=](int error) {
    if (!error) function(data);
  });
}

KB_EXPORT cudaError_t cudaStreamAddCallback(cudaStream_t handle, cudaStreamCallback_t function, void* data,
                                            unsigned) {
  return call_back(Call(), handle,
                   [=](int error) { function(handle, static_cast<cudaError_t>(error), data); });
}

KB_EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t* out, unsigned flags) {
  Call call;
  Event* event = *live_events().insert(new Event{{}, !(flags & cudaEventDisableTiming)}).first;
  return call.answer(out, reinterpret_cast<cudaEvent_t>(event));
}

KB_EXPORT cudaError_t cudaEventCreate(cudaEvent_t* out) { return cudaEventCreateWithFlags(out, 0); }

KB_EXPORT cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  Call call;
  std::unique_ptr<Event> event(event_of(handle));
  return live_events().erase(event.get()) ? call.done() : call.fail(cudaErrorInvalidResourceHandle);
}

KB_EXPORT cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  Call call;
  if (!event_of(event)) return call.fail(cudaErrorInvalidResourceHandle);
  return call.on(handle, [&](Stream& stream) { record(*event_of(event), stream); });
}

KB_EXPORT cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned) {
  return cudaEventRecord(event, handle);
}

KB_EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
  Call call;
  if (!event_of(event)) return call.fail(cudaErrorInvalidResourceHandle);
  return call.on(handle, [&](Stream& stream) { wait_for(stream, *event_of(event)); });
}

KB_EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Call call;
  if (!event_of(event)) return call.fail(cudaErrorInvalidResourceHandle);
  synchronize(event_of(event)->clock);
  return call.done();
}

KB_EXPORT cudaError_t cudaEventQuery(cudaEvent_t event) {
  Call call;
  if (!event_of(event)) return call.fail(cudaErrorInvalidResourceHandle);
  return query(event_of(event)->clock) ? call.done() : cudaErrorNotReady;
}

KB_EXPORT cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t last) {
  Call call;
  for (Event* event : {event_of(first), event_of(last)}) {
    if (!event || !event->timed || !event->recorded) return call.fail(cudaErrorInvalidResourceHandle);
    if (!query(event->clock)) return cudaErrorNotReady;
  }
  return call.answer(milliseconds, (*event_of(last)->seconds - *event_of(first)->seconds) * 1000);
}
