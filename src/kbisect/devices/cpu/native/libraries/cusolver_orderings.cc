// cuSOLVER's calls that reorder a sparse matrix, all of which work on the host.
#include <cusolverSp.h>

#include <set>

#include "libraries/cusolver.h"
#include "libraries/sparse.h"

namespace kb::sparse {
namespace {

cusolverStatus_t order(cusolverSpHandle_t handle, const Matrix& a, bool narrows_band, int* permutation,
                       const char* name = __builtin_FUNCTION()) {
  Operands operands = a.operands(kRead);
  operands.back() = elements(permutation, a.rows, kWritten);
  auto work = on_scipy(messages::SparseOrdering{.a = a.described(), .narrows_band = narrows_band}, operands);
  return SolverCall(handle, name).run_on_host(operands, work);
}

Matrix pattern(int rows, int columns, int count, cusparseMatDescr_t descriptor, const int* starts,
               const int* indices) {
  return csr(rows, columns, count, descriptor, nullptr, starts, indices, CUDA_R_64F);
}

}  // namespace

#define KB_ORDERING(name, narrows_band, ...)                                                            \
  KB_EXPORT cusolverStatus_t name(cusolverSpHandle_t handle, int n, int count,                          \
                                  cusparseMatDescr_t descriptor, const int* starts, const int* indices, \
                                  __VA_ARGS__) {                                                        \
    return order(handle, pattern(n, n, count, descriptor, starts, indices), narrows_band, permutation); \
  }
KB_ORDERING(cusolverSpXcsrsymrcmHost, true, int* permutation)
KB_ORDERING(cusolverSpXcsrsymamdHost, false, int* permutation)
KB_ORDERING(cusolverSpXcsrsymmdqHost, false, int* permutation)
KB_ORDERING(cusolverSpXcsrmetisndHost, false, const int64_t*, int* permutation)

KB_EXPORT cusolverStatus_t cusolverSpXcsrissymHost(cusolverSpHandle_t, int n, int count,
                                                   cusparseMatDescr_t descriptor, const int* starts,
                                                   const int* ends, const int* indices, int* is_symmetric) {
  int base = pattern(n, n, count, descriptor, starts, indices).base;
  std::set<std::pair<int, int>> places, mirrored;
  for (int row = 0; row < n; row++)
    for (int i = starts[row] - base; i < ends[row] - base; i++)
      places.emplace(row, indices[i] - base), mirrored.emplace(indices[i] - base, row);
  return *is_symmetric = places == mirrored, CUSOLVER_STATUS_SUCCESS;
}

KB_HANDLE_CALL(cusolverStatus_t, cusolverSpXcsrperm_bufferSizeHost,
               (cusolverSpHandle_t handle, int, int, int, cusparseMatDescr_t, const int*, const int*,
                const int*, const int*, size_t* size),
               *size = kWorkspace)

// The pattern becomes that of A(p, q), and `map` moves as the values would.
KB_EXPORT cusolverStatus_t cusolverSpXcsrpermHost(cusolverSpHandle_t handle, int m, int n, int count,
                                                  cusparseMatDescr_t descriptor, int* starts, int* indices,
                                                  const int* p, const int* q, int* map, void*) {
  Matrix a = pattern(m, n, count, descriptor, starts, indices);
  Operands operands = a.operands(kUpdated);
  operands.back() = elements(map, count, kUpdated);
  operands = operands + Operands{elements(p, m, kRead), elements(q, n, kRead)};
  auto work = on_scipy(messages::SparsePermutation{.a = a.described()}, operands);
  return SolverCall(handle).run_on_host(operands, work);
}

}  // namespace kb::sparse
