// The one device: compute capability 8.0, with few multiprocessors so that grids sized by them stay small.
#include <cstring>
#include <map>

#include "api/call.h"
#include "executor/launch.h"

using kb::Call;

namespace {

// A program can ask for most of it in two ways. A feature that is not listed is one that the device lacks.
struct Description {
  cudaDeviceProp properties = {};
  std::map<cudaDeviceAttr, int> attributes;

  Description() {
    cudaDeviceProp& it = properties;
    auto set = [&](cudaDeviceAttr name, auto& property, int value) { property = attributes[name] = value; };
    strcpy(it.name, "kbisect CPU device");
    it.totalGlobalMem = kb::kDeviceMemory;
    set(cudaDevAttrMaxThreadsPerBlock, it.maxThreadsPerBlock, 1024);
    set(cudaDevAttrMaxBlockDimX, it.maxThreadsDim[0], 1024);
    set(cudaDevAttrMaxBlockDimY, it.maxThreadsDim[1], 1024);
    set(cudaDevAttrMaxBlockDimZ, it.maxThreadsDim[2], 64);
    set(cudaDevAttrMaxGridDimX, it.maxGridSize[0], 0x7fffffff);
    set(cudaDevAttrMaxGridDimY, it.maxGridSize[1], 65535);
    set(cudaDevAttrMaxGridDimZ, it.maxGridSize[2], 65535);
    set(cudaDevAttrMaxSharedMemoryPerBlock, it.sharedMemPerBlock, 48 << 10);
    set(cudaDevAttrMaxSharedMemoryPerBlockOptin, it.sharedMemPerBlockOptin, kb::kMaxSharedPerBlock);
    set(cudaDevAttrMaxSharedMemoryPerMultiprocessor, it.sharedMemPerMultiprocessor,
        kb::kSharedPerMultiprocessor);
    set(cudaDevAttrReservedSharedMemoryPerBlock, it.reservedSharedMemPerBlock, 1024);
    set(cudaDevAttrTotalConstantMemory, it.totalConstMem, 64 << 10);
    set(cudaDevAttrWarpSize, it.warpSize, 32);
    set(cudaDevAttrMaxPitch, it.memPitch, 0x7fffffff);
    set(cudaDevAttrMaxRegistersPerBlock, it.regsPerBlock, 65536);
    set(cudaDevAttrMaxRegistersPerMultiprocessor, it.regsPerMultiprocessor, 65536);
    set(cudaDevAttrGlobalMemoryBusWidth, it.memoryBusWidth, 512);
    set(cudaDevAttrL2CacheSize, it.l2CacheSize, 4 << 20);
    set(cudaDevAttrTextureAlignment, it.textureAlignment, 512);
    set(cudaDevAttrTexturePitchAlignment, it.texturePitchAlignment, 32);
    set(cudaDevAttrMultiProcessorCount, it.multiProcessorCount, kb::kMultiprocessors);
    set(cudaDevAttrMaxThreadsPerMultiProcessor, it.maxThreadsPerMultiProcessor,
        kb::kThreadsPerMultiprocessor);
    set(cudaDevAttrMaxBlocksPerMultiprocessor, it.maxBlocksPerMultiProcessor, kb::kBlocksPerMultiprocessor);
    set(cudaDevAttrComputeCapabilityMajor, it.major, 8);
    set(cudaDevAttrComputeCapabilityMinor, it.minor, 0);
    set(cudaDevAttrAsyncEngineCount, it.asyncEngineCount, 2);
    set(cudaDevAttrConcurrentKernels, it.concurrentKernels, 1);
    set(cudaDevAttrCanMapHostMemory, it.canMapHostMemory, 1);
    set(cudaDevAttrUnifiedAddressing, it.unifiedAddressing, 1);
    set(cudaDevAttrManagedMemory, it.managedMemory, 1);
    set(cudaDevAttrConcurrentManagedAccess, it.concurrentManagedAccess, 1);
    set(cudaDevAttrStreamPrioritiesSupported, it.streamPrioritiesSupported, 1);
    set(cudaDevAttrCooperativeLaunch, it.cooperativeLaunch, 1);
    set(cudaDevAttrMemoryPoolsSupported, it.memoryPoolsSupported, 1);
    attributes[cudaDevAttrClockRate] = 1000000;
    attributes[cudaDevAttrMemoryClockRate] = 1000000;
    attributes[cudaDevAttrGpuOverlap] = 1;
    attributes[cudaDevAttrHostRegisterSupported] = 1;
    attributes[cudaDevAttrSingleToDoublePrecisionPerfRatio] = 2;
#if CUDART_VERSION < 13000
    it.clockRate = attributes[cudaDevAttrClockRate];
    it.memoryClockRate = attributes[cudaDevAttrMemoryClockRate];
    it.deviceOverlap = attributes[cudaDevAttrGpuOverlap];
#endif
  }
};

struct Limits {
  std::map<cudaLimit, size_t> values{{cudaLimitStackSize, 1024}, {cudaLimitPrintfFifoSize, 1 << 20}};
  unsigned flags = 0;
};

size_t& value_of(cudaLimit limit) {
  return limit == cudaLimitMallocHeapSize ? kb::kernel_heap().size : kb::immortal<Limits>().values[limit];
}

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
  return call.answer(value, value_of(limit));
}

KB_EXPORT cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  Call call;
  return call.answer(&value_of(limit), value);
}

KB_EXPORT cudaError_t cudaGetDeviceProperties(cudaDeviceProp* out, int device) {
  Call call;
  return device ? call.fail(cudaErrorInvalidDevice)
                : call.answer(out, kb::immortal<Description>().properties);
}

KB_EXPORT cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int device) {
  Call call;
  if (device) return call.fail(cudaErrorInvalidDevice);
  return call.answer(value, kb::immortal<Description>().attributes[name]);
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
