// The sparse matrix that cuSPARSE and cuSOLVER hand to SciPy.
#pragma once
#include <cusparse.h>

#include "libraries/library.h"

namespace kb::sparse {

struct Matrix {
  const char* format;  // SciPy's name for it.
  s64 rows, columns, count;
  const void *starts, *indices, *values;  // In "coo", the starts are the row of each value.
  int base;
  cudaDataType type;
  s64 index_size = 4;
  cusparseFillMode_t fill = CUSPARSE_FILL_MODE_LOWER;
  cusparseDiagType_t diagonal = CUSPARSE_DIAG_TYPE_NON_UNIT;

  s64 element_size() const {
    if (type == CUDA_R_32F || type == CUDA_R_64F) return size_of(type);
    refuse("sparse matrices are not supported with " + name_of(type));
  }

  Operands operands(Use use) const {
    s64 lines = format == std::string("coo") ? count : (format == std::string("csr") ? rows : columns) + 1;
    return {strided(starts, index_size, {{lines, 1}}, use), strided(indices, index_size, {{count, 1}}, use),
            strided(values, element_size(), {{count, 1}}, use)};
  }

  messages::SparseMatrix described() const {
    return {format, u64(rows), u64(columns), u64(count), u64(base), u64(index_size), u64(element_size())};
  }
};

inline Operands operator+(Operands first, const Operands& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// As the older calls give it. NVIDIA's own library keeps their descriptors.
inline Matrix csr(s64 rows, s64 columns, s64 count, cusparseMatDescr_t descriptor, const void* values,
                  const int* starts, const int* indices, cudaDataType type) {
  if (int kind = KB_NVIDIAS(cusparseGetMatType)(descriptor))
    refuse("sparse matrices are not supported with " + enumerator("CUSPARSE_MATRIX_TYPE_", kind));
  return {"csr",  rows,    columns, count,
          starts, indices, values,  KB_NVIDIAS(cusparseGetMatIndexBase)(descriptor),
          type};
}

// Programs allocate what they are told to, and some take a null pointer for a failure.
constexpr int kWorkspace = 16;

}  // namespace kb::sparse
