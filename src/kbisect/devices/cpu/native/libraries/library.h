// What the stand-ins for NVIDIA's math libraries share: a handle with a stream, and work queued on it.
#pragma once
#include <dlfcn.h>

#include "api/call.h"

namespace kb {

struct Handle {
  cudaStream_t stream = nullptr;
  bool scalars_on_device = false;
  int math_mode = 0;
};

inline Handle& handle_of(void* handle) { return *static_cast<Handle*>(handle); }

template <class Opaque>
void create_handle(Opaque* out) {
  *out = reinterpret_cast<Opaque>(new Handle);
}

enum Use { kRead, kWritten };

template <class T>
Span matrix_span(const T* start, s64 rows, s64 columns, s64 leading, Use use) {
  return {address_of(start), rows * sizeof(T), static_cast<u64>(columns), leading * sizeof(T),
          use == kWritten};
}

template <class T>
Span vector_span(const T* start, s64 count, s64 step, Use use) {
  return step == 1 ? matrix_span(start, count, 1, count, use)
                   : matrix_span(start, 1, count, std::abs(step), use);
}

// False if an operand lies outside device memory, or an earlier kernel has failed.
inline bool queue(const Call& call, cudaStream_t handle, std::vector<Span> spans, std::function<void()> run) {
  for (const Span& span : spans) {
    if (!span.extent() || allocation_holding(span.address, span.extent())) continue;
    emit(messages::BadOperand{.kind = "bad-operand", .call = call.name(), .stack = host_stack()});
    sticky_error() = cudaErrorIllegalAddress;
  }
  return !call.on(handle, [&](Stream& stream) {
    submit_transfer(stream, "library", call.name(), spans, [run](const Work&) { run(); });
  });
}

// A scalar argument, read at once if it is on the host and in stream order if it is on the device.
template <class T>
class Scalar {
 public:
  Scalar(const Handle& handle, const T* place)
      : device_(handle.scalars_on_device ? place : nullptr), value_(device_ ? T() : *place) {}
  operator T() const { return device_ ? *storage(device_) : value_; }

 private:
  const T* device_;
  T value_;
};

}  // namespace kb
