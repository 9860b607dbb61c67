// Launches from device code.
#include "check.h"

__global__ void append(int* number, int digit) { *number = *number * 10 + digit; }
__global__ void append_later(int* number, int digit) { append<<<1, 1>>>(number, digit); }

__global__ void in_order(int* number, int* copy) {
  *number = 1;
  append<<<1, 1, 0, cudaStreamTailLaunch>>>(number, 4);
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  append_later<<<1, 1, 0, stream>>>(number, 2);
  cudaMemcpyAsync(copy, number, sizeof *copy, cudaMemcpyDeviceToDevice, stream);
  append<<<1, 1, 0, stream>>>(number, 3);
  cudaStreamDestroy(stream);
}

__global__ void count_leaves(int* leaves, int depth) {
  if (depth) count_leaves<<<1, 2, 0, cudaStreamFireAndForget>>>(leaves, depth - 1);
  if (!depth) atomicAdd(leaves, 1);
}

__global__ void racing_child(int* data) { data[threadIdx.x] = data[threadIdx.x ^ 1] + 1; }
__global__ void faulty(int* data) {
  racing_child<<<1, 2>>>(data);
  racing_child<<<1, 2048>>>(data);
  data[2] = cudaGetLastError();
}

int main(int count, char**) {
  int* words = managed<int>(3);
  if (count > 1) return faulty<<<1, 1>>>(words), finish(), std::printf("%d\n", words[2]), 0;
  in_order<<<1, 1>>>(words, words + 1);
  count_leaves<<<1, 2>>>(words + 2, 3);
  finish();
  CHECK(words[0] == 1234 && words[1] == 12 && words[2] == 16);
  std::puts("right");
}
