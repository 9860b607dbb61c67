#include "libraries/cublas_matmul.h"

#include <cmath>
#include <cstring>

namespace kb {
namespace {

// cuBLAS manual, cublasMath_t and cublasComputeType_t: how many of a float's last bits a tensor core ignores.
u32 dropped_bits(const Handle& handle, cublasComputeType_t compute) {
  if (compute == CUBLAS_COMPUTE_32F_FAST_16BF) return 16;
  int mode = compute == CUBLAS_COMPUTE_32F
                 ? handle.math_mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
                 : 0;
  if (compute == CUBLAS_COMPUTE_32F_FAST_16F || mode == CUBLAS_TENSOR_OP_MATH) return 13;
  const char* allows_tf32 = getenv("NVIDIA_TF32_OVERRIDE");
  bool is_tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 || mode == CUBLAS_TF32_TENSOR_OP_MATH;
  return is_tf32 && !(allows_tf32 && !strcmp(allows_tf32, "0")) ? 13 : 0;
}

float without_last_bits(float value, u32 dropped) {
  u32 bits;
  memcpy(&bits, &value, 4);
  if (~bits & 0x7f800000) bits = (bits + (1u << (dropped - 1))) >> dropped << dropped;
  memcpy(&value, &bits, 4);
  return value;
}

u8* element(const Matrix& x, s64 row = 0, s64 column = 0) {
  s64 index = x.by_row ? row * x.leading + column : column * x.leading + row;
  return storage(address_of(x.start)) + index * size_of(x.type);
}

double value_or(double otherwise, const Matrix& x, s64 row = 0, s64 column = 0) {
  return x.start ? load_element(element(x, row, column), x.type) : otherwise;
}

Operand if_given(const Matrix& x, Use use) { return x.start ? x.operand(use) : Operand{{}, use}; }

// Leaves only that one of the batch. False if its pointer cannot be read.
bool choose(Matrix& x, s64 index) {
  if (!x.is_listed) return x.start = static_cast<const u8*>(x.start) + index * x.step * size_of(x.type), true;
  auto* pointer = static_cast<const void* const*>(x.start) + index;
  return uses({elements(pointer, 1, kRead)}) && (x.start = *storage(pointer), true);
}

// Can OpenBLAS work on the operands where they are?
bool is_plain(const Matmul& m) {
  bool is_in_place = m.c.start == m.d.start && m.c.leading == m.d.leading && m.c.by_row == m.d.by_row &&
                     m.c.step == m.d.step;
  return !m.epilogue && is_in_place && m.a.type == m.d.type && size_of(m.a.type) >= 4;
}

// d = alpha * a * b + beta * d, all of one type.
void gemm(const Matrix& a, const Matrix& b, const Matrix& d, const void* alpha, const void* beta) {
  auto op = [&](const Matrix& x) {
    if (x.is_conjugated && is_complex(x.type))
      return x.by_row == d.by_row ? CblasConjNoTrans : CblasConjTrans;
    return x.by_row == d.by_row ? CblasNoTrans : CblasTrans;
  };
  auto call = [&](auto routine, auto* typed, auto al, auto be) {
    auto at = [](const Matrix& x) { return reinterpret_cast<decltype(typed)>(element(x)); };
    routine(d.by_row ? CblasRowMajor : CblasColMajor, op(a), op(b), d.rows, d.columns, a.columns, al, at(a),
            std::max<s64>(a.leading, 1), at(b), std::max<s64>(b.leading, 1), be, at(d), d.leading);
  };
  auto real = [&](auto routine, auto zero) {
    using T = decltype(zero);
    call(routine, &zero, *static_cast<const T*>(alpha), *static_cast<const T*>(beta));
  };
  if (d.type == CUDA_R_32F) return real(KB_OPENBLAS(cblas_sgemm), 0.f);
  if (d.type == CUDA_R_64F) return real(KB_OPENBLAS(cblas_dgemm), 0.);
  call(d.type == CUDA_C_32F ? KB_OPENBLAS(cblas_cgemm) : KB_OPENBLAS(cblas_zgemm), element(d), alpha, beta);
}

// A matrix on the host, of the type in which sums are made.
struct Wide {
  Wide(s64 rows, s64 columns, cudaDataType type)
      : bytes(rows * columns * size_of(type)), matrix{bytes.data(), type, rows, columns, rows} {}
  Wide(const Matrix& x, cudaDataType type, u32 dropped) : Wide(x.rows, x.columns, type) {
    for (s64 column = 0; column < x.columns; column++)
      for (s64 row = 0; row < x.rows; row++) {
        double value = value_or(0, x, row, column);
        store_element(element(matrix, row, column), type,
                      dropped ? without_last_bits(value, dropped) : value);
      }
  }
  std::vector<u8> bytes;
  Matrix matrix;
};

// The approximation that cuBLASLt's manual gives.
double gelu(double x) { return 0.5 * x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))); }

