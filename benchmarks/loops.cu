// `loops NAME COUNT` gives the device COUNT tiny launches in one of several ways.
#include <cstdlib>
#include <functional>
#include <map>
#include <string>

__global__ void add_one(int* counts) { counts[threadIdx.x]++; }

int main(int, char** words) {
  int count = std::atoi(words[2]), host[32] = {}, *counts, *pinned;
  cudaMalloc(&counts, sizeof host);
  cudaMallocHost(&pinned, count * sizeof(int));
  cudaMemset(counts, 0, sizeof host);
  cudaDeviceSynchronize();
  cudaStream_t pair[2] = {};
  cudaEvent_t latest;
  cudaEventCreate(&latest);
  auto after_latest = [&](cudaStream_t stream) {
    cudaStreamWaitEvent(stream, latest);
    cudaEventDestroy(latest);
    add_one<<<1, 32, 0, stream>>>(counts);
    cudaEventCreate(&latest);
    cudaEventRecord(latest, stream);
  };
  std::map<std::string, std::function<void(int)>> ways;
  ways["launches"] = [&](int) { add_one<<<1, 32>>>(counts); };
  ways["allocations"] = [&](int) {
    int* scratch;
    cudaMalloc(&scratch, sizeof host);
    cudaMemcpy(host, counts, sizeof host, cudaMemcpyDeviceToHost);
    cudaMemcpy(scratch, host, sizeof host, cudaMemcpyHostToDevice);
    add_one<<<1, 32>>>(scratch);
    cudaMemcpy(counts, scratch, sizeof host, cudaMemcpyDeviceToDevice);
    cudaFree(scratch);
  };
  ways["pinned"] = [&](int i) {
    add_one<<<1, 32>>>(counts);
    cudaMemcpyAsync(pinned + i, counts, sizeof(int), cudaMemcpyDeviceToHost);
  };
  ways["streams"] = [&](int) {
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    add_one<<<1, 32, 0, stream>>>(counts);
    cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
  };
  ways["events"] = [&](int i) {
    if (!pair[i % 2]) cudaStreamCreateWithFlags(&pair[i % 2], cudaStreamNonBlocking);
    after_latest(pair[i % 2]);
  };
  // The host never waits for these.
  ways["chained_streams"] = [&](int) {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    after_latest(stream);
    cudaStreamDestroy(stream);
  };
  auto step = ways.at(words[1]);
  for (int i = 0; i < count; i++) step(i);
  cudaDeviceSynchronize();
  cudaMemcpy(host, counts, sizeof host, cudaMemcpyDeviceToHost);
  return host[31] != count;
}
