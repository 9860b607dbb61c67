// Allocations, copies and fills.
#include <cstring>

#include "api/copies.h"
#include "driver/driver.h"

using namespace kb;

namespace {

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUresult copy(void* to, const void* from, size_t size, cudaMemcpyKind kind, CUstream stream, Waits waits,
              const char* name = __builtin_FUNCTION()) {
  return result(copy_bytes(Call(name), to, from, size, kind, stream, waits));
}

}  // namespace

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
KB_EXPORT CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return copy(pointer(to), pointer(from), size, cudaMemcpyDefault, nullptr, Waits::yes);
}
KB_EXPORT CUresult cuMemAllocPitch(CUdeviceptr* out, size_t* pitch, size_t width, size_t height, unsigned) {
  return result(cudaMallocPitch(reinterpret_cast<void**>(out), pitch, width, height));
}
KB_EXPORT CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return result(fill_rows(Call(), pointer(to), 0, value, 4 * count, 1, stream, Waits::no));
}
KB_EXPORT CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return result(cudaMemset(pointer(to), value, count));
}
KB_EXPORT CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return result(fill_rows(Call(), pointer(to), 0, value, 4 * count, 1, nullptr, Waits::yes));
}
KB_EXPORT CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return result(cudaMemsetAsync(pointer(to), value, count, stream));
}
KB_EXPORT CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return copy(pointer(to), pointer(from), size, cudaMemcpyDefault, stream, Waits::no);
}
KB_EXPORT CUresult cuMemHostRegister(void* host, size_t size, unsigned flags) {
  return result(cudaHostRegister(host, size, flags));
}
KB_EXPORT CUresult cuMemHostUnregister(void* host) { return result(cudaHostUnregister(host)); }
KB_EXPORT CUresult cuMemHostGetDevicePointer(CUdeviceptr* out, void* host, unsigned flags) {
  return result(cudaHostGetDevicePointer(reinterpret_cast<void**>(out), host, flags));
}

KB_EXPORT CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  Call call;
  const Allocation* found = allocation_holding(address, 1);
  if (!found) return CUDA_ERROR_NOT_FOUND;
  if (base) *base = found->address;
  if (size) *size = found->size;
  return result(call.done());
}

KB_EXPORT CUresult cuPointerGetAttribute(void* out, CUpointer_attribute name, CUdeviceptr address) {
  cudaPointerAttributes about = {};
  cudaPointerGetAttributes(&about, pointer(address));
  if (about.type == cudaMemoryTypeUnregistered) return CUDA_ERROR_INVALID_VALUE;
  switch (name) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return give(static_cast<CUcontext*>(out), context_of(about.device));
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return give(static_cast<CUdeviceptr*>(out), address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return about.hostPointer ? give(static_cast<void**>(out), about.hostPointer) : CUDA_ERROR_INVALID_VALUE;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return give(static_cast<int*>(out), about.type == cudaMemoryTypeManaged);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return give(static_cast<int*>(out), about.device);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return give(static_cast<unsigned*>(out), about.hostPointer && about.type != cudaMemoryTypeManaged
                                                   ? CU_MEMORYTYPE_HOST
                                                   : CU_MEMORYTYPE_DEVICE);
    default:
      refuse("the pointer attribute " + std::to_string(name) + " is not supported");
  }
}

// Unlike the call for one attribute, this takes any address.
KB_EXPORT CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* names, void** outs,
                                          CUdeviceptr address) {
  for (unsigned i = 0; i < count; i++) {
    if (cuPointerGetAttribute(outs[i], names[i], address) != CUDA_ERROR_INVALID_VALUE) continue;
    bool is_wide = names[i] == CU_POINTER_ATTRIBUTE_CONTEXT ||
                   names[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER ||
                   names[i] == CU_POINTER_ATTRIBUTE_HOST_POINTER;
    memset(outs[i], 0, is_wide ? 8 : 4);
  }
  return CUDA_SUCCESS;
}

KB_EXPORT CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) {
  return result(cudaDeviceGetMemPool(pool, device));
}
KB_EXPORT CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  return cuDeviceGetMemPool(pool, device);
}
KB_DRIVER_HINT(cuMemPoolSetAttribute, CUmemoryPool, CUmemPool_attribute, void*)
KB_EXPORT CUresult cuMemPoolGetAttribute(CUmemoryPool, CUmemPool_attribute name, void* out) {
  if (name != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) refuse("a memory pool's statistics are not supported");
  return give(static_cast<cuuint64_t*>(out), 0);
}
KB_EXPORT CUresult cuMemAllocAsync(CUdeviceptr* out, size_t size, CUstream stream) {
  return result(cudaMallocAsync(reinterpret_cast<void**>(out), size, stream));
}
KB_EXPORT CUresult cuMemAllocFromPoolAsync(CUdeviceptr* out, size_t size, CUmemoryPool, CUstream stream) {
  return cuMemAllocAsync(out, size, stream);
}
KB_EXPORT CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return result(cudaFreeAsync(pointer(address), stream));
}