// Returns the largest magnitude among the results, before they are scaled.
double widen_and_multiply(const Matmul& m, const Epilogue& e, u32 dropped) {
  cudaDataType sum_type = scale_type(m.compute, m.d.type);
  // Doubles hold sums of integers exactly.
  cudaDataType wide = m.a.type == CUDA_R_8I || m.a.type == CUDA_R_64F ? CUDA_R_64F : CUDA_R_32F;
  Wide sums(m.d.rows, m.d.columns, wide);
  alignas(8) u8 one[8], zero[8] = {}, sum[8];
  store_element(one, wide, 1);
  gemm(Wide(m.a, wide, dropped).matrix, Wide(m.b, wide, dropped).matrix, sums.matrix, one, zero);
  double scale_ab = value_or(1, e.scale_a) * value_or(1, e.scale_b), scale_c = value_or(1, e.scale_c);
  double largest = 0;
  for (s64 column = 0; column < m.d.columns; column++)
    for (s64 row = 0; row < m.d.rows; row++) {
      store_element(sum, sum_type, value_or(0, sums.matrix, row, column));
      double x = value_or(m.alpha, e.alphas, row) * scale_ab * load_element(sum, sum_type);
      if (double beta = value_or(m.beta, e.betas, row)) x += beta * scale_c * value_or(0, m.c, row, column);
      if (e.bias.start) x += value_or(0, e.bias, row);
      if (const Matrix& kept = e.before_activation; kept.start)
        store_element(element(kept, row, column), kept.type, x);
      if (e.activation != Activation::none) x = e.activation == Activation::relu ? std::max(x, 0.) : gelu(x);
      largest = std::max(largest, std::abs(x));
      store_element(element(m.d, row, column), m.d.type, x * value_or(1, e.scale_d));
    }
  return largest;
}

void run_batch(const Matmul& batch, u32 dropped) {
  double largest = 0;
  bool is_direct = is_plain(batch) && !dropped;
  for (int index = 0; index < batch.count; index++) {
    Matmul m = batch;
    Epilogue e = m.epilogue.value_or(Epilogue());
    if (m.alpha.is_zero() && !e.alphas.start) m.a.columns = m.b.rows = 0;
    bool reads_ab = m.a.columns, reads_c = !m.beta.is_zero() || e.betas.start;
    if (reads_ab && !(choose(m.a, index) && choose(m.b, index))) return;
    if ((reads_c && !choose(m.c, index)) || !choose(m.d, index)) return;
    for (Matrix* each : {&e.alphas, &e.bias, &e.before_activation})
      if (each->start) choose(*each, index);
    Operands operands{m.a.operand(kRead), m.b.operand(kRead), m.d.operand(kWritten),
                      if_given(e.before_activation, kWritten), if_given(e.largest, kWritten)};
    if (reads_c) operands.push_back(m.c.operand(kRead));
    for (Matrix* each : {&e.alphas, &e.betas, &e.bias, &e.scale_a, &e.scale_b, &e.scale_c, &e.scale_d})
      if (each->start) operands.push_back(each->operand(kRead));
    if (!uses(operands)) return;
    if (is_direct)
      gemm(m.a, m.b, m.d, m.alpha.bytes(), m.beta.bytes());
    else
      largest = std::max(largest, widen_and_multiply(m, e, dropped));
    if (e.largest.start) store_element(element(e.largest), e.largest.type, largest);
  }
}

