// What the stand-ins for NVIDIA's math libraries share: a handle with a stream, and work queued on it.
// A graph runs that work many times, so it owns its arguments and reads device memory only when it runs.
#pragma once
#include "api/call.h"
#include "libraries/operands.h"

namespace kb {

struct Handle {
  cudaStream_t stream = nullptr;
  bool scalars_on_device = false;
  int math_mode = 0;
};

inline Handle& handle_of(void* handle) { return *static_cast<Handle*>(handle); }

class LibraryCall {
 public:
  enum Outcome { kDone, kNoHandle, kInvalid, kFailed };

  LibraryCall(const void* handle, const char* name);
  const std::string& name() const { return name_; }
  const Handle& handle() const { return handle_; }
  Scalar scalar(const void* place, cudaDataType type);
  Scalar scalar(const float* place) { return scalar(place, CUDA_R_32F); }
  Scalar scalar(const double* place) { return scalar(place, CUDA_R_64F); }
  Outcome queue(Operands operands, std::function<void()> work);
  Outcome perform_now(const Operands& operands, const std::function<void()>& work);
  bool wait();  // False if the stream's work has failed.

 private:
  Outcome review(const Operands& operands) const;

  Call call_;
  std::string name_;
  Handle handle_;
  Outcome so_far_;
  Operands scalars_;
};

// With one library's codes for those outcomes.
template <class Status, Status... kCodes>
class CallOf : public LibraryCall {
 public:
  explicit CallOf(const void* handle, const char* name = __builtin_FUNCTION()) : LibraryCall(handle, name) {}
  Status run(Operands operands, std::function<void()> work) {
    return code(queue(std::move(operands), std::move(work)));
  }
  Status run_and_wait(Operands operands, std::function<void()> work) {
    Outcome outcome = queue(std::move(operands), std::move(work));
    return code(outcome == kDone && !wait() ? kFailed : outcome);
  }
  // For a call that has no part on the device.
  Status run_on_host(const Operands& operands, const std::function<void()>& work) {
    return code(perform_now(operands, work));
  }

 private:
  static Status code(Outcome outcome) { return std::array{Status(), kCodes...}[outcome]; }
};

// These are for work that is running. It names the operands that device memory leads it to, and stops
// if one is out of bounds.
bool uses(const Operands& operands);
void report_bad_operand();

std::string inputs_of(const std::vector<Scalar>& scalars, const Operands& operands);
void take_results(const messages::Computed& reply, const Operands& operands);

// Work that kbisect computes with SciPy. It gets all that is read, and answers with all that is written.
template <class Request>
std::function<void()> on_scipy(Request request, Operands operands, std::vector<Scalar> scalars = {}) {
  return [=] { take_results(ask(request, inputs_of(scalars, operands)), operands); };
}

// A function of NVIDIA's own library, which must not touch the device.
void* nvidias(const char* name);
#define KB_NVIDIAS(name) reinterpret_cast<decltype(&name)>(kb::nvidias(#name))

// Each library's status is 0 for success, and 1 for a missing handle.
#define KB_HANDLE_CALL(Status, name, parameters, ...) \
  KB_EXPORT Status name parameters { return handle ? (__VA_ARGS__, Status()) : Status(1); }
// Further arguments are what comes before the handle is destroyed.
#define KB_HANDLE(Status, library, ...)                                            \
  KB_HANDLE_CALL(Status, library##Create, (library##Handle_t * handle),            \
                 *handle = reinterpret_cast<library##Handle_t>(new kb::Handle))    \
  KB_HANDLE_CALL(                                                                  \
      Status, library##Destroy, (library##Handle_t handle), [] { __VA_ARGS__; }(), \
      delete &kb::handle_of(handle))
#define KB_STREAM_CALLS(Status, library)                                                        \
  KB_HANDLE_CALL(Status, library##SetStream, (library##Handle_t handle, cudaStream_t stream),   \
                 kb::handle_of(handle).stream = stream)                                         \
  KB_HANDLE_CALL(Status, library##GetStream, (library##Handle_t handle, cudaStream_t * stream), \
                 *stream = kb::handle_of(handle).stream)

}  // namespace kb
