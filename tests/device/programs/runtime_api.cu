// The runtime's documented behaviour: memory, streams, events, callbacks, limits and errors.
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "check.h"

__global__ void add(int* data, int amount) { data[threadIdx.x] += amount; }
__global__ void stray(int* data) { *data = 1; }

static void in_a_thread(int amount) {
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  int *data, result[32];
  cudaMallocAsync(&data, sizeof result, stream);
  cudaMemsetAsync(data, 0, sizeof result, stream);
  for (int i = 0; i < 20; i++) add<<<1, 32, 0, stream>>>(data, amount);
  cudaMemcpyAsync(result, data, sizeof result, cudaMemcpyDeviceToHost, stream);
  cudaFreeAsync(data, stream);
  CHECK(cudaStreamSynchronize(stream) == cudaSuccess && result[31] == 20 * amount);
}

int main() {
  cudaDeviceProp properties;
  int limit;
  CHECK(cudaGetDeviceProperties(&properties, 0) == cudaSuccess && properties.warpSize == 32);
  CHECK(cudaDeviceGetAttribute(&limit, cudaDevAttrMaxThreadsPerBlock, 0) == cudaSuccess && limit == 1024);
  CHECK(cudaSetDevice(99) == cudaErrorInvalidDevice && cudaGetLastError() == cudaErrorInvalidDevice);

  char *pitched, rows[3][5] = {"abcd", "efgh", "ijkl"}, back[3][5];
  size_t pitch;
  CHECK(cudaMallocPitch(&pitched, &pitch, 5, 3) == cudaSuccess && pitch >= 5);
  cudaMemcpy2D(pitched, pitch, rows, 5, 5, 3, cudaMemcpyHostToDevice);
  cudaMemcpy2D(back, 5, pitched, pitch, 5, 3, cudaMemcpyDefault);
  CHECK(!memcmp(rows, back, sizeof rows));

  cudaStream_t first, second;
  cudaEvent_t done;
  int *data, *pinned;
  static int seen;
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaEventCreate(&done);
  cudaMalloc(&data, 128);
  cudaMallocHost(&pinned, 128);
  cudaMemsetAsync(data, 0, 128, first);
  add<<<1, 32, 0, first>>>(data, 3);
  cudaEventRecord(done, first);
  cudaStreamWaitEvent(second, done);
  add<<<1, 32, 0, second>>>(data, 4);
  cudaMemcpyAsync(pinned, data, 128, cudaMemcpyDeviceToHost, second);
  cudaLaunchHostFunc(
      second, [](void* result) { seen = *(int*)result; }, pinned);
  while (cudaStreamQuery(second) == cudaErrorNotReady) {
  }
  CHECK(seen == 7 && pinned[31] == 7);

  std::vector<std::thread> threads;
  for (int i = 1; i <= 4; i++) threads.emplace_back(in_a_thread, i);
  for (auto& thread : threads) thread.join();

  void* huge;
  CHECK(cudaMalloc(&huge, 1ull << 50) == cudaErrorMemoryAllocation);
  CHECK(cudaGetErrorString(cudaGetLastError()) == std::string("out of memory"));
  CHECK(cudaGetLastError() == cudaSuccess);
  if (getenv("WITH_FAULTS")) {
    add<<<1, 2048>>>(data, 1);
    CHECK(cudaGetLastError() != cudaSuccess && cudaDeviceSynchronize() == cudaSuccess);
    stray<<<1, 1>>>(nullptr);
    CHECK(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
    cudaGetLastError();
    CHECK(cudaGetErrorName(cudaMalloc(&huge, 4)) == std::string("cudaErrorIllegalAddress"));
  }
  std::puts("right");
}
