// cuBLASLt's descriptors. Each must fit the opaque struct that a program may keep it in.
#pragma once
#include <cublasLt.h>

#include "libraries/library.h"

namespace kb::lt {

struct Layout {
  cudaDataType type;
  s64 rows, columns, leading, step = 0;
  cublasLtOrder_t order = CUBLASLT_ORDER_COL;
  int count = 1;
  u32 is_listed = false;
};

constexpr int kDefaultType = -1;

struct Operation {
  cublasComputeType_t compute;
  cudaDataType scale;
  cublasLtPointerMode_t pointer_mode = CUBLASLT_POINTER_MODE_HOST;
  cublasOperation_t op_a = CUBLAS_OP_N, op_b = CUBLAS_OP_N;
  cublasFillMode_t fill = CUBLAS_FILL_MODE_FULL;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  int bias_type = kDefaultType, aux_type = kDefaultType;
  const void *bias = nullptr, *aux = nullptr, *largest = nullptr;
  const void *scale_a = nullptr, *scale_b = nullptr, *scale_c = nullptr, *scale_d = nullptr;
  s64 bias_step = 0, aux_leading = 0, aux_step = 0, alpha_step = 0;
  // These two allow a faster way, which need not be taken.
  int processors = 0;
  int8_t fast_sums = 0;
};

// Limits on the choice of an algorithm. The only one here needs no workspace and no alignment, and so meets
// all.
struct Preference {
  u64 workspace = 0;
  u32 reductions = CUBLASLT_REDUCTION_SCHEME_MASK, alignments[4] = {256, 256, 256, 256};
  float waves = 0;
};

static_assert(sizeof(Layout) <= sizeof(cublasLtMatrixLayoutOpaque_t));
static_assert(sizeof(Operation) <= sizeof(cublasLtMatmulDescOpaque_t));
static_assert(sizeof(Preference) <= sizeof(cublasLtMatmulPreferenceOpaque_t));

}  // namespace kb::lt