// The tables in cuBLAS's manual, under cublasGemmEx and cublasLtMatmul.
bool has_known_types(const Matmul& m) {
  cudaDataType in = m.a.type, out = m.d.type, sum = scale_type(m.compute, out);
  auto is_short = [](cudaDataType type) { return type == CUDA_R_16F || type == CUDA_R_16BF; };
  if (is_fp8(in))
    return is_fp8(m.b.type) && sum == CUDA_R_32F &&
           (is_fp8(out) ? is_short(m.c.type) : m.c.type == out && (is_short(out) || out == CUDA_R_32F));
  if (m.b.type != in || m.c.type != out) return false;
  if (sum == CUDA_R_32I) return in == CUDA_R_8I && (out == CUDA_R_32I || out == CUDA_R_8I);
  if (sum == CUDA_R_32F && is_short(in)) return out == in || out == CUDA_R_32F;
  return out == sum && (in == sum || (in == CUDA_R_8I && sum == CUDA_R_32F));
}

}  // namespace

Matrix Matrix::after(Op op) const {
  Matrix x = *this;
  if (op == CUBLAS_OP_T || op == CUBLAS_OP_C) std::swap(x.rows, x.columns), x.by_row = !by_row;
  x.is_conjugated = op == CUBLAS_OP_C || op == CUBLAS_OP_CONJG;
  return x;
}

Operand Matrix::operand(Use use) const {
  Operand all = matrix(start, size_of(type), by_row ? columns : rows, by_row ? rows : columns, leading, use);
  return may_be_on_host ? anywhere(all) : all;
}

cudaDataType scale_type(cublasComputeType_t compute, cudaDataType result) {
  if (compute == CUBLAS_COMPUTE_16F || compute == CUBLAS_COMPUTE_16F_PEDANTIC) return CUDA_R_16F;
  if (compute == CUBLAS_COMPUTE_32I || compute == CUBLAS_COMPUTE_32I_PEDANTIC) return CUDA_R_32I;
  if (compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_64F_PEDANTIC)
    return is_complex(result) ? CUDA_C_64F : CUDA_R_64F;
  for (auto each : {CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_PEDANTIC, CUBLAS_COMPUTE_32F_FAST_16F,
                    CUBLAS_COMPUTE_32F_FAST_16BF, CUBLAS_COMPUTE_32F_FAST_TF32})
    if (compute == each) return is_complex(result) ? CUDA_C_32F : CUDA_R_32F;
  refuse("cuBLAS is not supported with " + enumerator("CUBLAS_COMPUTE_", compute));
}

bool is_valid(const Matmul& m) {
  for (const Matrix* x : {&m.a, &m.b, &m.c, &m.d})
    if (!x->operand(kRead).is_valid) return false;
  return m.count >= 0 && m.a.columns == m.b.rows && m.a.rows == m.d.rows && m.b.columns == m.d.columns &&
         m.c.rows == m.d.rows && m.c.columns == m.d.columns;
}

void refuse_odd_types(const std::string& call, const Matmul& m) {
  if (has_known_types(m)) return;
  refuse(call + " is not supported with " + name_of(m.a.type) + " times " + name_of(m.b.type) + " plus " +
         name_of(m.c.type) + " into " + name_of(m.d.type) + ", in " +
         enumerator("CUBLAS_COMPUTE_", m.compute));
}

cublasStatus_t multiply(BlasCall& call, const Matmul& m, bool waits) {
  refuse_odd_types(call.name(), m);
  if (!is_valid(m)) return CUBLAS_STATUS_INVALID_VALUE;
  if (!m.d.rows || !m.d.columns || !m.count) return CUBLAS_STATUS_SUCCESS;
  if (is_complex(m.d.type) && !is_plain(m))
    refuse(call.name() + " is supported for complex numbers only with D in C's place, and with no epilogue");
  u32 dropped = m.a.type == CUDA_R_32F ? dropped_bits(call.handle(), m.compute) : 0;
  auto work = [=] { run_batch(m, dropped); };
  return waits ? call.run_and_wait({}, work) : call.run({}, work);
}

}  // namespace kb
