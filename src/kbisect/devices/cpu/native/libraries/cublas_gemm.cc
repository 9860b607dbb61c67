// The forms of GEMM, in cuBLAS and cuBLASXt.
#include <cublasXt.h>

#include "libraries/cublas_matmul.h"

using namespace kb;

namespace {

struct Given {
  const void* start;
  cudaDataType type;
  s64 leading, step = 0;
};

struct Form {
  int count = 1;
  bool is_listed = false;
  bool is_xt = false;  // cuBLASXt takes the host's memory too, and waits.
};

// Before CUDA 11 this argument was a data type, and CuPy still passes one.
cublasComputeType_t modern(cublasComputeType_t compute) {
  int type = compute;
  if (type == CUDA_R_16F) return CUBLAS_COMPUTE_16F;
  if (type == CUDA_R_32I) return CUBLAS_COMPUTE_32I;
  if (type == CUDA_R_32F || type == CUDA_C_32F) return CUBLAS_COMPUTE_32F;
  return type == CUDA_R_64F || type == CUDA_C_64F ? CUBLAS_COMPUTE_64F : compute;
}

cublasStatus_t any_gemm(BlasCall&& call, Op op_a, Op op_b, s64 m, s64 n, s64 k, const void* alpha, Given a,
                        Given b, const void* beta, Given c, cublasComputeType_t compute, Form form = {}) {
  if (u32(op_a) > CUBLAS_OP_C || u32(op_b) > CUBLAS_OP_C) return CUBLAS_STATUS_INVALID_VALUE;
  auto shaped = [&](Given x, Op op, s64 rows, s64 columns) {
    if (op != CUBLAS_OP_N) std::swap(rows, columns);
    Matrix stored{x.start, x.type, rows, columns, x.leading, x.step, form.is_listed};
    stored.may_be_on_host = form.is_xt;
    return stored.after(op);
  };
  compute = modern(compute);
  cudaDataType scale = scale_type(compute, c.type);
  // The manual asks this of integer products.
  u64 alignments = a.leading | b.leading | address_of(a.start) | address_of(b.start);
  if (scale == CUDA_R_32I && (alignments % 4 || c.type != scale)) return CUBLAS_STATUS_NOT_SUPPORTED;
  Matrix out = shaped(c, CUBLAS_OP_N, m, n);
  Matmul matmul{shaped(a, op_a, m, k),     shaped(b, op_b, k, n),    out,        out,
                call.scalar(alpha, scale), call.scalar(beta, scale), form.count, compute};
  return multiply(call, matmul, form.is_xt);
}

}  // namespace

#define KB_GEMM_SHAPE cublasHandle_t handle, Op op_a, Op op_b, int m, int n, int k
#define KB_GEMMS(letter, suffix, T, type, compute)                                                           \
  KB_EXPORT cublasStatus_t cublas##letter##gemm##suffix(KB_GEMM_SHAPE, const T* alpha, const T* a, int lda,  \
                                                        const T* b, int ldb, const T* beta, T* c, int ldc) { \
    return any_gemm(BlasCall(handle), op_a, op_b, m, n, k, alpha, {a, type, lda}, {b, type, ldb}, beta,      \
                    {c, type, ldc}, compute);                                                                \
  }                                                                                                          \
  KB_EXPORT cublasStatus_t cublas##letter##gemmBatched(KB_GEMM_SHAPE, const T* alpha, const T* const a[],    \
                                                       int lda, const T* const b[], int ldb, const T* beta,  \
                                                       T* const c[], int ldc, int count) {                   \
    return any_gemm(BlasCall(handle), op_a, op_b, m, n, k, alpha, {a, type, lda}, {b, type, ldb}, beta,      \
                    {c, type, ldc}, compute, {count, true});                                                 \
  }                                                                                                          \
  KB_EXPORT cublasStatus_t cublas##letter##gemmStridedBatched(                                               \
      KB_GEMM_SHAPE, const T* alpha, const T* a, int lda, long long step_a, const T* b, int ldb,             \
      long long step_b, const T* beta, T* c, int ldc, long long step_c, int count) {                         \
    return any_gemm(BlasCall(handle), op_a, op_b, m, n, k, alpha, {a, type, lda, step_a},                    \
                    {b, type, ldb, step_b}, beta, {c, type, ldc, step_c}, compute, {count});                 \
  }
