// cuSPARSE's CSR transpose and product, which kbisect computes with SciPy.
#include <cusparse.h>

#include <cstring>

#include "libraries/library.h"

using namespace kb;

namespace {

struct Csr {
  s64 rows, columns, count;
  const int *starts, *indices;
  const char* values;
  cusparseIndexBase_t base;
  cudaDataType type;
};

struct Dense {
  s64 rows, columns, leading;
  char* values;
  cusparseOrder_t order;
  cudaDataType type;
};

s64 element_size(cudaDataType type) {
  if (type != CUDA_R_32F && type != CUDA_R_64F) refuse("cuSPARSE is supported only for floats and doubles");
  return type == CUDA_R_32F ? 4 : 8;
}

std::vector<Span> spans_of(const Csr& a, Use use) {
  return {vector_span(a.starts, a.rows + 1, 1, use), vector_span(a.indices, a.count, 1, use),
          vector_span(a.values, a.count * element_size(a.type), 1, use)};
}

Span span_of(const Dense& d, s64 size, Use use) {
  bool by_column = d.order == CUSPARSE_ORDER_COL;
  return matrix_span(d.values, (by_column ? d.rows : d.columns) * size, by_column ? d.columns : d.rows,
                     d.leading * size, use);
}

messages::SparseMatrix describe(const Csr& a) {
  return {.rows = u64(a.rows),
          .columns = u64(a.columns),
          .count = u64(a.count),
          .base = a.base,
          .element_size = u64(element_size(a.type))};
}

// Sends the spans that are read, and fills those that are written from the reply.
template <class Request>
cusparseStatus_t compute(const Call& call, cusparseHandle_t handle, Request request, std::vector<Span> spans,
                         std::string scalars = "") {
  bool queued = queue(call, handle_of(handle).stream, spans, [=] {
    std::string operands = scalars;
    for (const Span& span : spans)
      for (u64 row = 0; !span.writes && row < span.rows; row++)
        operands.append(reinterpret_cast<char*>(storage(span.address + row * span.pitch)), span.width);
    std::string results = ask(request, operands).results;
    const char* next = results.data();
    for (const Span& span : spans)
      for (u64 row = 0; span.writes && row < span.rows; row++, next += span.width)
        memcpy(storage(span.address + row * span.pitch), next, span.width);
  });
  return queued ? CUSPARSE_STATUS_SUCCESS : CUSPARSE_STATUS_EXECUTION_FAILED;
}

}  // namespace

KB_EXPORT cusparseStatus_t cusparseCreate(cusparseHandle_t* out) {
  return create_handle(out), CUSPARSE_STATUS_SUCCESS;
}
KB_EXPORT cusparseStatus_t cusparseDestroy(cusparseHandle_t handle) {
  return delete &handle_of(handle), CUSPARSE_STATUS_SUCCESS;
}
KB_EXPORT cusparseStatus_t cusparseSetStream(cusparseHandle_t handle, cudaStream_t stream) {
  return handle_of(handle).stream = stream, CUSPARSE_STATUS_SUCCESS;
}
KB_EXPORT cusparseStatus_t cusparseDestroySpMat(cusparseConstSpMatDescr_t a) {
  return delete reinterpret_cast<const Csr*>(a), CUSPARSE_STATUS_SUCCESS;
}
KB_EXPORT cusparseStatus_t cusparseDestroyDnMat(cusparseConstDnMatDescr_t d) {
  return delete reinterpret_cast<const Dense*>(d), CUSPARSE_STATUS_SUCCESS;
}

KB_EXPORT cusparseStatus_t cusparseCreateCsr(cusparseSpMatDescr_t* out, s64 rows, s64 columns, s64 count,
                                             void* starts, void* indices, void* values,
                                             cusparseIndexType_t start_type, cusparseIndexType_t index_type,
                                             cusparseIndexBase_t base, cudaDataType type) {
  if (start_type != CUSPARSE_INDEX_32I || index_type != CUSPARSE_INDEX_32I)
    refuse("cuSPARSE is supported only with 32-bit indices");
  *out = reinterpret_cast<cusparseSpMatDescr_t>(new Csr{rows, columns, count, static_cast<int*>(starts),
                                                        static_cast<int*>(indices),
                                                        static_cast<char*>(values), base, type});
  return CUSPARSE_STATUS_SUCCESS;
}

