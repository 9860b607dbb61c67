#include "api/call.h"

#include <cstdio>
#include <set>

#include "executor/launch.h"

__thread bool kb_per_thread_default;

namespace kb {

static std::set<Stream*>& open_streams() { return immortal<std::set<Stream*>>(); }

Call::Call(const char* name) : caller_(name), name_(name) { drain_events_if_many(); }

const char* text_of_error(int error, bool as_name) {
  return (as_name ? cudaGetErrorName : cudaGetErrorString)(static_cast<cudaError_t>(error));
}

cudaError_t& last_error() {
  static thread_local cudaError_t error;
  return error;
}

cudaError_t Call::fail(cudaError_t error) const {
  if (sticky_error())
    error = static_cast<cudaError_t>(sticky_error());
  else
    emit(messages::FailedCall{.call = name_, .code = error, .stack = host_stack()});
  return last_error() = error;
}

cudaError_t Call::done() const { return sticky_error() ? fail(cudaErrorUnknown) : cudaSuccess; }

cudaError_t Call::on_device(int device) const {
  return device < 0 || device >= device_count() ? fail(cudaErrorInvalidDevice) : cudaSuccess;
}

Stream* Call::stream(cudaStream_t handle) const {
  if (handle == cudaStreamPerThread || (!handle && per_thread_)) return &this_thread_stream();
  if (handle == cudaStreamLegacy || !handle) return &legacy_stream();
  auto* created = reinterpret_cast<Stream*>(handle);
  return open_streams().count(created) ? created : nullptr;
}

cudaStream_t open_stream(bool follows_legacy, int priority) {
  Stream& stream = create_stream(follows_legacy);
  stream.priority = priority;
  return open_stream(stream);
}

cudaStream_t open_stream(Stream& stream) {
  open_streams().insert(&stream);
  return reinterpret_cast<cudaStream_t>(&stream);
}

void close_stream(cudaStream_t handle) { open_streams().erase(reinterpret_cast<Stream*>(handle)); }

}  // namespace kb

KB_EXPORT cudaError_t cudaPeekAtLastError() {
  kb::Call().done();
  return kb::last_error();
}

KB_EXPORT cudaError_t cudaGetLastError() {
  kb::Call().done();
  return std::exchange(kb::last_error(), cudaSuccess);
}
