// Streams, events and callbacks.
#include <set>

#include "api/graph.h"

using namespace kb;

namespace {

std::set<Event*>& live_events() { return immortal<std::set<Event*>>(); }

// The host waits for a stream, or asks about it.
template <class Action>
cudaError_t look_at(const Call& call, cudaStream_t handle, Action action) {
  Stream* stream = call.stream(handle);
  cudaError_t error = stream ? forbid_in_capture(*stream) : cudaSuccess;
  return error ? call.fail(error) : call.on(handle, action);
}

cudaError_t can_look_at(const Call& call, const Event* event) {
  cudaError_t error = event ? forbid_in_capture(*event) : cudaErrorInvalidResourceHandle;
  return error ? call.fail(error) : cudaSuccess;
}

bool is_ready(Event& event) { return !declines(event.queries, event.before) && query(event.clock); }

// These may be asked of a stream that is being captured, and of the legacy one meanwhile.
template <class T, class Answer>
cudaError_t tell(const Call& call, cudaStream_t handle, T* out, Answer answer) {
  Stream* stream = call.stream(handle);
  return stream ? call.answer(out, answer(*stream)) : call.fail(cudaErrorInvalidResourceHandle);
}

cudaError_t call_back(const Call& call, cudaStream_t handle, std::function<void(int)> function) {
  return call.on(handle, [&](Stream& stream) { submit_callback(stream, call.name(), function); });
}

}  // namespace

Event* kb::event_of(cudaEvent_t handle) {
  auto* event = reinterpret_cast<Event*>(handle);
  return live_events().count(event) ? event : nullptr;
}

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
  return look_at(Call(), handle, [](Stream& stream) { synchronize(stream); });
}
KB_EXPORT cudaError_t cudaStreamQuery(cudaStream_t handle) {
  bool is_done = true;
  cudaError_t error = look_at(Call(), handle, [&](Stream& stream) {
    is_done = !declines(stream.queries, position_of(stream)) && query(stream);
  });
  return error || is_done ? error : cudaErrorNotReady;
}
KB_EXPORT cudaError_t cudaStreamGetPriority(cudaStream_t handle, int* out) {
  return tell(Call(), handle, out, [](Stream& stream) { return stream.priority; });
}
KB_EXPORT cudaError_t cudaStreamGetId(cudaStream_t handle, unsigned long long* out) {
  return tell(Call(), handle, out, [](Stream& stream) { return stream.id + 1; });
}
KB_HINT(cudaStreamSetAttribute, cudaStream_t, cudaStreamAttrID, const cudaStreamAttrValue*)

KB_EXPORT cudaError_t cudaStreamGetFlags(cudaStream_t handle, unsigned* out) {
  return tell(Call(), handle, out, [](Stream& stream) {
    return stream.follows_legacy || &stream == &legacy_stream(stream.device) ? cudaStreamDefault
                                                                             : cudaStreamNonBlocking;
  });
}

#if CUDART_VERSION >= 12080
KB_EXPORT cudaError_t cudaStreamGetDevice(cudaStream_t handle, int* out) {
  return tell(Call(), handle, out, [](Stream& stream) { return stream.device; });
}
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
  Event* event =
      *live_events().insert(new Event{{}, current_device(), !(flags & cudaEventDisableTiming)}).first;
  return call.answer(out, reinterpret_cast<cudaEvent_t>(event));
}

KB_EXPORT cudaError_t cudaEventCreate(cudaEvent_t* out) { return cudaEventCreateWithFlags(out, 0); }

KB_EXPORT cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  Call call;
  std::unique_ptr<Event> event(event_of(handle));
  if (event) forget_capture_of(*event);
  return live_events().erase(event.get()) ? call.done() : call.fail(cudaErrorInvalidResourceHandle);
}

KB_EXPORT cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t where, unsigned flags) {
  Call call("cudaEventRecord");
  Event* event = event_of(handle);
  // CUDA C++ Programming Guide, "Stream and Event Behavior": only a wait may cross devices.
  Stream* named = call.stream(where);
  if (!event || (named && named->device != event->device)) return call.fail(cudaErrorInvalidResourceHandle);
  return call.on(where, [&](Stream& stream) {
    forget_capture_of(*event);
    if (!stream.capture) return record(*event, stream);
    if (flags & cudaEventRecordExternal)
      return add_to_capture(stream, event_node(cudaGraphNodeTypeEventRecord, handle));
    capture_event(*event, stream);
  });
}

KB_EXPORT cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, 0);
}

KB_EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t where, cudaEvent_t handle, unsigned flags) {
  Call call;
  Event* event = event_of(handle);
  if (!event) return call.fail(cudaErrorInvalidResourceHandle);
  cudaError_t error = cudaSuccess, of_stream = call.on(where, [&](Stream&stream) {
    if (stream.capture && (flags & cudaEventWaitExternal))
      add_to_capture(stream, event_node(cudaGraphNodeTypeWaitEvent, handle));
    else if (stream.capture || is_captured(*event))
      error = wait_in_capture(stream, *event);
    else
      wait_for(stream, event->clock);
  });
  return error ? call.fail(error) : of_stream;
}

KB_EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Call call;
  if (cudaError_t error = can_look_at(call, event_of(event))) return error;
  synchronize(event_of(event)->clock);
  return call.done();
}

KB_EXPORT cudaError_t cudaEventQuery(cudaEvent_t event) {
  Call call;
  return can_look_at(call, event_of(event)) ?: is_ready(*event_of(event)) ? call.done() : cudaErrorNotReady;
}

KB_EXPORT cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t last) {
  Call call;
  for (Event* event : {event_of(last), event_of(first)}) {
    if (cudaError_t error = can_look_at(call, event)) return error;
    if (!event->timed || !event->recorded || event->device != event_of(last)->device)
      return call.fail(cudaErrorInvalidResourceHandle);
    if (!is_ready(*event)) return cudaErrorNotReady;
  }
  return call.answer(milliseconds, (*event_of(last)->seconds - *event_of(first)->seconds) * 1000);
}
