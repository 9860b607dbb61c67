#include "cu-matrix.h"

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace {

void Check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <class T>
DeviceMemory Upload(const std::vector<T>& host) {
  void* memory;
  Check(cudaMalloc(&memory, host.size() * sizeof(T)));
  Check(cudaMemcpy(memory, host.data(), host.size() * sizeof(T), cudaMemcpyHostToDevice));
  return {memory, cudaFree};
}

float* Floats(const DeviceMemory& memory) { return static_cast<float*>(memory.get()); }
Entry* Entries(const DeviceMemory& memory) { return static_cast<Entry*>(memory.get()); }

template <class Launch>
std::vector<float> Compute(int count, Launch launch) {
  std::vector<float> host(count);
  DeviceMemory result = Upload(host);
  launch(Floats(result));
  Check(cudaGetLastError());
  Check(cudaMemcpy(host.data(), result.get(), count * sizeof(float), cudaMemcpyDeviceToHost));
  return host;
}

}  // namespace

CuSparseMatrix::CuSparseMatrix(int rows, int cols, const std::vector<Entry>& entries)
    : rows(rows), cols(cols), count(entries.size()), entries(Upload(entries)) {}

CuMatrix::CuMatrix(int rows, int cols, const std::vector<float>& values)
    : rows(rows), cols(cols), values(Upload(values)) {}

CuMatrix::CuMatrix(const CuSparseMatrix& sparse)
    : CuMatrix(sparse.rows, sparse.cols, std::vector<float>(sparse.rows * sparse.cols)) {
  cuda_scatter(Entries(sparse.entries), sparse.count, Floats(values), cols);
}

std::vector<float> CuMatrix::RowNorms() const {
  return Compute(rows, [&](float* norms) { cuda_row_norms(Floats(values), rows, cols, norms); });
}

float TraceMatMat(const CuMatrix& a, const CuMatrix& b) {
  return Compute(1, [&](float* trace) {
    cuda_trace_dense(Floats(a.values), Floats(b.values), a.rows, a.cols, trace);
  })[0];
}

float TraceMatSmat(const CuMatrix& a, const CuSparseMatrix& b) {
  return Compute(1, [&](float* trace) {
    cuda_trace_sparse(Floats(a.values), a.cols, Entries(b.entries), b.count, trace);
  })[0];
}
