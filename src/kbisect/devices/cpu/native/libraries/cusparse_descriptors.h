// What cuSPARSE's opaque descriptors point at.
#pragma once
#include "libraries/sparse.h"

namespace kb::sparse {

// A dense vector is a matrix of one column.
struct Dense {
  s64 rows, columns, leading;
  const void* values;
  cudaDataType type;
  bool by_column = true;

  Operand operand(Use use) const {
    return matrix(values, size_of(type), by_column ? rows : columns, by_column ? columns : rows, leading,
                  use);
  }
};

struct Vector {
  s64 size, count;
  const void *indices, *values;
  s64 index_size;
  int base;
  cudaDataType type;
};

template <class Own>
Own& as(const void* descriptor) {
  return *static_cast<Own*>(const_cast<void*>(descriptor));
}

}  // namespace kb::sparse
