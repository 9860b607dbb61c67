#include <algorithm>
#include <cstring>

#include "libraries/cublas_lt.h"

namespace kb::lt {
namespace {

struct Field {
  int attribute;
  size_t offset, size;
};

struct Kind {
  const char* prefix;
  std::vector<Field> fields;
};

#define KB_FIELD(attribute, field) \
  { CUBLASLT_##attribute, offsetof(Own, field), sizeof(Own::field) }

Kind kind_of(cublasLtMatrixLayout_t) {
  using Own = Layout;
  constexpr int kBatchMode = 8;  // Older headers lack its name.
  return {"CUBLASLT_MATRIX_LAYOUT_",
          {KB_FIELD(MATRIX_LAYOUT_TYPE, type),
           KB_FIELD(MATRIX_LAYOUT_ORDER, order),
           KB_FIELD(MATRIX_LAYOUT_ROWS, rows),
           KB_FIELD(MATRIX_LAYOUT_COLS, columns),
           KB_FIELD(MATRIX_LAYOUT_LD, leading),
           KB_FIELD(MATRIX_LAYOUT_BATCH_COUNT, count),
           KB_FIELD(MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, step),
           {kBatchMode, offsetof(Own, is_listed), sizeof(Own::is_listed)}}};
}

Kind kind_of(cublasLtMatmulDesc_t) {
  using Own = Operation;
  return {"CUBLASLT_MATMUL_DESC_",
          {KB_FIELD(MATMUL_DESC_COMPUTE_TYPE, compute),
           KB_FIELD(MATMUL_DESC_SCALE_TYPE, scale),
           KB_FIELD(MATMUL_DESC_POINTER_MODE, pointer_mode),
           KB_FIELD(MATMUL_DESC_TRANSA, op_a),
           KB_FIELD(MATMUL_DESC_TRANSB, op_b),
           KB_FIELD(MATMUL_DESC_FILL_MODE, fill),
           KB_FIELD(MATMUL_DESC_EPILOGUE, epilogue),
           KB_FIELD(MATMUL_DESC_BIAS_POINTER, bias),
           KB_FIELD(MATMUL_DESC_BIAS_BATCH_STRIDE, bias_step),
           KB_FIELD(MATMUL_DESC_BIAS_DATA_TYPE, bias_type),
           KB_FIELD(MATMUL_DESC_EPILOGUE_AUX_POINTER, aux),
           KB_FIELD(MATMUL_DESC_EPILOGUE_AUX_LD, aux_leading),
           KB_FIELD(MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE, aux_step),
           KB_FIELD(MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE, aux_type),
           KB_FIELD(MATMUL_DESC_ALPHA_VECTOR_BATCH_STRIDE, alpha_step),
           KB_FIELD(MATMUL_DESC_A_SCALE_POINTER, scale_a),
           KB_FIELD(MATMUL_DESC_B_SCALE_POINTER, scale_b),
           KB_FIELD(MATMUL_DESC_C_SCALE_POINTER, scale_c),
           KB_FIELD(MATMUL_DESC_D_SCALE_POINTER, scale_d),
           KB_FIELD(MATMUL_DESC_AMAX_D_POINTER, largest),
           KB_FIELD(MATMUL_DESC_SM_COUNT_TARGET, processors),
           KB_FIELD(MATMUL_DESC_FAST_ACCUM, fast_sums)}};
}

Kind kind_of(cublasLtMatmulPreference_t) {
  using Own = Preference;
  return {"CUBLASLT_MATMUL_PREF_",
          {KB_FIELD(MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace),
           KB_FIELD(MATMUL_PREF_REDUCTION_SCHEME_MASK, reductions),
           KB_FIELD(MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[0]),
           KB_FIELD(MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[1]),
           KB_FIELD(MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]),
           KB_FIELD(MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[3]),
           KB_FIELD(MATMUL_PREF_MAX_WAVES_COUNT, waves)}};
}

const Field* field_of(const Kind& kind, int attribute) {
  for (const Field& field : kind.fields)
    if (field.attribute == attribute) return &field;
  return nullptr;
}

[[noreturn]] void refuse_attribute(const Kind& kind, int attribute) {
  Call call("cublasLt");
  refuse("cuBLASLt's attribute " + enumerator(kind.prefix, attribute) + " is not supported");
}

cublasStatus_t set(const Kind& kind, void* descriptor, int attribute, const void* value, size_t size) {
  const Field* field = field_of(kind, attribute);
  if (!descriptor || !value || (field && size != field->size)) return CUBLAS_STATUS_INVALID_VALUE;
  auto* bytes = static_cast<const u8*>(value);
  // The other attributes are zero unless they are set, but for one mask.
  bool is_mask = enumerator(kind.prefix, attribute) == "CUBLASLT_MATMUL_PREF_IMPL_MASK";
  if (field)
    memcpy(static_cast<u8*>(descriptor) + field->offset, value, size);
  else if (size_t(std::count(bytes, bytes + size, is_mask ? 0xff : 0)) != size)
    refuse_attribute(kind, attribute);
  return CUBLAS_STATUS_SUCCESS;
}

// With a size of zero, it tells how much room is needed.
cublasStatus_t get(const Kind& kind, void* descriptor, int attribute, void* value, size_t size,
                   size_t* told) {
  const Field* field = field_of(kind, attribute);
  if (!field) refuse_attribute(kind, attribute);
  if (!descriptor || (size ? !value || size != field->size : !told)) return CUBLAS_STATUS_INVALID_VALUE;
  if (size) memcpy(value, static_cast<u8*>(descriptor) + field->offset, size);
  if (told) *told = field->size;
  return CUBLAS_STATUS_SUCCESS;
}

template <class Opaque, class Own>
cublasStatus_t place(Opaque* descriptor, const Own& own) {
  return descriptor ? (new (descriptor) Own(own), CUBLAS_STATUS_SUCCESS) : CUBLAS_STATUS_INVALID_VALUE;
}

template <class Opaque, class Own>
cublasStatus_t create(Opaque** out, const Own& own) {
  return place(out ? *out = new Opaque : nullptr, own);
}

}  // namespace

#define KB_DESCRIPTOR(name, Attribute)                                                                     \
  KB_EXPORT cublasStatus_t name##SetAttribute(name##_t descriptor, Attribute attribute, const void* value, \
                                              size_t size) {                                               \
    return set(kind_of(descriptor), descriptor, attribute, value, size);                                   \
  }                                                                                                        \
  KB_EXPORT cublasStatus_t name##GetAttribute(name##_t descriptor, Attribute attribute, void* value,       \
                                              size_t size, size_t* told) {                                 \
    return get(kind_of(descriptor), descriptor, attribute, value, size, told);                             \
  }                                                                                                        \
  KB_EXPORT cublasStatus_t name##Destroy(name##_t descriptor) {                                            \
    return delete descriptor, CUBLAS_STATUS_SUCCESS;                                                       \
  }
KB_DESCRIPTOR(cublasLtMatrixLayout, cublasLtMatrixLayoutAttribute_t)
KB_DESCRIPTOR(cublasLtMatmulDesc, cublasLtMatmulDescAttributes_t)
KB_DESCRIPTOR(cublasLtMatmulPreference, cublasLtMatmulPreferenceAttributes_t)

KB_EXPORT cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* out, cudaDataType type,
                                                    uint64_t rows, uint64_t columns, int64_t leading) {
  return create(out, Layout{type, s64(rows), s64(columns), leading});
}
KB_EXPORT cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t,
                                                           cudaDataType type, uint64_t rows, uint64_t columns,
                                                           int64_t leading) {
  return place(layout, Layout{type, s64(rows), s64(columns), leading});
}
KB_EXPORT cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* out, cublasComputeType_t compute,
                                                  cudaDataType scale) {
  return create(out, Operation{compute, scale});
}
KB_EXPORT cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t operation, size_t,
                                                         cublasComputeType_t compute, cudaDataType scale) {
  return place(operation, Operation{compute, scale});
}
KB_EXPORT cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* out) {
  return create(out, Preference());
}
KB_EXPORT cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                               size_t) {
  return place(preference, Preference());
}

}  // namespace kb::lt
