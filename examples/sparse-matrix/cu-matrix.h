#pragma once
#include <memory>
#include <vector>

#include "cu-kernels.h"

using DeviceMemory = std::shared_ptr<void>;

struct CuSparseMatrix {
  CuSparseMatrix(int rows, int cols, const std::vector<Entry>& entries);
  int rows, cols, count;
  DeviceMemory entries;
};

struct CuMatrix {
  CuMatrix(int rows, int cols, const std::vector<float>& values);
  explicit CuMatrix(const CuSparseMatrix& sparse);
  std::vector<float> RowNorms() const;
  int rows, cols;
  DeviceMemory values;
};

float TraceMatMat(const CuMatrix& a, const CuMatrix& b);
float TraceMatSmat(const CuMatrix& a, const CuSparseMatrix& b);
