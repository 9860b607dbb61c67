// The one device, and its one context, which is always current.
#include <cstdio>

#include "driver/driver.h"

using namespace kb;

KB_EXPORT CUresult cuInit(unsigned) { return result(Call().done()); }
KB_EXPORT CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
KB_EXPORT CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
KB_EXPORT CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return ordinal ? CUDA_ERROR_INVALID_DEVICE : give(device, 0);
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

KB_EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return give(context, the_context());
}
KB_EXPORT CUresult cuDevicePrimaryCtxRelease(CUdevice) { return result(Call().done()); }
#if CUDA_VERSION < 13000
KB_EXPORT CUresult cuCtxCreate(CUcontext* context, unsigned, CUdevice) {
  return give(context, the_context());
}
#else
KB_EXPORT CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice) {
  return give(context, the_context());
}
#endif
KB_EXPORT CUresult cuCtxDestroy(CUcontext) { return result(cudaDeviceReset()); }
KB_DRIVER_HINT(cuCtxSetCurrent, CUcontext)
KB_DRIVER_HINT(cuCtxPushCurrent, CUcontext)
KB_EXPORT CUresult cuCtxPopCurrent(CUcontext* context) {
  return context ? give(context, the_context()) : CUDA_SUCCESS;
}
KB_EXPORT CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, the_context()); }
KB_EXPORT CUresult cuCtxGetDevice(CUdevice* device) { return give(device, 0); }
KB_EXPORT CUresult cuCtxSynchronize() { return result(cudaDeviceSynchronize()); }
KB_EXPORT CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext) { return give(device, 0); }
KB_EXPORT CUresult cuCtxSynchronize_v2(CUcontext) { return cuCtxSynchronize(); }
KB_EXPORT CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return result(cudaDeviceGetStreamPriorityRange(least, greatest));
}
KB_EXPORT CUresult cuDevicePrimaryCtxReset(CUdevice) { return result(cudaDeviceReset()); }
KB_EXPORT CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice) { return give(uuid, CUuuid{"kbisect"}); }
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
