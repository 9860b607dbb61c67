// What the routines in cusolver_dense.h need, and their two precisions.
#include "libraries/cusolver.h"
#include "libraries/lu.h"

namespace kb {

// LAPACK's `info` goes to the device, and a program may not care for it.
static cusolverStatus_t on_lapack(cusolverDnHandle_t handle, int* info, Operands operands,
                                  std::function<int()> routine, const char* name = __builtin_FUNCTION()) {
  operands.push_back(elements(info, info != nullptr, kWritten));
  return SolverCall(handle, name).run(operands, [=] {
    if (int outcome = routine(); info) *storage(info) = outcome;
  });
}

}  // namespace kb

KB_HANDLE(cusolverStatus_t, cusolverDn)
KB_STREAM_CALLS(cusolverStatus_t, cusolverDn)

#define KB_CUSOLVER(name) KB_EXPORT cusolverStatus_t KB_TYPED(cusolverDn, name)
// LAPACK finds its own. Some programs take a null pointer for a failure, so they are not told to allocate
// none.
#define KB_DENSE_WORKSPACE(name, ...)                                       \
  KB_HANDLE_CALL(cusolverStatus_t, KB_TYPED(cusolverDn, name##_bufferSize), \
                 (cusolverDnHandle_t handle, __VA_ARGS__, int* size), *size = 1)
#define KB_ROUTINES "libraries/cusolver_dense.h"
#include "libraries/precisions.h"
