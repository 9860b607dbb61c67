// cuBLASLt against plain loops.
#include <cublasLt.h>
#include <cuda_fp8.h>

#include "numbers.h"

constexpr int m = 16, n = 32, k = 48, leading = 64, step = leading * leading, batch = 2;
cublasLtHandle_t lt;
cudaStream_t stream;

template <class Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute, Value value) {
  CHECK(!cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value));
}
template <class Value>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute, Value value) {
  CHECK(!cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof value));
}

template <class T>
struct Matrix {
  Matrix(cudaDataType type, int rows, int columns, bool by_row = false) : by_row(by_row) {
    CHECK(!cublasLtMatrixLayoutCreate(&layout, type, rows, columns, leading));
    set(layout, CUBLASLT_MATRIX_LAYOUT_ORDER, by_row ? CUBLASLT_ORDER_ROW : CUBLASLT_ORDER_COL);
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
    set(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t(step));
  }
  double operator()(int at, int i, int j) const {
    return float(data[at * step + (by_row ? i * leading + j : j * leading + i)]);
  }
  bool by_row;
  T* data = numbers<T>(batch * step);
  cublasLtMatrixLayout_t layout;
};

// A is transposed. `expect` gets the place, the sum of products, and the values of C and D.
template <class A, class B, class C, class D, class Expect>
void check(cublasLtMatmulDesc_t operation, const void* alpha, const Matrix<A>& a, const Matrix<B>& b,
           const void* beta, const Matrix<C>& c, const Matrix<D>& d, Expect expect) {
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  cublasLtMatmulPreferenceOpaque_t preference;
  size_t room = 0;
  CHECK(!cublasLtMatmulPreferenceInit(&preference));
  CHECK(
      !cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room, 8));
  cublasLtMatmulHeuristicResult_t found[2];
  int count = 0;
  CHECK(!cublasLtMatmulAlgoGetHeuristic(lt, operation, a.layout, b.layout, c.layout, d.layout, &preference, 2,
                                        found, &count));
  CHECK(count > 0 && !found[0].state && !found[0].workspaceSize);
  CHECK(!cublasLtMatmul(lt, operation, alpha, a.data, a.layout, b.data, b.layout, beta, c.data, c.layout,
                        d.data, d.layout, &found[0].algo, nullptr, 0, stream));
  CHECK(!cublasLtMatmulDescDestroy(operation));  // The queued work has all that it needs.
  CHECK(!cudaStreamSynchronize(stream));
  for (int at = 0; at < batch; at++)
    for (int i = 0; i < m; i++)
      for (int j = 0; j < n; j++) {
        double sum = 0;
        for (int p = 0; p < k; p++) sum += a(at, p, i) * b(at, p, j);
        CHECK(expect(at, i, j, sum, c(at, i, j), d(at, i, j)));
      }
}
#define EXPECT(...) [&](int at, int i, int j, double sum, double c, double d) { return __VA_ARGS__; }

cublasLtMatmulDesc_t operation(cublasComputeType_t compute = CUBLAS_COMPUTE_32F,
                               cudaDataType scale = CUDA_R_32F) {
  cublasLtMatmulDesc_t made;
  CHECK(!cublasLtMatmulDescCreate(&made, compute, scale));
  return made;
}

void check_orders() {
  float alpha = 2, beta = -1, zero = 0;
  for (int orders = 0; orders < 16; orders++) {
    Matrix<float> a(CUDA_R_32F, k, m, orders & 1), b(CUDA_R_32F, k, n, orders & 2);
    Matrix<float> c(CUDA_R_32F, m, n, orders & 4), d(CUDA_R_32F, m, n, orders & 8);
    check(operation(), &alpha, a, b, &beta, c, d, EXPECT(d == 2 * sum - c));
    check(operation(), &beta, a, b, &zero, d, d, EXPECT(d == -sum));
  }
}

