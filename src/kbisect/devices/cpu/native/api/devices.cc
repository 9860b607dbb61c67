// The devices, which have few multiprocessors so that grids sized by them stay small.
#include <cstring>
#include <map>

#include "api/graph.h"

using kb::Call;

namespace {

// Only the driver has names for these attributes. Compression changes nothing but speed.
constexpr int kVirtualMemory = 102, kCompression = 107, kTensorMaps = 127;

// A program can ask for most of it in two ways. A feature that is not listed is one that the device lacks.
struct Description {
  cudaDeviceProp properties = {};
  std::map<int, int> attributes;

  explicit Description(int device) {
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
    set(cudaDevAttrMaxSharedMemoryPerBlockOptin, it.sharedMemPerBlockOptin, kb::max_shared_per_block());
    set(cudaDevAttrMaxSharedMemoryPerMultiprocessor, it.sharedMemPerMultiprocessor,
        kb::shared_per_multiprocessor());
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
    set(cudaDevAttrComputeCapabilityMajor, it.major, kb::architecture() / 10);
    set(cudaDevAttrComputeCapabilityMinor, it.minor, kb::architecture() % 10);
    set(cudaDevAttrAsyncEngineCount, it.asyncEngineCount, 2);
    set(cudaDevAttrConcurrentKernels, it.concurrentKernels, 1);
    set(cudaDevAttrCanMapHostMemory, it.canMapHostMemory, 1);
    set(cudaDevAttrUnifiedAddressing, it.unifiedAddressing, 1);
    set(cudaDevAttrManagedMemory, it.managedMemory, 1);
    set(cudaDevAttrConcurrentManagedAccess, it.concurrentManagedAccess, 1);
    set(cudaDevAttrStreamPrioritiesSupported, it.streamPrioritiesSupported, 1);
    set(cudaDevAttrCooperativeLaunch, it.cooperativeLaunch, 1);
    set(cudaDevAttrMemoryPoolsSupported, it.memoryPoolsSupported, 1);
    set(cudaDevAttrClusterLaunch, it.clusterLaunch, kb::architecture() >= 90);
    set(cudaDevAttrPciBusId, it.pciBusID, device);
    memcpy(it.uuid.bytes, device ? "kbisect 1" : "kbisect 0", 9);
    set(cudaDevAttrComputePreemptionSupported, it.computePreemptionSupported, 1);
    set(cudaDevAttrHostRegisterSupported, it.hostRegisterSupported, 1);
    set(cudaDevAttrCanUseHostPointerForRegisteredMem, it.canUseHostPointerForRegisteredMem, 1);
    set(cudaDevAttrMaxPersistingL2CacheSize, it.persistingL2CacheMaxSize, 1 << 20);
    set(cudaDevAttrMaxAccessPolicyWindowSize, it.accessPolicyMaxWindowSize, 128 << 20);
    set(cudaDevAttrSurfaceAlignment, it.surfaceAlignment, 512);
    describe_textures();
    attributes[kVirtualMemory] = attributes[kCompression] = 1;
    attributes[kTensorMaps] = kb::architecture() >= 90;
    attributes[cudaDevAttrMaxTexture1DLinearWidth] = 1 << 28;
    attributes[cudaDevAttrClockRate] = 1000000;
    attributes[cudaDevAttrMemoryClockRate] = 1000000;
    attributes[cudaDevAttrGpuOverlap] = 1;
    attributes[cudaDevAttrSingleToDoublePrecisionPerfRatio] = 2;
#if CUDART_VERSION < 13000
    it.clockRate = attributes[cudaDevAttrClockRate];
    it.memoryClockRate = attributes[cudaDevAttrMemoryClockRate];
    it.deviceOverlap = attributes[cudaDevAttrGpuOverlap];
    it.maxTexture1DLinear = attributes[cudaDevAttrMaxTexture1DLinearWidth];
#endif
  }

