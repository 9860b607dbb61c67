// cuBLASLt's matmul, and its choice of an algorithm.
#include "libraries/cublas_lt.h"
#include "libraries/cublas_matmul.h"

namespace kb::lt {
namespace {

[[noreturn]] void refuse_with(const std::string& what) {
  refuse("cublasLtMatmul is not supported with " + what);
}

const Layout& layout_of(cublasLtMatrixLayout_t layout) { return *reinterpret_cast<Layout*>(layout); }

Matrix matrix_of(const void* start, cublasLtMatrixLayout_t opaque) {
  const Layout& x = layout_of(opaque);
  if (x.order != CUBLASLT_ORDER_COL && x.order != CUBLASLT_ORDER_ROW)
    refuse_with(enumerator("CUBLASLT_ORDER_", x.order));
  return {start,     x.type, x.rows,           x.columns,
          x.leading, x.step, x.is_listed != 0, x.order == CUBLASLT_ORDER_ROW};
}

void add_scales(const Operation& op, const Matmul& m, Epilogue& e) {
  if (!is_fp8(m.a.type) && (op.scale_a || op.scale_b || op.scale_c))
    refuse_with("CUBLASLT_MATMUL_DESC_A_SCALE_POINTER or its kin, unless the inputs are fp8");
  if (!is_fp8(m.d.type) && (op.scale_d || op.largest))
    refuse_with("CUBLASLT_MATMUL_DESC_D_SCALE_POINTER or _AMAX_D_POINTER, unless the result is fp8");
  e.scale_a = {op.scale_a}, e.scale_b = {op.scale_b}, e.scale_c = {op.scale_c}, e.scale_d = {op.scale_d};
  e.largest = {op.largest};
}

// The manual's table for fp8, and CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE in the header.
cudaDataType bias_type(const Operation& op, const Matmul& m) {
  if (op.bias_type != kDefaultType) return cudaDataType(op.bias_type);
  if (is_fp8(m.a.type)) return m.c.type == CUDA_R_16F ? CUDA_R_16F : CUDA_R_16BF;
  return m.d.type == CUDA_R_8I ? op.scale : m.d.type;
}

Epilogue epilogue_of(const Operation& op, const Matmul& m) {
  Epilogue e;
  add_scales(op, m, e);
  if (op.epilogue & CUBLASLT_EPILOGUE_BIAS)
    e.bias = {op.bias, bias_type(op, m), m.d.rows, 1, m.d.rows, op.bias_step};
  int rest = op.epilogue & ~CUBLASLT_EPILOGUE_BIAS;
  if (rest == CUBLASLT_EPILOGUE_RELU)
    e.activation = Activation::relu;
  else if (rest == CUBLASLT_EPILOGUE_GELU || rest == CUBLASLT_EPILOGUE_GELU_AUX)
    e.activation = Activation::gelu;
  else if (rest && rest != CUBLASLT_EPILOGUE_DEFAULT)
    refuse_with(enumerator("CUBLASLT_EPILOGUE_", op.epilogue));
  if (rest == CUBLASLT_EPILOGUE_GELU_AUX) {
    if (is_fp8(m.d.type) && op.aux_type == kDefaultType)
      refuse_with("an fp8 result and no CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE");
    cudaDataType type = op.aux_type == kDefaultType ? m.d.type : cudaDataType(op.aux_type);
    e.before_activation = {op.aux, type, m.d.rows, m.d.columns, op.aux_leading, op.aux_step};
  }
  return e;
}

// All but the scalars. Nothing if the descriptors do not go together.
std::optional<Matmul> described(cublasLtMatmulDesc_t operation, std::array<cublasLtMatrixLayout_t, 4> layouts,
                                std::array<const void*, 4> starts = {}) {
  if (!operation || !layouts[0] || !layouts[1] || !layouts[2] || !layouts[3]) return {};
  const Operation& op = *reinterpret_cast<Operation*>(operation);
  auto nth = [&](int i) { return matrix_of(starts[i], layouts[i]); };
  Matmul m{nth(0).after(op.op_a),
           nth(1).after(op.op_b),
           nth(2),
           nth(3),
           {},
           {},
           layout_of(layouts[3]).count,
           op.compute};
  refuse_odd_types("cublasLtMatmul", m);
  if (op.fill != CUBLAS_FILL_MODE_FULL) refuse_with("CUBLASLT_MATMUL_DESC_FILL_MODE");
  cudaDataType usual = scale_type(op.compute, m.d.type);
  if (op.scale != usual && !(usual == CUDA_R_32I && op.scale == CUDA_R_32F))
    refuse_with("a scale of " + name_of(op.scale) + " in " + enumerator("CUBLAS_COMPUTE_", op.compute));
  for (cublasLtMatrixLayout_t each : layouts)
    if (layout_of(each).count != m.count)
      refuse_with("layouts that differ in CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT");
  Epilogue e = epilogue_of(op, m);
  if (op.epilogue != CUBLASLT_EPILOGUE_DEFAULT || is_fp8(m.a.type)) m.epilogue = e;
  if (!is_valid(m) || !e.before_activation.operand(kWritten).is_valid) return {};
  return m;
}

// False if one that is needed is null.
bool add_factors(BlasCall& call, const Operation& op, const void* alpha, const void* beta, Matmul& m) {
  if (op.pointer_mode <= CUBLASLT_POINTER_MODE_DEVICE)
    return m.alpha = call.scalar(alpha, op.scale), m.beta = call.scalar(beta, op.scale), true;
  if (!m.epilogue) m.epilogue = Epilogue();
  m.epilogue->alphas = {alpha, op.scale, m.d.rows, 1, m.d.rows, op.alpha_step};
  if (op.pointer_mode == CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO) return alpha;
  if (op.pointer_mode == CUBLASLT_POINTER_MODE_DEVICE_VECTOR)
    m.epilogue->betas = {beta, op.scale, m.d.rows, 1, m.d.rows};
  else
    m.beta = call.scalar(beta, op.scale);
  return alpha && beta;
}

}  // namespace

KB_EXPORT cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                        const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                                        const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                                        const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                                        cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*, void*,
                                        size_t, cudaStream_t stream) {
  if (!operation) return CUBLAS_STATUS_INVALID_VALUE;
  const Operation& op = *reinterpret_cast<Operation*>(operation);
  Handle own{stream, op.pointer_mode == CUBLASLT_POINTER_MODE_DEVICE};
  BlasCall call(handle ? &own : nullptr);
  std::optional<Matmul> m = described(operation, {a_layout, b_layout, c_layout, d_layout}, {a, b, c, d});
  bool lacks_bias = op.epilogue & CUBLASLT_EPILOGUE_BIAS && !op.bias;
  bool lacks_aux = (op.epilogue & ~CUBLASLT_EPILOGUE_BIAS) == CUBLASLT_EPILOGUE_GELU_AUX && !op.aux;
  if (!m || lacks_bias || lacks_aux || !add_factors(call, op, alpha, beta, *m))
    return CUBLAS_STATUS_INVALID_VALUE;
  return multiply(call, *m);
}

KB_EXPORT cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t, cublasLtMatmulDesc_t operation,
                                                 cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                                 cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                                 const cublasLtMatmulAlgo_t*,
                                                 cublasLtMatmulHeuristicResult_t* result) {
  Call call;
  if (!result || !described(operation, {a, b, c, d})) return CUBLAS_STATUS_INVALID_VALUE;
  *result = {};
  result->wavesCount = 1;
  return CUBLAS_STATUS_SUCCESS;
}

KB_EXPORT cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d, cublasLtMatmulPreference_t,
    int wanted, cublasLtMatmulHeuristicResult_t results[], int* count) {
  if (wanted <= 0 || !count) return CUBLAS_STATUS_INVALID_VALUE;
  cublasStatus_t status = lt::cublasLtMatmulAlgoCheck(handle, operation, a, b, c, d, nullptr, results);
  *count = !status;
  for (int i = 1; !status && i < wanted; i++) results[i].state = CUBLAS_STATUS_NOT_SUPPORTED;
  return status;
}

}  // namespace kb::lt
