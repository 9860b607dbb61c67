// Registered host memory, virtual memory, and two devices.
#include <cstring>
#include <vector>

#include "driver.h"

#define OK(call) CHECK((call) == 0)

__constant__ int step;
__global__ void advance(int* data) { data[threadIdx.x] += step; }
__global__ void shift(int* data) { data[threadIdx.x] = data[threadIdx.x + 1]; }

void set_step(int value) { OK(cudaMemcpyToSymbol(step, &value, sizeof value)); }

int word_at(const int* address) {
  int value;
  OK(cudaMemcpy(&value, address, sizeof value, cudaMemcpyDefault));
  return value;
}

void test_registered(bool races) {
  std::vector<int> data(100, 5);
  int* seen;
  OK(cudaHostRegister(data.data(), 400, cudaHostRegisterMapped));
  CHECK(cudaHostRegister(data.data() + 1, 4, 0) == cudaErrorHostMemoryAlreadyRegistered && cudaGetLastError());
  OK(cudaHostGetDevicePointer(&seen, data.data(), 0));
  data[1] = 6;
  (races ? shift : advance)<<<1, 64>>>(seen);
  finish();
  CHECK(races || (data[63] == 6 && data[64] == 5));
  OK(cudaHostUnregister(data.data()));
}

void test_virtual(bool overruns) {
  CUmemAllocationProp where = {CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_NONE, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemAccessDesc access = {where.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle parts[2];
  CUdeviceptr start;
  size_t size;
  OK(DRIVER(cuMemGetAllocationGranularity)(&size, &where, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  OK(DRIVER(cuMemAddressReserve)(&start, 4 * size, 0, 0, 0));
  for (int i = 0; i < 2; i++) {
    OK(DRIVER(cuMemCreate)(parts + i, size, &where, 0));
    OK(DRIVER(cuMemMap)(start + i * size, size, 0, parts[i], 0));
  }
  OK(DRIVER(cuMemSetAccess)(start, 2 * size, &access, 1));
  int* seam = reinterpret_cast<int*>(start + size);
  OK(cudaMemset(seam - 8, 0, 64));
  advance<<<1, 16>>>(seam - 8 + overruns * size / 4);
  finish();
  OK(DRIVER(cuMemUnmap)(start + size, size));
  OK(DRIVER(cuMemMap)(start + 3 * size, size, 0, parts[1], 0));
  OK(DRIVER(cuMemSetAccess)(start + 3 * size, size, &access, 1));
  CHECK(overruns || (word_at(seam - 1) == 1 && word_at(seam + size / 2 + 7) == 1));
}

void test_two_devices(const char* fault) {
  int count, can_reach = 0, *data[2];
  cudaGetDeviceCount(&count);
  if (count < 2 || cudaDeviceCanAccessPeer(&can_reach, 1, 0) || !can_reach) return;
  for (int device : {0, 1}) {
    OK(cudaSetDevice(device));
    set_step(10 + device);
    OK(cudaMalloc(&data[device], 4) || cudaMemset(data[device], 0, 4));
  }
  for (int device : {0, 1}) cudaSetDevice(device), advance<<<1, 1>>>(data[device]);
  cudaPointerAttributes about;
  OK(cudaPointerGetAttributes(&about, data[1]));
  CHECK(about.device == 1 && word_at(data[1]) == 11);
  if (strcmp(fault, "unwaited")) cudaSetDevice(0), finish(), cudaSetDevice(1);
  if (strcmp(fault, "no-peer")) OK(cudaDeviceEnablePeerAccess(0, 0));
  advance<<<1, 1>>>(data[0]);
  finish();
  OK(cudaMemcpyPeer(data[1], 1, data[0], 0, 4));
  CHECK(word_at(data[1]) == 21);
  cudaEvent_t event;
  OK(cudaEventCreate(&event) || cudaEventRecord(event) || cudaSetDevice(0));
  CHECK(cudaEventRecord(event) == cudaErrorInvalidResourceHandle && cudaGetLastError());
  OK(cudaStreamWaitEvent(0, event));
  std::fputs("two devices\n", stdout);
}

int main(int count, char** arguments) {
  const char* fault = count > 1 ? arguments[1] : "";
  set_step(1);
  test_registered(!strcmp(fault, "race"));
  test_virtual(!strcmp(fault, "overrun"));
  test_two_devices(fault);
  std::puts("right");
}