  // The attributes of one limit's sides have numbers that follow one another.
  void describe_textures() {
    cudaDeviceProp& it = properties;
    auto set = [&](int name, int* property, std::initializer_list<int> sides) {
      for (int side : sides) *property++ = attributes[name++] = side;
    };
    set(cudaDevAttrMaxTexture1DWidth, &it.maxTexture1D, {131072});
    set(cudaDevAttrMaxTexture2DWidth, it.maxTexture2D, {131072, 65536});
    set(cudaDevAttrMaxTexture3DWidth, it.maxTexture3D, {16384, 16384, 16384});
    set(cudaDevAttrMaxTexture2DLinearWidth, it.maxTexture2DLinear, {131072, 65000, 2097120});
    set(cudaDevAttrMaxTexture1DLayeredWidth, it.maxTexture1DLayered, {32768, 2048});
    set(cudaDevAttrMaxTexture2DLayeredWidth, it.maxTexture2DLayered, {32768, 32768, 2048});
    set(cudaDevAttrMaxTextureCubemapWidth, &it.maxTextureCubemap, {32768});
    set(cudaDevAttrMaxSurface1DWidth, &it.maxSurface1D, {32768});
    set(cudaDevAttrMaxSurface2DWidth, it.maxSurface2D, {131072, 65536});
    set(cudaDevAttrMaxSurface3DWidth, it.maxSurface3D, {16384, 16384, 16384});
  }
};

// A library that is loaded later may be built for a newer architecture.
Description& description_of(int device) {
  auto& all = kb::immortal<std::map<std::pair<int, u32>, Description>>();
  return all.try_emplace({device, kb::architecture()}, device).first->second;
}

cudaError_t set_peering(const Call& call, int peer, bool is_enabled) {
  if (cudaError_t error = call.on_device(peer == kb::current_device() ? -1 : peer)) return error;
  kb::run_all(kb::all_work());
  if (std::exchange(kb::peering_of(kb::current_device()).allocations, is_enabled) != is_enabled)
    return call.done();
  return call.fail(is_enabled ? cudaErrorPeerAccessAlreadyEnabled : cudaErrorPeerAccessNotEnabled);
}

struct Limits {
  std::map<cudaLimit, size_t> values{{cudaLimitStackSize, 1024}, {cudaLimitPrintfFifoSize, 1 << 20}};
  unsigned flags = 0;
};

size_t& value_of(cudaLimit limit) {
  return limit == cudaLimitMallocHeapSize ? kb::kernel_heap().size : kb::immortal<Limits>().values[limit];
}

}  // namespace

KB_EXPORT cudaError_t cudaGetDeviceCount(int* count) { return Call().answer(count, kb::device_count()); }
KB_EXPORT cudaError_t cudaGetDevice(int* device) { return Call().answer(device, kb::current_device()); }
KB_EXPORT cudaError_t cudaChooseDevice(int* device, const cudaDeviceProp*) {
  return Call().answer(device, 0);
}
KB_EXPORT cudaError_t cudaSetDevice(int device) {
  Call call;
  return call.on_device(device) ?: call.answer(&kb::current_device(), device);
}
KB_EXPORT cudaError_t cudaInitDevice(int device, unsigned, unsigned) { return Call().on_device(device); }
KB_EXPORT cudaError_t cudaDriverGetVersion(int* version) { return Call().answer(version, CUDART_VERSION); }
KB_EXPORT cudaError_t cudaRuntimeGetVersion(int* version) { return Call().answer(version, CUDART_VERSION); }
KB_EXPORT cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  Call call;
  return call.on_device(device) ?: call.on_device(peer) ?: call.answer(can, device != peer);
}
KB_EXPORT cudaError_t cudaDeviceGetP2PAttribute(int* value, cudaDeviceP2PAttr name, int device, int peer) {
  Call call;
  bool has_it = name == cudaDevP2PAttrAccessSupported || name == cudaDevP2PAttrNativeAtomicSupported;
  return call.on_device(device) ?: call.on_device(device == peer ? -1 : peer) ?: call.answer(value, has_it);
}
KB_EXPORT cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return set_peering(Call(), peer, true);
}
KB_EXPORT cudaError_t cudaDeviceDisablePeerAccess(int peer) { return set_peering(Call(), peer, false); }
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
  return call.on_device(device) ?: call.answer(out, description_of(device).properties);
}

KB_EXPORT cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int device) {
  Call call;
  return call.on_device(device) ?: call.answer(value, description_of(device).attributes[name]);
}

KB_EXPORT cudaError_t cudaDeviceSynchronize() {
  Call call;
  if (cudaError_t error = kb::forbid_in_any_capture()) return call.fail(error);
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
  kb::run_all(kb::all_work());
  kb::release_for_reset(kb::current_device());
  kb::reset_variables(kb::current_device());
  kb::peering_of(kb::current_device()) = {};
  kb::sticky_error() = 0;
  return kb::last_error() = cudaSuccess;
}
