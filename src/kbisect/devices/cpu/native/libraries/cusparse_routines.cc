// cuSPARSE's routines, which kbisect computes with SciPy.
#include <cstring>

#include "libraries/cusparse_descriptors.h"

namespace kb::sparse {
namespace {

using SparseCall = CallOf<cusparseStatus_t, CUSPARSE_STATUS_NOT_INITIALIZED, CUSPARSE_STATUS_INVALID_VALUE,
                          CUSPARSE_STATUS_EXECUTION_FAILED>;
using Flip = cusparseOperation_t;

void refuse_mixed(const SparseCall& call, std::initializer_list<cudaDataType> types) {
  for (cudaDataType type : types)
    if (type != *types.begin()) refuse(call.name() + " is not supported with mixed precision");
}

cusparseStatus_t product(SparseCall&& call, Flip op_a, Flip op_b, const void* alpha, const Matrix& a,
                         const Dense& b, const void* beta, const Dense& c, cudaDataType type) {
  bool flip_a = op_a != CUSPARSE_OPERATION_NON_TRANSPOSE, flip_b = op_b != CUSPARSE_OPERATION_NON_TRANSPOSE;
  bool shapes_agree = (flip_a ? a.columns : a.rows) == c.rows && (flip_b ? b.rows : b.columns) == c.columns &&
                      (flip_a ? a.rows : a.columns) == (flip_b ? b.columns : b.rows);
  if (!shapes_agree) return CUSPARSE_STATUS_INVALID_VALUE;
  refuse_mixed(call, {type, a.type, b.type, c.type});
  Scalar al = call.scalar(alpha, type), be = call.scalar(beta, type);
  Operands operands = a.operands(kRead) + Operands{b.operand(kRead), weighted(c.operand(kUpdated), be)};
  messages::SparseProduct request{.a = a.described(),
                                  .flip_a = flip_a,
                                  .width = u64(c.columns),
                                  .b_by_column = b.by_column != flip_b,
                                  .c_by_column = c.by_column};
  return call.run(operands, on_scipy(request, operands, {al, be}));
}

// Between a sparse vector and its places in a dense one.
cusparseStatus_t move_values(SparseCall&& call, const Vector& x, const Dense& y, bool scatters) {
  if (x.size > y.rows) return CUSPARSE_STATUS_INVALID_VALUE;
  refuse_mixed(call, {x.type, y.type});
  s64 size = size_of(x.type);
  Operands operands{strided(x.indices, x.index_size, {{x.count, 1}}, kRead),
                    strided(x.values, size, {{x.count, 1}}, scatters ? kRead : kWritten)};
  return call.run(operands, [=] {
    for (s64 i = 0; i < x.count; i++) {
      const void* indices = storage(x.indices);
      s64 index =
          x.index_size == 4 ? static_cast<const int*>(indices)[i] : static_cast<const s64*>(indices)[i];
      if (u64(index -= x.base) >= u64(y.rows)) return report_bad_operand();
      auto *packed = static_cast<const u8*>(x.values) + i * size,
           *spread = static_cast<const u8*>(y.values) + index * size;
      if (!uses({elements(spread, size, scatters ? kWritten : kRead)})) return;
      memcpy(storage(address_of(scatters ? spread : packed)), storage(scatters ? packed : spread), size);
    }
  });
}

// The first row whose pivot is zero, or -1. Queued work keeps it alive.
struct ZeroPivot {
  std::shared_ptr<int> row = std::make_shared<int>(-1);
};

cusparseStatus_t incomplete_lu(SparseCall&& call, const Matrix& a, csrilu02Info_t info, bool factors) {
  std::shared_ptr<int> row = as<ZeroPivot>(info).row;
  Operands operands = a.operands(kRead) + Operands{anywhere(elements(row.get(), 1, kWritten))};
  if (factors)
    operands[2].use = kUpdated;
  else
    operands.erase(operands.begin() + 2);
  auto work = on_scipy(messages::IncompleteLu{.a = a.described(), .factors = factors}, operands);
  return call.run(operands, [work, row] { work(); });
}

}  // namespace

// SciPy needs no workspace, and nothing worked out beforehand.
#define KB_WORKSPACE(name, Size, ...)                                                         \
  KB_HANDLE_CALL(cusparseStatus_t, name, (cusparseHandle_t handle, __VA_ARGS__, Size * size), \
                 *size = kWorkspace)
#define KB_PREPARATION(name, ...) \
  KB_HANDLE_CALL(cusparseStatus_t, name, (cusparseHandle_t handle, __VA_ARGS__, void*), void())

KB_WORKSPACE(cusparseCsr2cscEx2_bufferSize, size_t, int, int, int, const void*, const int*, const int*, void*,
             int*, int*, cudaDataType, cusparseAction_t, cusparseIndexBase_t, cusparseCsr2CscAlg_t)
KB_EXPORT cusparseStatus_t cusparseCsr2cscEx2(cusparseHandle_t handle, int rows, int columns, int count,
                                              const void* values, const int* starts, const int* indices,
                                              void* out_values, int* out_starts, int* out_indices,
                                              cudaDataType type, cusparseAction_t action,
                                              cusparseIndexBase_t base, cusparseCsr2CscAlg_t, void*) {
  SparseCall call(handle);
  if (action != CUSPARSE_ACTION_NUMERIC)
    refuse("cusparseCsr2cscEx2 is supported only with CUSPARSE_ACTION_NUMERIC");
  Matrix a{"csr", rows, columns, count, starts, indices, values, base, type};
  Matrix result{"csc", rows, columns, count, out_starts, out_indices, out_values, base, type};
  Operands operands = a.operands(kRead) + result.operands(kWritten);
  return call.run(operands, on_scipy(messages::SparseTranspose{.a = a.described()}, operands));
}

#define KB_SPMM                                                                               \
  Flip, Flip, const void*, cusparseConstSpMatDescr_t, cusparseConstDnMatDescr_t, const void*, \
      cusparseDnMatDescr_t, cudaDataType, cusparseSpMMAlg_t
KB_WORKSPACE(cusparseSpMM_bufferSize, size_t, KB_SPMM)
KB_PREPARATION(cusparseSpMM_preprocess, KB_SPMM)
KB_EXPORT cusparseStatus_t cusparseSpMM(cusparseHandle_t handle, Flip op_a, Flip op_b, const void* alpha,
                                        cusparseConstSpMatDescr_t a, cusparseConstDnMatDescr_t b,
                                        const void* beta, cusparseDnMatDescr_t c, cudaDataType type,
                                        cusparseSpMMAlg_t, void*) {
  return product(SparseCall(handle), op_a, op_b, alpha, as<Matrix>(a), as<Dense>(b), beta, as<Dense>(c),
                 type);
}

#define KB_SPMV                                                                         \
  Flip, const void*, cusparseConstSpMatDescr_t, cusparseConstDnVecDescr_t, const void*, \
      cusparseDnVecDescr_t, cudaDataType, cusparseSpMVAlg_t
KB_WORKSPACE(cusparseSpMV_bufferSize, size_t, KB_SPMV)
KB_PREPARATION(cusparseSpMV_preprocess, KB_SPMV)
KB_EXPORT cusparseStatus_t cusparseSpMV(cusparseHandle_t handle, Flip op, const void* alpha,
                                        cusparseConstSpMatDescr_t a, cusparseConstDnVecDescr_t x,
                                        const void* beta, cusparseDnVecDescr_t y, cudaDataType type,
                                        cusparseSpMVAlg_t, void*) {
  return product(SparseCall(handle), op, CUSPARSE_OPERATION_NON_TRANSPOSE, alpha, as<Matrix>(a), as<Dense>(x),
                 beta, as<Dense>(y), type);
}

#define KB_SPSV                                                                                  \
  Flip, const void*, cusparseConstSpMatDescr_t, cusparseConstDnVecDescr_t, cusparseDnVecDescr_t, \
      cudaDataType, cusparseSpSVAlg_t, cusparseSpSVDescr_t
KB_WORKSPACE(cusparseSpSV_bufferSize, size_t, KB_SPSV)
KB_PREPARATION(cusparseSpSV_analysis, KB_SPSV)
KB_HANDLE_CALL(cusparseStatus_t, cusparseSpSV_createDescr, (cusparseSpSVDescr_t * handle),
               *handle = reinterpret_cast<cusparseSpSVDescr_t>(new char))
KB_HANDLE_CALL(cusparseStatus_t, cusparseSpSV_destroyDescr, (cusparseSpSVDescr_t handle),
               delete &as<char>(handle))
KB_EXPORT cusparseStatus_t cusparseSpSV_solve(cusparseHandle_t handle, Flip op, const void* alpha,
                                              cusparseConstSpMatDescr_t triangle,
                                              cusparseConstDnVecDescr_t in, cusparseDnVecDescr_t out,
                                              cudaDataType type, cusparseSpSVAlg_t, cusparseSpSVDescr_t) {
  SparseCall call(handle);
  const Matrix& a = as<Matrix>(triangle);
  const Dense &x = as<Dense>(in), &y = as<Dense>(out);
  if (a.rows != a.columns || x.rows != a.rows || y.rows != a.rows) return CUSPARSE_STATUS_INVALID_VALUE;
  refuse_mixed(call, {type, a.type, x.type, y.type});
  Scalar al = call.scalar(alpha, type);
  Operands operands = a.operands(kRead) + Operands{x.operand(kRead), y.operand(kWritten)};
  messages::TriangularSolve request{.a = a.described(),
                                    .flip_a = op != CUSPARSE_OPERATION_NON_TRANSPOSE,
                                    .is_lower = a.fill == CUSPARSE_FILL_MODE_LOWER,
                                    .has_unit_diagonal = a.diagonal == CUSPARSE_DIAG_TYPE_UNIT};
  return call.run(operands, on_scipy(request, operands, {al}));
}

KB_EXPORT cusparseStatus_t cusparseScatter(cusparseHandle_t handle, cusparseConstSpVecDescr_t x,
                                           cusparseDnVecDescr_t y) {
  return move_values(SparseCall(handle), as<Vector>(x), as<Dense>(y), true);
}
KB_EXPORT cusparseStatus_t cusparseGather(cusparseHandle_t handle, cusparseConstDnVecDescr_t y,
                                          cusparseSpVecDescr_t x) {
  return move_values(SparseCall(handle), as<Vector>(x), as<Dense>(y), false);
}

KB_HANDLE_CALL(cusparseStatus_t, cusparseCreateCsrilu02Info, (csrilu02Info_t * handle),
               *handle = reinterpret_cast<csrilu02Info_t>(new ZeroPivot))
KB_HANDLE_CALL(cusparseStatus_t, cusparseDestroyCsrilu02Info, (csrilu02Info_t handle),
               delete &as<ZeroPivot>(handle))

#define KB_ILU_STEP(name, Values, type, factors)                                                             \
  KB_EXPORT cusparseStatus_t name(cusparseHandle_t handle, int n, int count, cusparseMatDescr_t descriptor,  \
                                  Values values, const int* starts, const int* indices, csrilu02Info_t info, \
                                  cusparseSolvePolicy_t, void*) {                                            \
    return incomplete_lu(SparseCall(handle), csr(n, n, count, descriptor, values, starts, indices, type),    \
                         info, factors);                                                                     \
  }
#define KB_ILU(name, T, type)                                                                    \
  KB_WORKSPACE(name##_bufferSize, int, int, int, cusparseMatDescr_t, T*, const int*, const int*, \
               csrilu02Info_t)                                                                   \
  KB_ILU_STEP(name##_analysis, const T*, type, false)                                            \
  KB_ILU_STEP(name, T*, type, true)
KB_ILU(cusparseScsrilu02, float, CUDA_R_32F)
KB_ILU(cusparseDcsrilu02, double, CUDA_R_64F)

// Its manual says that it calls cudaDeviceSynchronize.
KB_EXPORT cusparseStatus_t cusparseXcsrilu02_zeroPivot(cusparseHandle_t handle, csrilu02Info_t info,
                                                       int* position) {
  SparseCall call(handle);
  std::shared_ptr<int> row = as<ZeroPivot>(info).row;
  synchronize_device();
  Operand out = anywhere(elements(position, 1, kWritten));
  cusparseStatus_t status = call.run_and_wait({out}, [=] { *storage(position) = *row; });
  return status || *row < 0 ? status : CUSPARSE_STATUS_ZERO_PIVOT;
}

}  // namespace kb::sparse
