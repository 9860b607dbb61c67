// What the routines in cublas_routines.h need, and their two precisions.
#include "libraries/lu.h"

namespace kb {

// The host waits for a result that it is to get.
template <class Result, class Compute>
static cublasStatus_t reduce(BlasCall&& call, Result* out, Operands operands, Compute compute) {
  auto work = [=] { *storage(out) = compute(); };
  if (!call.handle().scalars_on_device) return call.run_and_wait(operands, work);
  operands.push_back(elements(out, 1, kWritten));
  return call.run(operands, work);
}

}  // namespace kb

#define KB_CUBLAS(name) KB_EXPORT cublasStatus_t KB_TYPED(cublas, name)
#define KB_ROUTINES "libraries/cublas_routines.h"
#include "libraries/precisions.h"
