// cuBLAS, cuSPARSE and cuRAND against plain loops.
#include <cublas_v2.h>
#include <curand.h>
#include <cusparse.h>

#include <cmath>

#include "../check.h"

static bool close(double a, double b) { return std::fabs(a - b) < 1e-4; }

int main() {
  const int n = 5;
  float *a = managed<float>(n * n), *b = managed<float>(n * n), *c = managed<float>(n * n), one = 1, zero = 0,
        dot;
  for (int i = 0; i < n * n; i++) a[i] = i % 7 - 2, b[i] = i % 4;
  cublasHandle_t blas;
  cublasCreate(&blas);
  CHECK(!cublasSgemm(blas, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, &one, a, n, b, n, &zero, c, n));
  CHECK(!cublasSdot(blas, n, a + n, 1, b + 2 * n, 1, &dot));
  finish();
  float want = 0;
  for (int k = 0; k < n; k++) want += a[n + k] * b[2 * n + k];
  CHECK(c[2 * n + 1] == want && dot == want);
  CHECK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, a, n - 1, b, n, &zero, c, n) ==
        CUBLAS_STATUS_INVALID_VALUE);

  // TF32 keeps ten bits after the point, and cublasDestroy waits.
  float *fine = managed<float>(1), *products = managed<float>(2), *scalars = managed<float>(2);
  *fine = 1 + 0x1p-12f, scalars[0] = 1;
  cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE);
  for (int i = 0; i < 2; i++) {
    cublasSetMathMode(blas, i ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH);
    CHECK(!cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, scalars, fine, 1, scalars, 1, scalars + 1,
                       products + i, 1));
  }
  cublasDestroy(blas);
  CHECK(products[0] == *fine && products[1] == 1);

  // A sparse matrix that swaps the first two rows, doubling one, and drops the others.
  int *starts = managed<int>(n + 1), *columns = managed<int>(2);
  float* values = managed<float>(2);
  for (int i = 1; i <= n; i++) starts[i] = i < 2 ? i : 2;
  columns[0] = 1, values[0] = 2, values[1] = 1;
  cusparseHandle_t sparse;
  cusparseSpMatDescr_t left;
  cusparseDnMatDescr_t right, product;
  cusparseCreate(&sparse);
  cusparseCreateCsr(&left, n, n, 2, starts, columns, values, CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                    CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F);
  cusparseCreateDnMat(&right, n, n, n, a, CUDA_R_32F, CUSPARSE_ORDER_COL);
  cusparseCreateDnMat(&product, n, n, n, c, CUDA_R_32F, CUSPARSE_ORDER_COL);
  auto plain = CUSPARSE_OPERATION_NON_TRANSPOSE;
  CHECK(!cusparseSpMM(sparse, plain, plain, &one, left, right, &zero, product, CUDA_R_32F,
                      CUSPARSE_SPMM_ALG_DEFAULT, managed<char>(1 << 16)));
  finish();
  CHECK(c[3 * n] == 2 * a[3 * n + 1] && c[3 * n + 1] == a[3 * n] && c[3 * n + 2] == 0);

  curandGenerator_t on_device, on_host;
  float expected[n * n];
  curandCreateGenerator(&on_device, CURAND_RNG_PSEUDO_DEFAULT);
  curandCreateGeneratorHost(&on_host, CURAND_RNG_PSEUDO_DEFAULT);
  CHECK(!curandGenerateUniform(on_device, c, n * n) && !curandGenerateUniform(on_host, expected, n * n));
  finish();
  CHECK(close(c[7], expected[7]) && c[7] > 0 && c[7] != c[8]);
  std::puts("right");
}
