#include "cu-kernels.h"

constexpr int kThreads = 256;

// tr(A B), where A is rows x cols and B is cols x rows.
__global__ void trace_dense(const float* a, const float* b, int rows, int cols, float* trace) {
  __shared__ float partial[kThreads];
  const int tid = threadIdx.x;
  float sum = 0;
  for (int i = tid; i < rows * cols; i += kThreads) sum += a[i] * b[i % cols * rows + i / cols];
  partial[tid] = sum;
  __syncthreads();

  for (int half = kThreads / 2; half > warpSize; half /= 2) {
    if (tid < half) partial[tid] += partial[tid + half];
    __syncthreads();
  }
  // The last steps stay within one warp.
  if (tid < warpSize) {
    for (int half = warpSize; half > 0; half /= 2) {
      partial[tid] += partial[tid + half];
    }
  }
  if (tid == 0) *trace = partial[0];
}

__global__ void trace_sparse(const float* a, int cols, const Entry* b, int count, float* trace) {
  float sum = 0;
  for (int i = threadIdx.x; i < count; i += warpSize) sum += a[b[i].col * cols + b[i].row] * b[i].value;
  for (int half = warpSize / 2; half > 0; half /= 2) sum += __shfl_down_sync(0xffffffff, sum, half);
  if (threadIdx.x == 0) *trace = sum;
}

__global__ void scatter(const Entry* entries, int count, float* dense, int cols) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) dense[entries[i].row * cols + entries[i].col] = entries[i].value;
}

// One block of two warps for each row.
__global__ void row_norms(const float* a, int cols, float* norms) {
  __shared__ float squares[64];
  const int tid = threadIdx.x;
  const float* row = a + blockIdx.x * cols;
  float sum = 0;
  for (int i = tid; i < cols; i += 64) sum += row[i] * row[i];
  squares[tid] = sum;
  __syncthreads();

  if (tid < warpSize) {
    for (int half = warpSize; half > 0; half /= 2)
      squares[tid] += squares[tid + half];
  }
  if (tid == 0) norms[blockIdx.x] = sqrtf(squares[0]);
}

void cuda_trace_dense(const float* a, const float* b, int rows, int cols, float* trace) {
  trace_dense<<<1, kThreads>>>(a, b, rows, cols, trace);
}

void cuda_trace_sparse(const float* a, int cols, const Entry* b, int count, float* trace) {
  trace_sparse<<<1, 32>>>(a, cols, b, count, trace);
}

void cuda_scatter(const Entry* entries, int count, float* dense, int cols) {
  scatter<<<(count + kThreads - 1) / kThreads, kThreads>>>(entries, count, dense, cols);
}

void cuda_row_norms(const float* a, int rows, int cols, float* norms) {
  row_norms<<<rows, 64>>>(a, cols, norms);
}
