// cuSOLVER's sparse solvers, which kbisect computes with SciPy. Most have a twin that works on the host.
#include <cusolverSp_LOWLEVEL_PREVIEW.h>

#include "libraries/cusolver.h"
#include "libraries/sparse.h"

namespace kb::sparse {
namespace {

// A copy of a matrix stands for its factors, which programs never see.
struct Factors {
  const char* method;
  messages::SparseMatrix a = {};
  std::string bytes = {};
  double shift = 0;
};
using SharedFactors = std::shared_ptr<Factors>;  // Queued work keeps them alive.

SharedFactors fresh_factors(const char* method) { return std::make_shared<Factors>(Factors{method}); }
SharedFactors& factors_of(void* info) { return *static_cast<SharedFactors*>(info); }

class Solver : SolverCall {
 public:
  Solver(cusolverSpHandle_t handle, SharedFactors factors, const char* name = __builtin_FUNCTION())
      : CallOf(handle, name), factors_(factors) {}

  // The factors are those of `a`, less `shift` on its diagonal.
  cusolverStatus_t factor(const Matrix& a, double shift = 0) {
    if (a.rows != a.columns) refuse(name() + " is supported only for square matrices");
    Operands operands = a.operands(kRead);
    return perform(operands, [=, factors = factors_] {
      *factors = {factors->method, a.described(), inputs_of({}, operands), shift};
    });
  }

  template <class T>
  cusolverStatus_t solve(int n, const T* b, T* x, double tolerance = 0) {
    Operands operands{elements(b, n, kRead), elements(x, n, kWritten)};
    return perform(operands, [=, factors = factors_, call = name()] {
      if (factors->bytes.empty() || (n && u64(n) != factors->a.rows))
        refuse(call + " is called without factors of that size");
      std::vector<Scalar> scalars{{&tolerance, CUDA_R_64F, false}, {&factors->shift, CUDA_R_64F, false}};
      messages::SparseSolve request{
          .call = call, .a = factors->a, .method = factors->method, .solves = n > 0};
      take_results(ask(request, factors->bytes + inputs_of(scalars, operands)), operands);
    });
  }

  // solvers.py refuses a matrix that has such a pivot, since its place depends on NVIDIA's order of work.
  template <class T>
  cusolverStatus_t find_zero_pivot(T tolerance, int* position, int n = 0, const T* b = {}, T* x = {}) {
    cusolverStatus_t status = solve(n, b, x, tolerance);
    if (!status && !is_on_host() && !wait()) return CUSOLVER_STATUS_EXECUTION_FAILED;
    if (!status) *position = -1;
    return status;
  }

 private:
  bool is_on_host() const { return name().find("Host") != std::string::npos; }

  cusolverStatus_t perform(const Operands& operands, const std::function<void()>& work) {
    return is_on_host() ? run_on_host(operands, work) : run(operands, work);
  }

