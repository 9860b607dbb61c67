// The driver API, on the runtime's stand-ins: the two share their error numbers and their handles.
#include <cuda.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <sstream>

#include "api/copies.h"
#include "api/kernels.h"

using namespace kb;

namespace {

CUresult result(cudaError_t error) { return static_cast<CUresult>(error); }
void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }
Module& module_of(CUmodule handle) { return *reinterpret_cast<Module*>(handle); }
CUcontext the_context() { return reinterpret_cast<CUcontext>(&legacy_stream()); }
thread_local CUcontext current_context;

template <class T, class Value>
CUresult give(T* out, const Value& value) {
  return result(Call().answer(out, value));
}

CUresult copy(void* to, const void* from, size_t size, cudaMemcpyKind kind, CUstream stream, Waits waits,
              const char* name = __builtin_FUNCTION()) {
  return result(copy_bytes(Call(name), to, from, size, kind, stream, waits));
}

CUresult start(CUfunction function, dim3 grid, dim3 block, unsigned shared, CUstream stream, void** arguments,
               bool cooperative) {
  cudaError_t error = start_kernel(Call("cuLaunchKernel"), reinterpret_cast<Kernel*>(function), grid, block,
                                   arguments, shared, stream, cooperative);
  return error == cudaErrorInvalidConfiguration ? CUDA_ERROR_INVALID_VALUE : result(error);
}

}  // namespace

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
  return give(context, current_context = the_context());
}
#else
KB_EXPORT CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice) {
  return give(context, current_context = the_context());
}
#endif
KB_EXPORT CUresult cuCtxDestroy(CUcontext) { return result(cudaDeviceReset()); }
KB_EXPORT CUresult cuCtxSetCurrent(CUcontext context) { return give(&current_context, context); }
KB_EXPORT CUresult cuCtxPushCurrent(CUcontext context) { return give(&current_context, context); }
KB_EXPORT CUresult cuCtxPopCurrent(CUcontext* context) {
  return give(context ? context : &current_context, the_context());
}
KB_EXPORT CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, the_context()); }
KB_EXPORT CUresult cuCtxGetDevice(CUdevice* device) { return give(device, 0); }
KB_EXPORT CUresult cuCtxSynchronize() { return result(cudaDeviceSynchronize()); }

KB_EXPORT CUresult cuMemGetInfo(size_t* free, size_t* total) { return result(cudaMemGetInfo(free, total)); }
KB_EXPORT CUresult cuMemAlloc(CUdeviceptr* out, size_t size) {
  return size ? result(cudaMalloc(reinterpret_cast<void**>(out), size)) : CUDA_ERROR_INVALID_VALUE;
}
KB_EXPORT CUresult cuMemAllocManaged(CUdeviceptr* out, size_t size, unsigned flags) {
  return result(cudaMallocManaged(reinterpret_cast<void**>(out), size, flags));
}
KB_EXPORT CUresult cuMemAllocHost(void** out, size_t size) { return result(cudaMallocHost(out, size)); }
KB_EXPORT CUresult cuMemHostAlloc(void** out, size_t size, unsigned) {
  return result(cudaMallocHost(out, size));
}
KB_EXPORT CUresult cuMemFree(CUdeviceptr address) { return result(cudaFree(pointer(address))); }
KB_EXPORT CUresult cuMemFreeHost(void* host) { return result(cudaFreeHost(host)); }
KB_EXPORT CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return copy(pointer(to), from, size, cudaMemcpyHostToDevice, nullptr, Waits::yes);
}
KB_EXPORT CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return copy(to, pointer(from), size, cudaMemcpyDeviceToHost, nullptr, Waits::yes);
}
KB_EXPORT CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(pointer(to), pointer(from), size, cudaMemcpyDeviceToDevice, nullptr, Waits::yes);
}
KB_EXPORT CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return copy(pointer(to), from, size, cudaMemcpyHostToDevice, stream, Waits::no);
}
KB_EXPORT CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(to, pointer(from), size, cudaMemcpyDeviceToHost, stream, Waits::no);
}
KB_EXPORT CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(pointer(to), pointer(from), size, cudaMemcpyDeviceToDevice, stream, Waits::no);
}
KB_EXPORT CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return result(cudaMemset(pointer(to), value, count));
}
KB_EXPORT CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return result(fill_rows(Call(), pointer(to), 0, value, 4 * count, 1, nullptr, Waits::yes));
}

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

KB_EXPORT CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  bool is_fatbin = !strncmp(static_cast<const char*>(image), "\x50\xed\x55\xba", 4);
  std::string bytes(is_fatbin ? fatbin_bytes(image) : static_cast<const char*>(image));
  return give(out, reinterpret_cast<CUmodule>(new Module(bytes)));
}

KB_EXPORT CUresult cuModuleLoadDataEx(CUmodule* out, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(out, image);
}
KB_EXPORT CUresult cuModuleLoadFatBinary(CUmodule* out, const void* image) {
  return cuModuleLoadData(out, image);
}
KB_EXPORT CUresult cuModuleUnload(CUmodule) { return result(Call().done()); }

KB_EXPORT CUresult cuModuleLoad(CUmodule* out, const char* path) {
  std::ifstream file(path, std::ios::binary);
  std::ostringstream bytes;
  return bytes << file.rdbuf() ? cuModuleLoadData(out, bytes.str().c_str()) : CUDA_ERROR_FILE_NOT_FOUND;
}

KB_EXPORT CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* name) {
  Call call;
  Kernel* kernel = module_of(module).kernel(name);
  return kernel ? give(out, reinterpret_cast<CUfunction>(kernel)) : CUDA_ERROR_NOT_FOUND;
}

KB_EXPORT CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule module, const char* name) {
  Call call;
  const Variable* variable = module_of(module).variable(name);
  if (!variable) return CUDA_ERROR_NOT_FOUND;
  if (address) *address = variable->address;
  if (size) *size = variable->size;
  return result(call.done());
}

KB_EXPORT CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                  unsigned by, unsigned bz, unsigned shared, CUstream stream,
                                  void** arguments, void** extra) {
  std::vector<void*> unpacked;
  for (; !arguments && extra && *extra != CU_LAUNCH_PARAM_END; extra += 2)
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
      for (Extent parameter : reinterpret_cast<Kernel*>(function)->parameters)
        unpacked.push_back(static_cast<char*>(extra[1]) + parameter.offset);
  return start(function, {gx, gy, gz}, {bx, by, bz}, shared, stream, arguments ? arguments : unpacked.data(),
               false);
}

KB_EXPORT CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz,
                                             unsigned bx, unsigned by, unsigned bz, unsigned shared,
                                             CUstream stream, void** arguments) {
  return start(function, {gx, gy, gz}, {bx, by, bz}, shared, stream, arguments, true);
}

// Only a CUDA runtime or library that could not be redirected asks for these.
KB_EXPORT CUresult cuGetExportTable(const void**, const CUuuid*) {
  refuse(
      "the program reaches the driver's undocumented interface (cuGetExportTable). If it is stripped, link "
      "it with -cudart shared");
}

KB_EXPORT CUresult cuGetProcAddress(const char*, void**, int, cuuint64_t, CUdriverProcAddressQueryResult*) {
  refuse(
      "the program looks up driver calls itself (cuGetProcAddress). If it is stripped, link it with -cudart "
      "shared");
}
