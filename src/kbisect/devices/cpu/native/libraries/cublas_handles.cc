// cuBLAS's handle, and its copies between the host and the device.
#include <cublasLt.h>
#include <cublas_v2.h>

#include "api/copies.h"
#include "libraries/library.h"

using namespace kb;

// The manual says that destroying either kind of handle calls cudaDeviceSynchronize.
KB_HANDLE(cublasStatus_t, cublas, Call(), synchronize_device())
KB_HANDLE(cublasStatus_t, cublasLt, Call(), synchronize_device())
KB_STREAM_CALLS(cublasStatus_t, cublas)
KB_HANDLE_CALL(cublasStatus_t, cublasGetVersion, (cublasHandle_t handle, int* version),
               *version = CUBLAS_VERSION)
KB_HANDLE_CALL(cublasStatus_t, cublasSetMathMode, (cublasHandle_t handle, cublasMath_t mode),
               handle_of(handle).math_mode = mode)
KB_HANDLE_CALL(cublasStatus_t, cublasGetMathMode, (cublasHandle_t handle, cublasMath_t* mode),
               *mode = cublasMath_t(handle_of(handle).math_mode))
KB_HANDLE_CALL(cublasStatus_t, cublasSetPointerMode, (cublasHandle_t handle, cublasPointerMode_t mode),
               handle_of(handle).scalars_on_device = mode == CUBLAS_POINTER_MODE_DEVICE)
KB_HANDLE_CALL(cublasStatus_t, cublasGetPointerMode, (cublasHandle_t handle, cublasPointerMode_t* mode),
               *mode = cublasPointerMode_t(handle_of(handle).scalars_on_device))
// OpenBLAS needs none.
KB_HANDLE_CALL(cublasStatus_t, cublasSetWorkspace, (cublasHandle_t handle, void*, size_t), void())

static cublasStatus_t copy_columns(const Call& call, s64 rows, s64 columns, s64 size, const void* from,
                                   s64 from_leading, void* to, s64 to_leading, cudaStream_t stream,
                                   Waits waits) {
  if (rows < 0 || columns < 0 || size <= 0 || from_leading <= 0 || to_leading <= 0)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (from_leading == rows && to_leading == rows) rows *= std::exchange(columns, 1);
  cudaError_t error = copy_rows(call, to, to_leading * size, from, from_leading * size, rows * size, columns,
                                cudaMemcpyDefault, stream, waits);
  return error ? CUBLAS_STATUS_MAPPING_ERROR : CUBLAS_STATUS_SUCCESS;
}

#define KB_COPIES(verb)                                                                                  \
  KB_EXPORT cublasStatus_t cublas##verb##Vector(int n, int size, const void* x, int incx, void* y,       \
                                                int incy) {                                              \
    return copy_columns(Call(), 1, n, size, x, incx, y, incy, nullptr, Waits::yes);                      \
  }                                                                                                      \
  KB_EXPORT cublasStatus_t cublas##verb##VectorAsync(int n, int size, const void* x, int incx, void* y,  \
                                                     int incy, cudaStream_t stream) {                    \
    return copy_columns(Call(), 1, n, size, x, incx, y, incy, stream, Waits::no);                        \
  }                                                                                                      \
  KB_EXPORT cublasStatus_t cublas##verb##Matrix(int m, int n, int size, const void* a, int lda, void* b, \
                                                int ldb) {                                               \
    return copy_columns(Call(), m, n, size, a, lda, b, ldb, nullptr, Waits::yes);                        \
  }                                                                                                      \
  KB_EXPORT cublasStatus_t cublas##verb##MatrixAsync(int m, int n, int size, const void* a, int lda,     \
                                                     void* b, int ldb, cudaStream_t stream) {            \
    return copy_columns(Call(), m, n, size, a, lda, b, ldb, stream, Waits::no);                          \
  }
KB_COPIES(Set)
KB_COPIES(Get)