  SharedFactors factors_;
};

}  // namespace

KB_HANDLE(cusolverStatus_t, cusolverSp)
KB_STREAM_CALLS(cusolverStatus_t, cusolverSp)

#define KB_SOLVER(name) KB_EXPORT cusolverStatus_t cusolverSp##name
#define KB_MATRIX(T) \
  int count, cusparseMatDescr_t descriptor, const T *values, const int *starts, const int *indices
#define KB_CSR(m, n, type) csr(m, n, count, descriptor, values, starts, indices, type)

#define KB_LINEAR_SOLVER(name, method, T, type)                                                            \
  KB_SOLVER(name)                                                                                          \
  (cusolverSpHandle_t handle, int n, KB_MATRIX(T), const T* b, T tolerance, int, T* x, int* singularity) { \
    Solver solver(handle, fresh_factors(method));                                                          \
    cusolverStatus_t status = solver.factor(KB_CSR(n, n, type));                                           \
    return status ? status : solver.find_zero_pivot(tolerance, singularity, n, b, x);                      \
  }

#define KB_FACTORS(Name, name, Host)                                                                 \
  KB_HANDLE_CALL(                                                                                    \
      cusolverStatus_t, cusolverSpCreateCsr##name##Info##Host, (csr##name##Info##Host##_t * handle), \
      *handle = reinterpret_cast<csr##name##Info##Host##_t>(new SharedFactors(fresh_factors(Name)))) \
  KB_HANDLE_CALL(cusolverStatus_t, cusolverSpDestroyCsr##name##Info##Host,                           \
                 (csr##name##Info##Host##_t handle), delete &factors_of(handle))

// SciPy needs no workspace, and nothing worked out beforehand.
#define KB_STEPS(Host)                                                                                  \
  KB_FACTORS("cholesky", chol, Host)                                                                    \
  KB_FACTORS("qr", qr, Host)                                                                            \
  KB_HANDLE_CALL(cusolverStatus_t, cusolverSpXcsrcholAnalysis##Host,                                    \
                 (cusolverSpHandle_t handle, int, int, cusparseMatDescr_t, const int*, const int*,      \
                  csrcholInfo##Host##_t),                                                               \
                 void())                                                                                \
  KB_HANDLE_CALL(cusolverStatus_t, cusolverSpXcsrqrAnalysis##Host,                                      \
                 (cusolverSpHandle_t handle, int, int, int, cusparseMatDescr_t, const int*, const int*, \
                  csrqrInfo##Host##_t),                                                                 \
                 void())
KB_STEPS()
KB_STEPS(Host)

#define KB_BUFFER_INFO(name, T, Info, ...)                                                          \
  KB_HANDLE_CALL(cusolverStatus_t, cusolverSp##name,                                                \
                 (cusolverSpHandle_t handle, __VA_ARGS__, cusparseMatDescr_t, const T*, const int*, \
                  const int*, Info, size_t* own, size_t* workspace),                                \
                 *own = *workspace = kWorkspace)
#define KB_ZERO_PIVOT(name, T, Info)                                                  \
  KB_SOLVER(name)(cusolverSpHandle_t handle, Info info, T tolerance, int* position) { \
    return Solver(handle, factors_of(info)).find_zero_pivot(tolerance, position);     \
  }
#define KB_TYPED_SOLVERS(letter, T, type, Host)                                                \
  KB_LINEAR_SOLVER(letter##csrlsvchol##Host, "cholesky", T, type)                              \
  KB_LINEAR_SOLVER(letter##csrlsvqr##Host, "qr", T, type)                                      \
  KB_BUFFER_INFO(letter##csrcholBufferInfo##Host, T, csrcholInfo##Host##_t, int, int)          \
  KB_BUFFER_INFO(letter##csrqrBufferInfo##Host, T, csrqrInfo##Host##_t, int, int, int)         \
  KB_ZERO_PIVOT(letter##csrcholZeroPivot##Host, T, csrcholInfo##Host##_t)                      \
  KB_ZERO_PIVOT(letter##csrqrZeroPivot##Host, T, csrqrInfo##Host##_t)                          \
  KB_SOLVER(letter##csrcholFactor##Host)                                                       \
  (cusolverSpHandle_t handle, int n, KB_MATRIX(T), csrcholInfo##Host##_t info, void*) {        \
    return Solver(handle, factors_of(info)).factor(KB_CSR(n, n, type));                        \
  }                                                                                            \
  KB_SOLVER(letter##csrcholSolve##Host)                                                        \
  (cusolverSpHandle_t handle, int n, const T* b, T* x, csrcholInfo##Host##_t info, void*) {    \
    return Solver(handle, factors_of(info)).solve(n, b, x);                                    \
  }                                                                                            \
  KB_SOLVER(letter##csrqrSetup##Host)                                                          \
  (cusolverSpHandle_t handle, int m, int n, KB_MATRIX(T), T shift, csrqrInfo##Host##_t info) { \
    return Solver(handle, factors_of(info)).factor(KB_CSR(m, n, type), shift);                 \
  }                                                                                            \
  KB_SOLVER(letter##csrqrFactor##Host)                                                         \
  (cusolverSpHandle_t handle, int, int n, int, T* b, T* x, csrqrInfo##Host##_t info, void*) {  \
    return b && x ? Solver(handle, factors_of(info)).solve(n, b, x) : CUSOLVER_STATUS_SUCCESS; \
  }                                                                                            \
  KB_SOLVER(letter##csrqrSolve##Host)                                                          \
  (cusolverSpHandle_t handle, int, int n, T* b, T* x, csrqrInfo##Host##_t info, void*) {       \
    return Solver(handle, factors_of(info)).solve(n, b, x);                                    \
  }
KB_TYPED_SOLVERS(S, float, CUDA_R_32F, )
KB_TYPED_SOLVERS(D, double, CUDA_R_64F, )
KB_TYPED_SOLVERS(S, float, CUDA_R_32F, Host)
KB_TYPED_SOLVERS(D, double, CUDA_R_64F, Host)
KB_LINEAR_SOLVER(ScsrlsvluHost, "lu", float, CUDA_R_32F)
KB_LINEAR_SOLVER(DcsrlsvluHost, "lu", double, CUDA_R_64F)

}  // namespace kb::sparse