void check_epilogues() {
  Matrix<half> a(CUDA_R_16F, k, m), b(CUDA_R_16F, k, n), c(CUDA_R_16F, m, n), d(CUDA_R_16F, m, n);
  Matrix<half> before(CUDA_R_16F, m, n);
  half* bias = numbers<half>(batch * m);
  float alpha = 0.0625, beta = 1;
  auto with = [&](cublasLtEpilogue_t epilogue) {
    cublasLtMatmulDesc_t made = operation();
    set(made, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    set(made, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    set(made, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, int64_t(m));
    set(made, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, before.data);
    set(made, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, int64_t(leading));
    set(made, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE, int64_t(step));
    return made;
  };
  auto biased = [&](int at, int i, double x) { return x + float(bias[at * m + i]); };
  auto is_gelu = [](double y, double x) { return near(y, x * std::erfc(-x / std::sqrt(2)) / 2, 5e-3); };
  check(with(CUBLASLT_EPILOGUE_BIAS), &alpha, a, b, &beta, c, d, EXPECT(d == biased(at, i, sum / 16 + c)));
  check(with(CUBLASLT_EPILOGUE_RELU), &alpha, a, b, &beta, c, d, EXPECT(d == std::fmax(sum / 16 + c, 0)));
  check(with(CUBLASLT_EPILOGUE_RELU_BIAS), &alpha, a, b, &beta, c, d,
        EXPECT(d == std::fmax(biased(at, i, sum / 16 + c), 0)));
  check(with(CUBLASLT_EPILOGUE_GELU), &alpha, a, b, &beta, c, d, EXPECT(is_gelu(d, sum / 16 + c)));
  check(with(CUBLASLT_EPILOGUE_GELU_AUX_BIAS), &alpha, a, b, &beta, c, d,
        EXPECT(before(at, i, j) == biased(at, i, sum / 16 + c) && is_gelu(d, before(at, i, j))));
}

void check_factors_on_the_device() {
  Matrix<float> a(CUDA_R_32F, k, m), b(CUDA_R_32F, k, n), c(CUDA_R_32F, m, n), d(CUDA_R_32F, m, n);
  float *alphas = numbers<float>(m), *betas = numbers<float>(m), beta = 2;
  auto with = [](cublasLtPointerMode_t mode) {
    cublasLtMatmulDesc_t made = operation();
    return set(made, CUBLASLT_MATMUL_DESC_POINTER_MODE, mode), made;
  };
  check(with(CUBLASLT_POINTER_MODE_DEVICE), alphas, a, b, betas, c, d,
        EXPECT(d == *alphas * sum + *betas * c));
  check(with(CUBLASLT_POINTER_MODE_DEVICE_VECTOR), alphas, a, b, betas, c, d,
        EXPECT(d == alphas[i] * sum + betas[i] * c));
  check(with(CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO), alphas, a, b, nullptr, c, d,
        EXPECT(d == alphas[i] * sum));
  check(with(CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST), alphas, a, b, &beta, c, d,
        EXPECT(d == alphas[i] * sum + 2 * c));
}

void check_eight_bits() {
  Matrix<__nv_fp8_e4m3> a(CUDA_R_8F_E4M3, k, m), narrow(CUDA_R_8F_E4M3, m, n);
  Matrix<__nv_fp8_e5m2> b(CUDA_R_8F_E5M2, k, n);
  Matrix<__nv_bfloat16> c(CUDA_R_16BF, m, n), wide(CUDA_R_16BF, m, n);
  float *scales = filled<float>({2, 0.25, 4, 16}), *largest = managed<float>(1), one = 1;
  auto scaled = [&] {
    cublasLtMatmulDesc_t made = operation();
    set(made, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scales);
    set(made, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scales + 1);
    set(made, CUBLASLT_MATMUL_DESC_C_SCALE_POINTER, scales + 2);
    return made;
  };
  double most = 0;
  check(scaled(), &one, a, b, &one, c, wide,
        EXPECT(most = std::fmax(most, std::fabs(d)), d == sum / 2 + 4 * c));
  cublasLtMatmulDesc_t narrowing = scaled();
  set(narrowing, CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, scales + 3);
  set(narrowing, CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, largest);
  auto is_rounded = [](double y, double x) {
    return std::fabs(x) > 448 ? y == std::copysign(448, x) : near(y, x, std::fabs(x) / 16);
  };
  check(narrowing, &one, a, b, &one, c, narrow, EXPECT(is_rounded(d, 8 * sum + 64 * c)));
  CHECK(*largest == most && 16 * most > 448);

  Matrix<int8_t> p(CUDA_R_8I, k, m), q(CUDA_R_8I, k, n), r(CUDA_R_8I, m, n);
  float alpha = 2.5, zero = 0;
  check(operation(CUBLAS_COMPUTE_32I), &alpha, p, q, &zero, r, r,
        EXPECT(d == std::fmin(std::fmax(std::rint(2.5 * sum), -128), 127)));
}

void check_descriptors() {
  cublasLtMatmulDescOpaque_t own;
  CHECK(!cublasLtMatmulDescInit(&own, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  int epilogue = 0;
  size_t size = 0;
  CHECK(!cublasLtMatmulDescGetAttribute(&own, CUBLASLT_MATMUL_DESC_EPILOGUE, nullptr, 0, &size) && size == 4);
  CHECK(!cublasLtMatmulDescGetAttribute(&own, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, size, nullptr));
  CHECK(epilogue == CUBLASLT_EPILOGUE_DEFAULT);
  auto invalid = CUBLAS_STATUS_INVALID_VALUE;
  CHECK(cublasLtMatmulDescSetAttribute(&own, CUBLASLT_MATMUL_DESC_EPILOGUE, &size, 8) == invalid);
  set(&own, CUBLASLT_MATMUL_DESC_TRANSC, CUBLAS_OP_N);
  Matrix<float> x(CUDA_R_32F, m, n);
  float one = 1;
  CHECK(cublasLtMatmul(lt, &own, &one, x.data, x.layout, x.data, x.layout, &one, x.data, x.layout, x.data,
                       x.layout, nullptr, nullptr, 0, stream) == invalid);
}

int main() {
  CHECK(!cublasLtCreate(&lt) && !cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check_orders();
  check_epilogues();
  check_factors_on_the_device();
  check_eight_bits();
  check_descriptors();
  CHECK(!cublasLtDestroy(lt));
  std::puts("right");
}
