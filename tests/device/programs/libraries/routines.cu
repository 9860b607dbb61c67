// cuBLAS's routines other than GEMM, against plain loops.
#include <cublas_v2.h>

#include "systems.h"

constexpr auto N = CUBLAS_OP_N, T = CUBLAS_OP_T;
constexpr auto kLower = CUBLAS_FILL_MODE_LOWER;
cublasHandle_t blas;
const double one = 1, two = 2, zero = 0;

double* nans(int count) { return filled(std::vector<double>(count, NAN)); }

void check_vectors() {
  double *x = filled<double>({3, NAN, -4}), *y = nans(2), *on_device = nans(1), sum, length;
  CHECK(!cublasDasum(blas, 2, x, 2, &sum) && !cublasDnrm2(blas, 2, x, 2, &length) && sum == 7 &&
        near(length, 5));
  CHECK(!cublasDcopy(blas, 2, x, 2, y, 1) && !cublasDscal(blas, 2, &two, y, 1));
  CHECK(!cublasDaxpy(blas, 2, &one, x, -2, y, 1));
  cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE);
  CHECK(!cublasDdot(blas, 2, x, 2, y, 1, on_device));
  cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_HOST);
  finish();
  CHECK(y[0] == 2 && y[1] == -5 && *on_device == 26);
}

void check_matrices() {
  System a(2);
  double *x = numbers<double>(n), *y = nans(n), *square = nans(n * n);
  CHECK(!cublasDgemv(blas, T, n, n, &two, a.dense, n, x, 1, &zero, y, 1));
  CHECK(is_product([&](int i, int j) { return 2 * a(j, i); }, x, y));
  CHECK(!cublasDsyrk(blas, kLower, N, n, 1, &two, x, n, &zero, square, n));
  CHECK(!cublasDger(blas, n, n, &one, x, 1, y, 1, square, n));
  finish();
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++)
      CHECK(i < j ? std::isnan(square[j * n + i]) : square[j * n + i] == 2 * x[i] * x[j] + x[i] * y[j]);
  CHECK(!cublasDcopy(blas, n, x, 1, y, 1));
  CHECK(!cublasDtrsm(blas, CUBLAS_SIDE_LEFT, kLower, N, CUBLAS_DIAG_UNIT, n, 1, &one, a.dense, n, y, n));
  CHECK(is_product([&](int i, int j) { return i > j ? a(i, j) : i == j; }, y, x));
}

void check_packed_matrices() {
  double *x = numbers<double>(n), *v = numbers<double>(n), *y = nans(n);
  double* packed = managed<double>(n * (n + 1) / 2);
  CHECK(!cublasDspr(blas, kLower, n, &two, v, 1, packed));
  CHECK(!cublasDspmv(blas, kLower, n, &one, packed, x, 1, &zero, y, 1));
  CHECK(is_product([&](int i, int j) { return 2 * v[i] * v[j]; }, x, y));
  CHECK(!cublasDcopy(blas, n, x, 1, y, 1) &&
        !cublasDtpmv(blas, kLower, N, CUBLAS_DIAG_NON_UNIT, n, packed, y, 1));
  CHECK(is_product([&](int i, int j) { return (i >= j) * 2 * v[i] * v[j]; }, x, y));
}

int main() {
  CHECK(!cublasCreate(&blas));
  check_vectors();
  check_matrices();
  check_packed_matrices();
  std::puts("right");
}