KB_EXPORT cusparseStatus_t cusparseCreateDnMat(cusparseDnMatDescr_t* out, s64 rows, s64 columns, s64 leading,
                                               void* values, cudaDataType type, cusparseOrder_t order) {
  if (leading < (order == CUSPARSE_ORDER_COL ? rows : columns)) return CUSPARSE_STATUS_INVALID_VALUE;
  *out = reinterpret_cast<cusparseDnMatDescr_t>(
      new Dense{rows, columns, leading, static_cast<char*>(values), order, type});
  return CUSPARSE_STATUS_SUCCESS;
}

KB_EXPORT cusparseStatus_t cusparseCsr2cscEx2_bufferSize(cusparseHandle_t, int, int, int, const void*,
                                                         const int*, const int*, void*, int*, int*,
                                                         cudaDataType, cusparseAction_t, cusparseIndexBase_t,
                                                         cusparseCsr2CscAlg_t, size_t* size) {
  return *size = 16, CUSPARSE_STATUS_SUCCESS;
}

KB_EXPORT cusparseStatus_t cusparseCsr2cscEx2(cusparseHandle_t handle, int rows, int columns, int count,
                                              const void* values, const int* starts, const int* indices,
                                              void* out_values, int* out_starts, int* out_indices,
                                              cudaDataType type, cusparseAction_t action,
                                              cusparseIndexBase_t base, cusparseCsr2CscAlg_t, void*) {
  Call call;
  if (action != CUSPARSE_ACTION_NUMERIC)
    refuse("cusparseCsr2cscEx2 is supported only with CUSPARSE_ACTION_NUMERIC");
  Csr a{rows, columns, count, starts, indices, static_cast<const char*>(values), base, type};
  std::vector<Span> spans = spans_of(a, kRead);
  for (Span span :
       spans_of({columns, rows, count, out_starts, out_indices, static_cast<char*>(out_values), base, type},
                kWritten))
    spans.push_back(span);
  return compute(call, handle, messages::SparseTranspose{.a = describe(a)}, spans);
}

KB_EXPORT cusparseStatus_t cusparseSpMM_bufferSize(cusparseHandle_t, cusparseOperation_t, cusparseOperation_t,
                                                   const void*, cusparseConstSpMatDescr_t,
                                                   cusparseConstDnMatDescr_t, const void*,
                                                   cusparseDnMatDescr_t, cudaDataType, cusparseSpMMAlg_t,
                                                   size_t* size) {
  return *size = 16, CUSPARSE_STATUS_SUCCESS;
}

KB_EXPORT cusparseStatus_t cusparseSpMM(cusparseHandle_t handle, cusparseOperation_t op_a,
                                        cusparseOperation_t op_b, const void* alpha,
                                        cusparseConstSpMatDescr_t sparse, cusparseConstDnMatDescr_t dense,
                                        const void* beta, cusparseDnMatDescr_t result, cudaDataType type,
                                        cusparseSpMMAlg_t, void*) {
  Call call;
  const Csr& a = *reinterpret_cast<const Csr*>(sparse);
  const Dense &b = *reinterpret_cast<const Dense*>(dense), &c = *reinterpret_cast<const Dense*>(result);
  bool flip_a = op_a != CUSPARSE_OPERATION_NON_TRANSPOSE, flip_b = op_b != CUSPARSE_OPERATION_NON_TRANSPOSE;
  bool shapes_agree = (flip_a ? a.columns : a.rows) == c.rows && (flip_b ? b.rows : b.columns) == c.columns &&
                      (flip_a ? a.rows : a.columns) == (flip_b ? b.columns : b.rows);
  if (!shapes_agree || type != a.type) return CUSPARSE_STATUS_INVALID_VALUE;
  if (b.type != type || c.type != type) refuse("cusparseSpMM is not supported with mixed precision");
  s64 size = element_size(type);
  std::vector<Span> spans = spans_of(a, kRead);
  spans.insert(spans.end(), {span_of(b, size, kRead), span_of(c, size, kRead), span_of(c, size, kWritten)});
  messages::SparseProduct request{.a = describe(a),
                                  .flip_a = flip_a,
                                  .width = u64(c.columns),
                                  .b_by_column = (b.order == CUSPARSE_ORDER_COL) != flip_b,
                                  .c_by_column = c.order == CUSPARSE_ORDER_COL};
  std::string scalars =
      std::string(static_cast<const char*>(alpha), size).append(static_cast<const char*>(beta), size);
  return compute(call, handle, request, spans, scalars);
}
