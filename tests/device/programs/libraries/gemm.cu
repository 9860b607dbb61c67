// Each form of GEMM against plain loops, and cuBLAS's copies and batched LU.
#include <cublasXt.h>
#include <cublas_v2.h>

#include <complex>

#include "numbers.h"

using Op = cublasOperation_t;
using bfloat = __nv_bfloat16;
constexpr int m = 5, n = 3, k = 6, lda = 8, ldb = 12, ldc = 7, step = 80, batch = 3;
constexpr Op N = CUBLAS_OP_N, T = CUBLAS_OP_T;
cublasHandle_t blas;

template <class X>
X** listed(X* first) {
  return filled<X*>({first + 2 * step, first, first + step});
}

// The padding, and the matrices beyond `count`, must stay as they were.
template <class In, class Out, class Scale, class Gemm>
void check(int count, Gemm gemm) {
  for (Op op_a : {N, T})
    for (Op op_b : {N, T}) {
      In *a = numbers<In>(batch * step), *b = numbers<In>(batch * step);
      Out* c = numbers<Out>(batch * step);
      std::vector<float> want(c, c + batch * step);
      for (int at = 0; at < count * step; at += step)
        for (int i = 0; i < m; i++)
          for (int j = 0; j < n; j++) {
            float& sum = want[at + j * ldc + i] *= -1;
            for (int p = 0; p < k; p++)
              sum += 2 * float(a[at + (op_a == N ? p * lda + i : i * lda + p)]) *
                     float(b[at + (op_b == N ? j * ldb + p : p * ldb + j)]);
          }
      Scale alpha(2.f), beta(-1.f);
      CHECK(!gemm(op_a, op_b, &alpha, a, b, &beta, c));
      alpha = beta = Scale(0.f);  // The call has copied them.
      finish();
      CHECK(want == std::vector<float>(c, c + batch * step));
    }
}
#define GEMM(name, ...)                                                       \
  [&](Op op_a, Op op_b, auto* alpha, auto* a, auto* b, auto* beta, auto* c) { \
    return name(blas, op_a, op_b, m, n, k, alpha, __VA_ARGS__);               \
  }

