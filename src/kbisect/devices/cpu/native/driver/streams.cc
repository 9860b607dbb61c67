// Streams and events.
#include "driver/driver.h"

using namespace kb;

KB_EXPORT CUresult cuStreamCreate(CUstream* out, unsigned flags) {
  return result(cudaStreamCreateWithFlags(out, flags));
}
KB_EXPORT CUresult cuStreamDestroy(CUstream stream) { return result(cudaStreamDestroy(stream)); }
KB_EXPORT CUresult cuStreamSynchronize(CUstream stream) { return result(cudaStreamSynchronize(stream)); }
KB_EXPORT CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return result(cudaStreamWaitEvent(stream, event, flags));
}
KB_EXPORT CUresult cuEventCreate(CUevent* out, unsigned flags) {
  return result(cudaEventCreateWithFlags(out, flags));
}
KB_EXPORT CUresult cuEventDestroy(CUevent event) { return result(cudaEventDestroy(event)); }
KB_EXPORT CUresult cuEventRecord(CUevent event, CUstream stream) {
  return result(cudaEventRecord(event, stream));
}
KB_EXPORT CUresult cuEventSynchronize(CUevent event) { return result(cudaEventSynchronize(event)); }
KB_EXPORT CUresult cuEventElapsedTime(float* milliseconds, CUevent first, CUevent last) {
  return result(cudaEventElapsedTime(milliseconds, first, last));
}
KB_EXPORT CUresult cuEventQuery(CUevent event) { return result(cudaEventQuery(event)); }
KB_EXPORT CUresult cuStreamQuery(CUstream stream) { return result(cudaStreamQuery(stream)); }
KB_EXPORT CUresult cuStreamCreateWithPriority(CUstream* out, unsigned flags, int priority) {
  return result(cudaStreamCreateWithPriority(out, flags, priority));
}
KB_EXPORT CUresult cuStreamGetDevice(CUstream handle, CUdevice* device) {
  Call call;
  return call.stream(handle) ? give(device, call.stream(handle)->device) : CUDA_ERROR_INVALID_HANDLE;
}
KB_EXPORT CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  CUdevice device;
  return cuStreamGetDevice(stream, &device) ?: give(context, context_of(device));
}
KB_EXPORT CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return result(cudaLaunchHostFunc(stream, function, data));
}
KB_EXPORT CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback function, void* data,
                                       unsigned flags) {
  return result(cudaStreamAddCallback(stream, reinterpret_cast<cudaStreamCallback_t>(function), data, flags));
}
