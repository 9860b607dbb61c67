// Launches that run as warps, and what must still be found after them. The argument chooses one.
#include <sys/wait.h>
#include <unistd.h>

#include <string>

#include "check.h"

constexpr int kBlocks = 512, kBlock = 128, kCount = kBlocks * kBlock;

__device__ int own() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void fill(int* out, int first, int step) { out[first + own() * step] = own(); }
__global__ void increment(int* values) { values[own()]++; }
__global__ void copy(const int* in, int* out, int first, int step) { out[own()] = in[first + own() * step]; }

// Lock-step would give the right sums.
__global__ void warp_synchronous(int* sums) {
  __shared__ volatile int part[32];
  part[threadIdx.x] = 1;
  for (int step = 16; step; step /= 2)
    if (threadIdx.x < step) part[threadIdx.x] += part[threadIdx.x + step];
  if (!threadIdx.x) sums[blockIdx.x] = part[0];
}

// The launch is given up only at its very end.
__global__ void increment_and_race(int* values) {
  values[own()]++;
  if (own() == kCount - 1) values[kCount] = values[0];
}

int* on_device() {
  int* memory;
  cudaMalloc(&memory, 2 * kCount * sizeof(int));
  return memory;
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

void check_counting(const int* values, int from) {
  static int got[kCount];
  cudaMemcpy(got, values, sizeof got, cudaMemcpyDefault);
  for (int i = 0; i < kCount; i++) CHECK(got[i] == from + i);
}

int main(int, char** arguments) {
  std::string choice = arguments[1];
  int *a = on_device(), *b = on_device();
  fill<<<kBlocks, kBlock>>>(a, 0, choice == "interleaved" ? 2 : 1);
  if (choice == "late_stream") copy<<<kBlocks, kBlock, 0, new_stream()>>>(a, b, 0, 1);
  if (choice == "late_copy") cudaMemcpyAsync(b, a, 64, cudaMemcpyDefault, new_stream());
  if (choice == "interleaved") fill<<<kBlocks, kBlock, 0, new_stream()>>>(a, 1, 2);
  if (choice == "late_overwrite") {
    finish();
    copy<<<kBlocks, kBlock>>>(a, b, 0, 1);
    fill<<<1, 1, 0, new_stream()>>>(a, kCount - 1, 1);
  }
  if (choice == "gaps") {
    fill<<<kBlocks, kBlock>>>(b, 0, 2);
    copy<<<kBlocks, kBlock>>>(b, a, 0, 2);
    cudaMemset(a, 0, kCount * sizeof(int));
    increment<<<1, 1>>>(b + 1);
  }
  if (choice == "lock_step") warp_synchronous<<<kBlocks, 32>>>(a);
  if (choice == "undone") increment_and_race<<<kBlocks, kBlock>>>(a), check_counting(a, 1);
  if (choice == "in_place") {
    for (int i = 0; i < 3; i++) increment<<<kBlocks, kBlock>>>(a);
    check_counting(a, 3);
  }
  if (choice == "fork") {
    int status;
    if (!fork()) increment<<<kBlocks, kBlock>>>(a), check_counting(a, 1), _exit(0);
    wait(&status);
    CHECK(status == 0);
  }
  finish();
  std::puts("right");
}
