// The one device: compute capability 8.0, with few multiprocessors so that grids sized by them stay small.
#include <cstring>
#include <map>

#include "api/call.h"
#include "executor/launch.h"

using kb::Call;

namespace {

const std::map<cudaDeviceAttr, int>& attributes() {
  static const auto* table = new std::map<cudaDeviceAttr, int>{
      {cudaDevAttrMaxThreadsPerBlock, 1024},
      {cudaDevAttrMaxBlockDimX, 1024},
      {cudaDevAttrMaxBlockDimY, 1024},
      {cudaDevAttrMaxBlockDimZ, 64},
      {cudaDevAttrMaxGridDimX, 0x7fffffff},
      {cudaDevAttrMaxGridDimY, 65535},
      {cudaDevAttrMaxGridDimZ, 65535},
      {cudaDevAttrMaxSharedMemoryPerBlock, 48 << 10},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, kb::kMaxSharedPerBlock},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, kb::kSharedPerMultiprocessor},
      {cudaDevAttrReservedSharedMemoryPerBlock, 1024},
      {cudaDevAttrTotalConstantMemory, 64 << 10},
      {cudaDevAttrWarpSize, 32},
      {cudaDevAttrMaxPitch, 0x7fffffff},
      {cudaDevAttrMaxRegistersPerBlock, 65536},
      {cudaDevAttrMaxRegistersPerMultiprocessor, 65536},
      {cudaDevAttrClockRate, 1000000},
      {cudaDevAttrMemoryClockRate, 1000000},
      {cudaDevAttrGlobalMemoryBusWidth, 512},
      {cudaDevAttrL2CacheSize, 4 << 20},
      {cudaDevAttrTextureAlignment, 512},
      {cudaDevAttrTexturePitchAlignment, 32},
      {cudaDevAttrMultiProcessorCount, kb::kMultiprocessors},
      {cudaDevAttrMaxThreadsPerMultiProcessor, kb::kThreadsPerMultiprocessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, kb::kBlocksPerMultiprocessor},
      {cudaDevAttrComputeCapabilityMajor, 8},
      {cudaDevAttrComputeCapabilityMinor, 0},
      {cudaDevAttrGpuOverlap, 1},
      {cudaDevAttrAsyncEngineCount, 2},
      {cudaDevAttrConcurrentKernels, 1},
      {cudaDevAttrCanMapHostMemory, 1},
      {cudaDevAttrUnifiedAddressing, 1},
      {cudaDevAttrManagedMemory, 1},
      {cudaDevAttrConcurrentManagedAccess, 1},
      {cudaDevAttrStreamPrioritiesSupported, 1},
      {cudaDevAttrCooperativeLaunch, 1},
      {cudaDevAttrMemoryPoolsSupported, 1},
      {cudaDevAttrHostRegisterSupported, 1},
      {cudaDevAttrSingleToDoublePrecisionPerfRatio, 2}};
  return *table;
}

// A feature that is not listed is one that the device lacks.
int attribute(cudaDeviceAttr name) { return attributes().count(name) ? attributes().at(name) : 0; }

