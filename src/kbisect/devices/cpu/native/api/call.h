// What every stand-in for a CUDA call starts with.
#pragma once
#include <cuda_runtime_api.h>

#include <utility>

#include "core/streams.h"

// Set by the _ptsz and _ptds twin of each call, which then jumps to the call itself.
extern "C" __thread bool kb_per_thread_default __attribute__((tls_model("initial-exec")));

namespace kb {

// capture.cc: why a stream cannot be used now, if it cannot.
cudaError_t obstacle_from_capture(const Stream& stream);

class Call {
 public:
  explicit Call(const char* name = __builtin_FUNCTION());
  Stream* stream(cudaStream_t handle) const;  // Null if the handle is not a live stream.
  cudaError_t fail(cudaError_t error) const;
  cudaError_t done() const;  // Success, unless a kernel has left a sticky error.
  cudaError_t require(bool valid) const { return valid ? done() : fail(cudaErrorInvalidValue); }
  cudaError_t on_device(int device) const;
  const char* name() const { return name_; }

  template <class T, class Value>
  cudaError_t answer(T* out, const Value& value) const {
    if (out) *out = value;
    return require(out);
  }

  template <class Action>
  cudaError_t on(cudaStream_t handle, Action action) const {
    Stream* found = stream(handle);
    if (!found) return fail(cudaErrorInvalidResourceHandle);
    if (cudaError_t error = obstacle_from_capture(*found)) return fail(error);
    action(*found);
    return done();
  }

 private:
  bool per_thread_ = std::exchange(kb_per_thread_default, false);
  PythonCaller caller_;
  std::lock_guard<DeviceLock> lock_{device_lock()};
  const char* name_;
};

cudaStream_t open_stream(bool follows_legacy, int priority);
cudaStream_t open_stream(Stream& stream);
void close_stream(cudaStream_t handle);
cudaError_t& last_error();

// Calls that only tune performance, which the CPU device accepts and has no use for.
#define KB_HINT(name, ...) \
  KB_EXPORT cudaError_t name(__VA_ARGS__) { return kb::Call().done(); }

}  // namespace kb
