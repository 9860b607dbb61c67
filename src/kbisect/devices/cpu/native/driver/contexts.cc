// The devices. Each has one context, and one of those is always current.
#include <cstdio>

#include "driver/driver.h"

using namespace kb;

namespace {

thread_local int pushed_devices[64];
thread_local u32 pushed_count;

CUresult give_context(CUcontext* out, CUdevice device) {
  return result(Call().on_device(device)) ?: give(out, context_of(device));
}

template <class Action>
CUresult with_device(int device, Action action) {
  if (cudaError_t error = Call().on_device(device)) return result(error);
  int before = std::exchange(current_device(), device);
  cudaError_t error = action();
  current_device() = before;
  return result(error);
}

}  // namespace

KB_EXPORT CUresult cuInit(unsigned) { return result(Call().done()); }
KB_EXPORT CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
KB_EXPORT CUresult cuDeviceGetCount(int* count) { return give(count, device_count()); }
KB_EXPORT CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return result(Call().on_device(ordinal)) ?: give(device, ordinal);
}
KB_EXPORT CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, kDeviceMemory); }
KB_EXPORT CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute name, CUdevice device) {
  return result(cudaDeviceGetAttribute(value, static_cast<cudaDeviceAttr>(name), device));
}

KB_EXPORT CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  cudaDeviceProp about = {};
  cudaError_t error = cudaGetDeviceProperties(&about, device);
  snprintf(name, length, "%s", about.name);
  return result(error);
}

KB_EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return give_context(context, device);
}
KB_EXPORT CUresult cuDevicePrimaryCtxRelease(CUdevice) { return result(Call().done()); }
KB_EXPORT CUresult cuCtxCreate_v2(CUcontext* context, unsigned, CUdevice device) {
  return give_context(context, device) ?: cuCtxPushCurrent(*context);
}
#if CUDA_VERSION >= 13000
KB_EXPORT CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned flags, CUdevice device) {
  return cuCtxCreate_v2(context, flags, device);
}
#endif
KB_EXPORT CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) {
  return give(major, architecture() / 10) ?: give(minor, architecture() % 10);
}
KB_EXPORT CUresult cuCtxDestroy(CUcontext context) {
  return with_device(device_of(context), cudaDeviceReset);
}
KB_EXPORT CUresult cuCtxSetCurrent(CUcontext context) { return result(cudaSetDevice(device_of(context))); }
KB_EXPORT CUresult cuCtxPushCurrent(CUcontext context) {
  pushed_devices[pushed_count++ % 64] = current_device();
  return cuCtxSetCurrent(context);
}
KB_EXPORT CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context) *context = context_of(current_device());
  return result(cudaSetDevice(pushed_count ? pushed_devices[--pushed_count % 64] : current_device()));
}
KB_EXPORT CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return result(cudaDeviceCanAccessPeer(can, device, peer));
}
KB_EXPORT CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return result(cudaDeviceEnablePeerAccess(device_of(peer), flags));
}
KB_EXPORT CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  return result(cudaDeviceDisablePeerAccess(device_of(peer)));
}
KB_EXPORT CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, context_of(current_device())); }
KB_EXPORT CUresult cuCtxGetDevice(CUdevice* device) { return give(device, current_device()); }
KB_EXPORT CUresult cuCtxSynchronize() { return result(cudaDeviceSynchronize()); }
KB_EXPORT CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
  return give(device, device_of(context));
}
KB_EXPORT CUresult cuCtxSynchronize_v2(CUcontext context) {
  return with_device(device_of(context), cudaDeviceSynchronize);
}
KB_EXPORT CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return result(cudaDeviceGetStreamPriorityRange(least, greatest));
}
KB_EXPORT CUresult cuDevicePrimaryCtxReset(CUdevice device) { return with_device(device, cudaDeviceReset); }
KB_EXPORT CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  cudaDeviceProp about = {};
  return result(cudaGetDeviceProperties(&about, device)) ?: give(uuid, about.uuid);
}
KB_EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* is_active) {
  *is_active = 1;
  return result(cudaGetDeviceFlags(flags));
}
KB_EXPORT CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
  return result(cudaDeviceGetLimit(value, static_cast<cudaLimit>(limit)));
}
KB_EXPORT CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  return result(cudaDeviceSetLimit(static_cast<cudaLimit>(limit), value));
}
#if CUDA_VERSION >= 12090
KB_DRIVER_HINT(cuLogsRegisterCallback, CUlogsCallback, void*, CUlogsCallbackHandle*)
KB_DRIVER_HINT(cuLogsUnregisterCallback, CUlogsCallbackHandle)
#endif
KB_DRIVER_HINT(cuProfilerStart)
KB_DRIVER_HINT(cuProfilerStop)

KB_EXPORT CUresult cuGetErrorString(CUresult error, const char** text) {
  CUresult known = cuGetErrorName(error, text);
  if (known == CUDA_SUCCESS) *text = cudaGetErrorString(static_cast<cudaError_t>(error));
  return known;
}