cudaDeviceProp properties() {
  cudaDeviceProp device = {};
  strcpy(device.name, "kbisect CPU device");
  device.totalGlobalMem = kb::kDeviceMemory;
  for (int axis = 0; axis < 3; axis++) {
    device.maxThreadsDim[axis] = attribute(static_cast<cudaDeviceAttr>(cudaDevAttrMaxBlockDimX + axis));
    device.maxGridSize[axis] = attribute(static_cast<cudaDeviceAttr>(cudaDevAttrMaxGridDimX + axis));
  }
#define KB_COPY(field, name) device.field = attribute(cudaDevAttr##name)
  KB_COPY(maxThreadsPerBlock, MaxThreadsPerBlock);
  KB_COPY(sharedMemPerBlock, MaxSharedMemoryPerBlock);
  KB_COPY(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin);
  KB_COPY(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor);
  KB_COPY(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock);
  KB_COPY(totalConstMem, TotalConstantMemory);
  KB_COPY(warpSize, WarpSize);
  KB_COPY(memPitch, MaxPitch);
  KB_COPY(regsPerBlock, MaxRegistersPerBlock);
  KB_COPY(regsPerMultiprocessor, MaxRegistersPerMultiprocessor);
  KB_COPY(memoryBusWidth, GlobalMemoryBusWidth);
  KB_COPY(l2CacheSize, L2CacheSize);
  KB_COPY(textureAlignment, TextureAlignment);
  KB_COPY(texturePitchAlignment, TexturePitchAlignment);
  KB_COPY(multiProcessorCount, MultiProcessorCount);
  KB_COPY(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
  KB_COPY(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
  KB_COPY(major, ComputeCapabilityMajor);
  KB_COPY(minor, ComputeCapabilityMinor);
  KB_COPY(asyncEngineCount, AsyncEngineCount);
  KB_COPY(concurrentKernels, ConcurrentKernels);
  KB_COPY(canMapHostMemory, CanMapHostMemory);
  KB_COPY(unifiedAddressing, UnifiedAddressing);
  KB_COPY(managedMemory, ManagedMemory);
  KB_COPY(concurrentManagedAccess, ConcurrentManagedAccess);
  KB_COPY(streamPrioritiesSupported, StreamPrioritiesSupported);
  KB_COPY(cooperativeLaunch, CooperativeLaunch);
  KB_COPY(memoryPoolsSupported, MemoryPoolsSupported);
#if CUDART_VERSION < 13000
  KB_COPY(clockRate, ClockRate);
  KB_COPY(memoryClockRate, MemoryClockRate);
  KB_COPY(deviceOverlap, GpuOverlap);
#endif
#undef KB_COPY
  return device;
}

struct Limits {
  std::map<cudaLimit, size_t> values{
      {cudaLimitStackSize, 1024}, {cudaLimitPrintfFifoSize, 1 << 20}, {cudaLimitMallocHeapSize, 8 << 20}};
  unsigned flags = 0;
};

}  // namespace

KB_EXPORT cudaError_t cudaGetDeviceCount(int* count) { return Call().answer(count, 1); }
KB_EXPORT cudaError_t cudaGetDevice(int* device) { return Call().answer(device, 0); }
KB_EXPORT cudaError_t cudaChooseDevice(int* device, const cudaDeviceProp*) {
  return Call().answer(device, 0);
}
KB_EXPORT cudaError_t cudaSetDevice(int device) {
  return device ? Call().fail(cudaErrorInvalidDevice) : Call().done();
}
KB_EXPORT cudaError_t cudaInitDevice(int device, unsigned, unsigned) { return cudaSetDevice(device); }
KB_EXPORT cudaError_t cudaDriverGetVersion(int* version) { return Call().answer(version, CUDART_VERSION); }
KB_EXPORT cudaError_t cudaRuntimeGetVersion(int* version) { return Call().answer(version, CUDART_VERSION); }
KB_EXPORT cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return Call().answer(can, 0); }
KB_EXPORT cudaError_t cudaGetDeviceFlags(unsigned* flags) {
  return Call().answer(flags, kb::immortal<Limits>().flags);
}
KB_EXPORT cudaError_t cudaSetDeviceFlags(unsigned flags) {
  return Call().answer(&kb::immortal<Limits>().flags, flags);
}
KB_EXPORT cudaError_t cudaDeviceGetCacheConfig(cudaFuncCache* config) {
  return Call().answer(config, cudaFuncCachePreferNone);
}
KB_HINT(cudaDeviceSetCacheConfig, cudaFuncCache)
KB_HINT(cudaDeviceSetSharedMemConfig, cudaSharedMemConfig)
KB_HINT(cudaProfilerStart)
KB_HINT(cudaProfilerStop)

KB_EXPORT cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) {
  Call call;
  return call.answer(value, kb::immortal<Limits>().values[limit]);
}

KB_EXPORT cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  Call call;
  return call.answer(&kb::immortal<Limits>().values[limit], value);
}

KB_EXPORT cudaError_t cudaGetDeviceProperties(cudaDeviceProp* out, int device) {
  return device ? Call().fail(cudaErrorInvalidDevice) : Call().answer(out, properties());
}

KB_EXPORT cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int device) {
  return device ? Call().fail(cudaErrorInvalidDevice) : Call().answer(value, attribute(name));
}

KB_EXPORT cudaError_t cudaDeviceSynchronize() {
  Call call;
  kb::synchronize_device();
  return call.done();
}

#if CUDART_VERSION < 13000
KB_EXPORT cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }
KB_EXPORT cudaError_t cudaThreadExit() { return cudaDeviceReset(); }
#endif

KB_EXPORT cudaError_t cudaDeviceReset() {
  Call call;
  kb::synchronize_device();
  kb::release_for_reset();
  kb::reset_variables();
  kb::sticky_error() = 0;
  return kb::last_error() = cudaSuccess;
}