#define CHECK_TYPED(letter, X)                                                                             \
  check<X, X, X>(1, GEMM(cublas##letter##gemm, a, lda, b, ldb, beta, c, ldc));                             \
  check<X, X, X>(batch, GEMM(cublas##letter##gemmBatched, listed(a), lda, listed(b), ldb, beta, listed(c), \
                             ldc, batch));                                                                 \
  check<X, X, X>(                                                                                          \
      2, GEMM(cublas##letter##gemmStridedBatched, a, lda, step, b, ldb, step, beta, c, ldc, step, 2))

template <class In, class Out, class Scale>
void check_ex(cudaDataType in, cudaDataType out, cublasComputeType_t compute) {
  auto any = CUBLAS_GEMM_DEFAULT;
  check<In, Out, Scale>(1, GEMM(cublasGemmEx, a, in, lda, b, in, ldb, beta, c, out, ldc, compute, any));
  check<In, Out, Scale>(batch, GEMM(cublasGemmBatchedEx, (void**)listed(a), in, lda, (void**)listed(b), in,
                                    ldb, beta, (void**)listed(c), out, ldc, batch, compute, any));
  check<In, Out, Scale>(2, GEMM(cublasGemmStridedBatchedEx, a, in, lda, step, b, in, ldb, step, beta, c, out,
                                ldc, step, 2, compute, any));
}

void check_rounding() {
  // 2048 + 1 + 1 is 2050 if the sum is a float's, and 2051 is halfway between two halves.
  half *a = filled<half>({2048.f, 1.f, 1.f, 1.f}), *ones = filled<half>({1.f, 1.f, 1.f, 1.f});
  half* c = filled<half>({NAN, NAN});
  float one = 1, zero = 0;
  auto type = CUDA_R_16F;
  for (int i = 0; i < 2; i++)
    CHECK(!cublasSgemmEx(blas, N, N, 1, 1, 3 + i, &one, a, type, 1, ones, type, 4, &zero, c + i, type, 1));
  finish();
  CHECK(float(c[0]) == 2050 && float(c[1]) == 2052);

  // This sum of integers is too long for a float.
  const int length = 2052;
  int8_t* large = filled(std::vector<int8_t>(length, 127));
  int *sum = managed<int>(1), yes = 1, no = 0;
  auto product = [&](int leading) {
    return cublasGemmEx(blas, T, N, 1, 1, length - 1, &yes, large, CUDA_R_8I, leading, large, CUDA_R_8I,
                        length, &no, sum, CUDA_R_32I, 1, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT);
  };
  CHECK(product(length - 1) == CUBLAS_STATUS_NOT_SUPPORTED && !product(length));
  finish();
  CHECK(*sum == (length - 1) * 127 * 127);
}

void check_complex() {
  using Z = std::complex<double>;
  Z *a = filled<Z>({{1, 2}, {3, -1}}), *b = filled<Z>({{0, 1}, {2, 2}}), *c = filled<Z>({{1, 1}});
  Z alpha(0, 1), beta(0, 2), want = alpha * (conj(a[0]) * b[0] + conj(a[1]) * b[1]) + beta * *c;
  auto z = [](Z* each) { return reinterpret_cast<cuDoubleComplex*>(each); };
  CHECK(!cublasZgemm(blas, CUBLAS_OP_C, N, 1, 1, 2, z(&alpha), z(a), 2, z(b), 2, z(&beta), z(c), 1));
  finish();
  CHECK(*c == want);
}

__global__ void arrange(float** list, float* a, float* c, float* scalars) {
  list[0] = list[1] = a, list[2] = c, scalars[0] = 3, scalars[1] = 0;
}

void check_what_is_read_in_stream_order() {
  float **list = managed<float*>(3), *a = filled<float>({2}), *c = filled<float>({NAN});
  float* scalars = managed<float>(2);
  arrange<<<1, 1>>>(list, a, c, scalars);
  cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_DEVICE);
  CHECK(!cublasSgemmBatched(blas, N, N, 1, 1, 1, scalars, list, 1, list + 1, 1, scalars + 1, list + 2, 1, 1));
  cublasSetPointerMode(blas, CUBLAS_POINTER_MODE_HOST);
  finish();
  CHECK(*c == 12);
  float zero = 0, two = 2;  // With an alpha of zero, A and B need not be there.
  CHECK(!cublasSgemm(blas, N, N, 1, 1, 1, &zero, nullptr, 1, nullptr, 1, &two, c, 1));
  finish();
  CHECK(*c == 24);
}

void check_copies_and_xt() {
  float host[6] = {1, 2, 3, 4, 5, 6}, back[4] = {}, *device, one = 1, zero = 0;
  cudaMalloc(&device, 4 * sizeof(float));
  CHECK(!cublasSetMatrix(2, 2, sizeof(float), host, 3, device, 2));
  CHECK(!cublasGetVector(2, sizeof(float), device + 1, 2, back, 1) && back[0] == 2 && back[1] == 5);
  cublasXtHandle_t xt;
  int first = 0;
  CHECK(!cublasXtCreate(&xt) && !cublasXtDeviceSelect(xt, 1, &first));
  CHECK(!cublasXtSgemm(xt, N, N, 2, 1, 2, &one, device, 2, host, 2, &zero, back, 2));
  CHECK(back[0] == 9 && back[1] == 12 && !cublasXtDestroy(xt));
}

void check_lu() {
  for (bool swaps : {true, false}) {
    double *a = filled<double>({1, 4, 2, 3, 1, 2, 2, 4}), *b = filled<double>({5, 10});
    int *pivots = swaps ? managed<int>(4) : nullptr, *info = managed<int>(2), host_info;
    double **as = filled<double*>({a, a + 4}), **bs = filled<double*>({b});
    CHECK(!cublasDgetrfBatched(blas, 2, as, 2, pivots, info, 2));
    CHECK(!cublasDgetrsBatched(blas, N, 2, 1, as, 2, pivots, bs, 2, &host_info, 1));
    finish();
    CHECK(info[0] == 0 && info[1] == 2 && a[0] == (swaps ? 4 : 1) && near(b[0], 1) && near(b[1], 2));
  }
}

int main() {
  CHECK(!cublasCreate(&blas));
  CHECK_TYPED(H, half);
  CHECK_TYPED(S, float);
  CHECK_TYPED(D, double);
  check_ex<half, half, half>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F);
  check_ex<half, half, float>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F);
  check_ex<half, float, float>(CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
  check_ex<bfloat, bfloat, float>(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F);
  check_ex<bfloat, float, float>(CUDA_R_16BF, CUDA_R_32F, CUBLAS_COMPUTE_32F_PEDANTIC);
  check_ex<int8_t, int, int>(CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I);
  check_ex<int8_t, float, float>(CUDA_R_8I, CUDA_R_32F, CUBLAS_COMPUTE_32F);
  check_ex<float, float, float>(CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_16BF);
  check_ex<double, double, double>(CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F);
  check<bfloat, float, float>(
      1, GEMM(cublasSgemmEx, a, CUDA_R_16BF, lda, b, CUDA_R_16BF, ldb, beta, c, CUDA_R_32F, ldc));
  check_rounding();
  check_complex();
  check_what_is_read_in_stream_order();
  check_copies_and_xt();
  check_lu();
  std::puts("right");
}