KB_GEMMS(H, , __half, CUDA_R_16F, CUBLAS_COMPUTE_16F)
KB_GEMMS(S, _v2, float, CUDA_R_32F, CUBLAS_COMPUTE_32F)
KB_GEMMS(D, _v2, double, CUDA_R_64F, CUBLAS_COMPUTE_64F)
KB_GEMMS(C, _v2, cuComplex, CUDA_C_32F, CUBLAS_COMPUTE_32F)
KB_GEMMS(Z, _v2, cuDoubleComplex, CUDA_C_64F, CUBLAS_COMPUTE_64F)

KB_EXPORT cublasStatus_t cublasSgemmEx(KB_GEMM_SHAPE, const float* alpha, const void* a, cudaDataType a_type,
                                       int lda, const void* b, cudaDataType b_type, int ldb,
                                       const float* beta, void* c, cudaDataType c_type, int ldc) {
  return any_gemm(BlasCall(handle), op_a, op_b, m, n, k, alpha, {a, a_type, lda}, {b, b_type, ldb}, beta,
                  {c, c_type, ldc}, CUBLAS_COMPUTE_32F);
}

KB_EXPORT cublasStatus_t cublasGemmEx(KB_GEMM_SHAPE, const void* alpha, const void* a, cudaDataType a_type,
                                      int lda, const void* b, cudaDataType b_type, int ldb, const void* beta,
                                      void* c, cudaDataType c_type, int ldc, cublasComputeType_t compute,
                                      cublasGemmAlgo_t) {
  return any_gemm(BlasCall(handle), op_a, op_b, m, n, k, alpha, {a, a_type, lda}, {b, b_type, ldb}, beta,
                  {c, c_type, ldc}, compute);
}

KB_EXPORT cublasStatus_t cublasGemmBatchedEx(KB_GEMM_SHAPE, const void* alpha, const void* const a[],
                                             cudaDataType a_type, int lda, const void* const b[],
                                             cudaDataType b_type, int ldb, const void* beta, void* const c[],
                                             cudaDataType c_type, int ldc, int count,
                                             cublasComputeType_t compute, cublasGemmAlgo_t) {
  return any_gemm(BlasCall(handle), op_a, op_b, m, n, k, alpha, {a, a_type, lda}, {b, b_type, ldb}, beta,
                  {c, c_type, ldc}, compute, {count, true});
}

KB_EXPORT cublasStatus_t cublasGemmStridedBatchedEx(KB_GEMM_SHAPE, const void* alpha, const void* a,
                                                    cudaDataType a_type, int lda, long long step_a,
                                                    const void* b, cudaDataType b_type, int ldb,
                                                    long long step_b, const void* beta, void* c,
                                                    cudaDataType c_type, int ldc, long long step_c, int count,
                                                    cublasComputeType_t compute, cublasGemmAlgo_t) {
  return any_gemm(BlasCall(handle), op_a, op_b, m, n, k, alpha, {a, a_type, lda, step_a},
                  {b, b_type, ldb, step_b}, beta, {c, c_type, ldc, step_c}, compute, {count});
}

KB_HANDLE(cublasStatus_t, cublasXt)
// These only say how the work is to be shared out.
KB_HANDLE_CALL(cublasStatus_t, cublasXtDeviceSelect, (cublasXtHandle_t handle, int, int[]), void())
KB_HANDLE_CALL(cublasStatus_t, cublasXtSetBlockDim, (cublasXtHandle_t handle, int), void())

#define KB_XT_GEMM(letter, T, type, compute)                                                                \
  KB_EXPORT cublasStatus_t cublasXt##letter##gemm(                                                          \
      cublasXtHandle_t handle, Op op_a, Op op_b, size_t m, size_t n, size_t k, const T* alpha, const T* a,  \
      size_t lda, const T* b, size_t ldb, const T* beta, T* c, size_t ldc) {                                \
    return any_gemm(BlasCall(handle), op_a, op_b, m, n, k, alpha, {a, type, s64(lda)}, {b, type, s64(ldb)}, \
                    beta, {c, type, s64(ldc)}, compute, {.is_xt = true});                                   \
  }
KB_XT_GEMM(S, float, CUDA_R_32F, CUBLAS_COMPUTE_32F)
KB_XT_GEMM(D, double, CUDA_R_64F, CUBLAS_COMPUTE_64F)
