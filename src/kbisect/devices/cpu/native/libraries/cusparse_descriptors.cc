#include "libraries/cusparse_descriptors.h"

#include <cstring>

namespace kb::sparse {
namespace {

s64 index_size(cusparseIndexType_t type, cusparseIndexType_t other) {
  if (type != other || (type != CUSPARSE_INDEX_32I && type != CUSPARSE_INDEX_64I))
    refuse("cuSPARSE is supported only with indices that are all of 32 bits, or all of 64");
  return type == CUSPARSE_INDEX_32I ? 4 : 8;
}

template <class Opaque, class Own>
cusparseStatus_t create(Opaque* out, const Own& own, bool is_valid) {
  if (!out || !is_valid) return CUSPARSE_STATUS_INVALID_VALUE;
  return *out = reinterpret_cast<Opaque>(new Own(own)), CUSPARSE_STATUS_SUCCESS;
}

}  // namespace

KB_HANDLE(cusparseStatus_t, cusparse)
KB_STREAM_CALLS(cusparseStatus_t, cusparse)
KB_HANDLE_CALL(cusparseStatus_t, cusparseGetVersion, (cusparseHandle_t handle, int* version),
               *version = CUSPARSE_VERSION)
KB_HANDLE_CALL(cusparseStatus_t, cusparseSetPointerMode,
               (cusparseHandle_t handle, cusparsePointerMode_t mode),
               handle_of(handle).scalars_on_device = mode == CUSPARSE_POINTER_MODE_DEVICE)
KB_HANDLE_CALL(cusparseStatus_t, cusparseGetPointerMode,
               (cusparseHandle_t handle, cusparsePointerMode_t* mode),
               *mode = cusparsePointerMode_t(handle_of(handle).scalars_on_device))

#define KB_COMPRESSED(name, format, Out, Pointer)                                                  \
  KB_EXPORT cusparseStatus_t name(Out* out, s64 rows, s64 columns, s64 count, Pointer starts,      \
                                  Pointer indices, Pointer values, cusparseIndexType_t start_type, \
                                  cusparseIndexType_t index_type, cusparseIndexBase_t base,        \
                                  cudaDataType type) {                                             \
    Matrix a{format,  rows,   columns, count, starts,                                              \
             indices, values, base,    type,  index_size(start_type, index_type)};                 \
    return create(out, a, (rows | columns | count) >= 0);                                          \
  }
// Each has a twin that takes constant data.
#define KB_DESCRIPTORS(Const, Pointer)                                                                    \
  KB_COMPRESSED(cusparseCreate##Const##Csr, "csr", cusparse##Const##SpMatDescr_t, Pointer)                \
  KB_COMPRESSED(cusparseCreate##Const##Csc, "csc", cusparse##Const##SpMatDescr_t, Pointer)                \
  KB_EXPORT cusparseStatus_t cusparseCreate##Const##Coo(                                                  \
      cusparse##Const##SpMatDescr_t* out, s64 rows, s64 columns, s64 count, Pointer row_indices,          \
      Pointer indices, Pointer values, cusparseIndexType_t index, cusparseIndexBase_t base,               \
      cudaDataType type) {                                                                                \
    Matrix a{                                                                                             \
        "coo", rows, columns, count, row_indices, indices, values, base, type, index_size(index, index)}; \
    return create(out, a, (rows | columns | count) >= 0);                                                 \
  }                                                                                                       \
  KB_EXPORT cusparseStatus_t cusparseCreate##Const##DnMat(cusparse##Const##DnMatDescr_t* out, s64 rows,   \
                                                          s64 columns, s64 leading, Pointer values,       \
                                                          cudaDataType type, cusparseOrder_t order) {     \
    Dense d{rows, columns, leading, values, type, order == CUSPARSE_ORDER_COL};                           \
    return create(out, d, d.operand(kRead).is_valid);                                                     \
  }                                                                                                       \
  KB_EXPORT cusparseStatus_t cusparseCreate##Const##DnVec(cusparse##Const##DnVecDescr_t* out, s64 size,   \
                                                          Pointer values, cudaDataType type) {            \
    return create(out, Dense{size, 1, size, values, type}, size >= 0);                                    \
  }                                                                                                       \
  KB_EXPORT cusparseStatus_t cusparseCreate##Const##SpVec(                                                \
      cusparse##Const##SpVecDescr_t* out, s64 size, s64 count, Pointer indices, Pointer values,           \
      cusparseIndexType_t index, cusparseIndexBase_t base, cudaDataType type) {                           \
    Vector x{size, count, indices, values, index_size(index, index), base, type};                         \
    return create(out, x, count >= 0 && count <= size);                                                   \
  }
KB_DESCRIPTORS(, void*)
KB_DESCRIPTORS(Const, const void*)

#define KB_ON_DESCRIPTOR(name, parameters, ...)                                        \
  KB_EXPORT cusparseStatus_t name parameters {                                         \
    return d ? (__VA_ARGS__, CUSPARSE_STATUS_SUCCESS) : CUSPARSE_STATUS_INVALID_VALUE; \
  }
KB_ON_DESCRIPTOR(cusparseDestroySpMat, (cusparseConstSpMatDescr_t d), delete &as<Matrix>(d))
KB_ON_DESCRIPTOR(cusparseDestroySpVec, (cusparseConstSpVecDescr_t d), delete &as<Vector>(d))
KB_ON_DESCRIPTOR(cusparseDestroyDnMat, (cusparseConstDnMatDescr_t d), delete &as<Dense>(d))
KB_ON_DESCRIPTOR(cusparseDestroyDnVec, (cusparseConstDnVecDescr_t d), delete &as<Dense>(d))
KB_ON_DESCRIPTOR(cusparseSpMatSetValues, (cusparseSpMatDescr_t d, void* values),
                 as<Matrix>(d).values = values)
KB_ON_DESCRIPTOR(cusparseDnMatSetValues, (cusparseDnMatDescr_t d, void* values), as<Dense>(d).values = values)
KB_ON_DESCRIPTOR(cusparseDnVecSetValues, (cusparseDnVecDescr_t d, void* values), as<Dense>(d).values = values)

KB_EXPORT cusparseStatus_t cusparseSpMatSetAttribute(cusparseSpMatDescr_t d,
                                                     cusparseSpMatAttribute_t attribute, void* value,
                                                     size_t size) {
  if (!d || !value || size != sizeof(int)) return CUSPARSE_STATUS_INVALID_VALUE;
  if (attribute == CUSPARSE_SPMAT_FILL_MODE)
    memcpy(&as<Matrix>(d).fill, value, size);
  else if (attribute == CUSPARSE_SPMAT_DIAG_TYPE)
    memcpy(&as<Matrix>(d).diagonal, value, size);
  else
    return CUSPARSE_STATUS_INVALID_VALUE;
  return CUSPARSE_STATUS_SUCCESS;
}

}  // namespace kb::sparse
