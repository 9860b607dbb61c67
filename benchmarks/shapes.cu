// Times kernels of other shapes than those of kernels.cu, and prints as it does.
#include <cuda_fp16.h>
#include <mma.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <vector>

constexpr int kLength = 1 << 20, kBlock = 256, kBins = 256, kSide = 128, kTile = 16;
constexpr int kRows = kLength / 2048, kSmall = 512;

__global__ void shuffles(const float* x, float* out) {
  int i = blockIdx.x * kBlock + threadIdx.x;
  float sum = x[i];
  for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (i % 32 == 0) out[i / 32] = sum;
}

__global__ void histogram(const int* keys, int* out) {
  __shared__ int counts[kBins];
  counts[threadIdx.x] = 0;
  __syncthreads();
  for (int i = blockIdx.x * kBlock + threadIdx.x; i < kLength; i += gridDim.x * kBlock) atomicAdd(&counts[keys[i]], 1);
  __syncthreads();
  atomicAdd(&out[threadIdx.x], counts[threadIdx.x]);
}

__global__ void atomic_sum(const float* x, float* out) { atomicAdd(out, x[blockIdx.x * kBlock + threadIdx.x]); }

// A warp for each tile of the product.
__global__ void tensor_cores(const half* a, const half* b, float* out) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, kTile, kTile, kTile, half, row_major> ta;
  fragment<matrix_b, kTile, kTile, kTile, half, row_major> tb;
  fragment<accumulator, kTile, kTile, kTile, float> sum;
  int row = blockIdx.x * kTile, col = threadIdx.x / 32 * kTile;
  fill_fragment(sum, 0);
  for (int base = 0; base < kSide; base += kTile) {
    load_matrix_sync(ta, a + row * kSide + base, kSide);
    load_matrix_sync(tb, b + base * kSide + col, kSide);
    mma_sync(sum, ta, tb, sum);
  }
  store_matrix_sync(out + row * kSide + col, sum, kSide, mem_row_major);
}

__global__ void small_launch(const float* x, float* out) {
  int i = blockIdx.x * kBlock + threadIdx.x;
  out[i] = 2 * x[i] + 1;
}

template <class F>
double best_seconds(F work) {
  double best = INFINITY;
  for (int i = 0; i < 3; i++) {
    auto start = std::chrono::steady_clock::now();
    work();
    cudaDeviceSynchronize();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

template <class T>
T* uploaded(const std::vector<T>& values) {
  T* copy;
  cudaMalloc(&copy, values.size() * sizeof(T));
  cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return copy;
}

template <class T, class Kernel, class Loop>
bool race(const char* name, int outputs, Kernel kernel, Loop loop) {
  std::vector<T> want(outputs), got(outputs);
  T* out = uploaded(got);
  double device = best_seconds([&] { kernel(out); }), host = best_seconds([&] { loop(want.data()); });
  cudaMemcpy(got.data(), out, outputs * sizeof(T), cudaMemcpyDeviceToHost);
  cudaFree(out);
  std::printf("%s %.6f %.6f %.1f\n", name, device, host, device / host);
  if (want != got) std::fprintf(stderr, "FAILED: %s and its loop disagree\n", name);
  return want == got;
}

int main() {
  std::vector<float> x(kLength);
  std::vector<int> keys(kLength);
  for (int i = 0; i < kLength; i++) x[i] = i % 7 - 3;  // small integers: every order of addition is exact
  for (int i = 0; i < kLength; i++) keys[i] = i * 2654435761u >> 24;
  float* dx = uploaded(x);
  int* dkeys = uploaded(keys);
  half* dhalves = uploaded(std::vector<half>(x.begin(), x.begin() + kRows * kSide));

  bool right = race<float>(
      "shuffles", kLength / 32, [&](float* out) { shuffles<<<kLength / kBlock, kBlock>>>(dx, out); },
      [&](float* out) {
        for (int w = 0; w < kLength / 32; w++) {
          float sum = 0;
          for (int lane = 0; lane < 32; lane++) sum += x[w * 32 + lane];
          out[w] = sum;
        }
      });
  right &= race<int>(
      "histogram", kBins,
      [&](int* out) {
        cudaMemset(out, 0, kBins * sizeof(int));
        histogram<<<kLength / kBlock / 16, kBlock>>>(dkeys, out);
      },
      [&](int* out) {
        std::fill_n(out, kBins, 0);
        for (int key : keys) out[key]++;
      });
  right &= race<float>(
      "atomic_sum", 1,
      [&](float* out) {
        cudaMemset(out, 0, sizeof(float));
        atomic_sum<<<kLength / kBlock, kBlock>>>(dx, out);
      },
      [&](float* out) {
        float sum = 0;
        for (float each : x) sum += each;
        *out = sum;
      });
  right &= race<float>(
      "tensor_cores", kRows * kSide,
      [&](float* out) { tensor_cores<<<kRows / kTile, kSide / kTile * 32>>>(dhalves, dhalves, out); },
      [&](float* out) {
        for (int r = 0; r < kRows; r++)
          for (int c = 0; c < kSide; c++) {
            float sum = 0;
            for (int k = 0; k < kSide; k++) sum += x[r * kSide + k] * x[k * kSide + c];
            out[r * kSide + c] = sum;
          }
      });
  right &= race<float>(
      "small_launches", kLength,
      [&](float* out) {
        for (int i = 0; i < kLength; i += kSmall) small_launch<<<kSmall / kBlock, kBlock>>>(dx + i, out + i);
      },
      [&](float* out) {
        for (int i = 0; i < kLength; i++) out[i] = 2 * x[i] + 1;
      });
  return !right;
}
