// Allocating and freeing memory, and asking what a pointer is.
#include <cstring>

#include "../../../native/host_stack.h"
#include "api/call.h"
#include "checks/lifetimes.h"

using namespace kb;

namespace {

cudaError_t hand_out(const Call& call, void** pointer, size_t size, Memory kind) {
  if (!pointer || sticky_error()) return call.require(pointer);
  *pointer = size ? reinterpret_cast<void*>(allocate(size, kind, host_stack())) : nullptr;
  return size && !*pointer ? call.fail(cudaErrorMemoryAllocation) : call.done();
}

const Allocation* freeable(void* pointer, bool pinned) {
  const Allocation* found = allocation_holding(address_of(pointer), 0);
  bool is_own = found && found->address == address_of(pointer) && !found->survives_reset &&
                found->kind != Memory::heap && (found->kind == Memory::pinned) == pinned;
  return is_own ? found : nullptr;
}

cudaError_t take_back(const Call& call, void* pointer, bool pinned) {
  if (!pointer || !freeable(pointer, pinned)) return call.require(!pointer);
  run_all(all_work());
  const Allocation* found = freeable(pointer, pinned);  // What has run may have freed it.
  if (!found) return call.require(false);
  // The runtime's manual of cudaFree: it does not wait if the memory is from cudaMallocAsync.
  if (found->kind == Memory::pooled)
    lifetimes::host_frees(*found);
  else
    synchronize_device();
  release(address_of(pointer));
  return call.done();
}

// PyTorch frees each tensor only because the agent has turned its cache off. With it, nothing would wait, and
// a wait here would hide every missing wait between streams.
cudaError_t take_back_tensor(void* pointer) {
  Call call("cudaFree");
  auto& freed = immortal<std::deque<std::pair<void*, Clock>>>();
  freed.emplace_back(pointer, all_work());
  for (; !freed.empty() && has_run(freed.front().second); freed.pop_front())
    if (freeable(freed.front().first, false)) release(address_of(freed.front().first));
  return cudaSuccess;
}

}  // namespace

KB_EXPORT cudaError_t cudaMalloc(void** pointer, size_t size) {
  return hand_out(Call(), pointer, size, Memory::device);
}
KB_EXPORT cudaError_t cudaMallocAsync(void** pointer, size_t size, cudaStream_t handle) {
  Call call;
  if (cudaError_t error = hand_out(call, pointer, size, Memory::pooled); error || !size) return error;
  return call.on(handle, [&](Stream& stream) {
    submit(stream, "allocation", call.name(), [](const Work&) {});
    lifetimes::starts(*freeable(*pointer, false), stream);
  });
}
KB_EXPORT cudaError_t cudaMallocHost(void** pointer, size_t size) {
  return hand_out(Call(), pointer, size, Memory::pinned);
}
KB_EXPORT cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned) {
  return hand_out(Call(), pointer, size, Memory::pinned);
}
KB_EXPORT cudaError_t cudaMallocManaged(void** pointer, size_t size, unsigned) {
  return hand_out(Call(), pointer, size, Memory::managed);
}
KB_EXPORT cudaError_t cudaFree(void* pointer) {
  bool is_tensor = strstr(binary_holding(__builtin_return_address(0)).name, "/libc10_cuda.so");
  return is_tensor ? take_back_tensor(pointer) : take_back(Call(), pointer, false);
}
KB_EXPORT cudaError_t cudaFreeHost(void* pointer) { return take_back(Call(), pointer, true); }

KB_EXPORT cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  Call call;
  if (!pitch) return call.require(false);
  *pitch = round_up(width, 512);
  return hand_out(call, pointer, *pitch * height, Memory::device);
}

KB_EXPORT cudaError_t cudaMalloc3D(cudaPitchedPtr* out, cudaExtent extent) {
  *out = {nullptr, 0, extent.width, extent.height};
  return cudaMallocPitch(&out->ptr, &out->pitch, extent.width, extent.height * extent.depth);
}

KB_EXPORT cudaError_t cudaFreeAsync(void* pointer, cudaStream_t handle) {
  Call call;
  const Allocation* found = freeable(pointer, false);
  if (!found) return call.require(!pointer);
  return call.on(handle, [&](Stream& stream) {
    submit(stream, "free", call.name(), [pointer](const Work&) {
      if (freeable(pointer, false)) release(address_of(pointer));
    });
    lifetimes::ends(*found, stream);
  });
}

// There is one pool, which keeps nothing back.
KB_EXPORT cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int) {
  return Call().answer(pool, reinterpret_cast<cudaMemPool_t>(&legacy_stream()));
}
KB_EXPORT cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return cudaDeviceGetMemPool(pool, device);
}
KB_EXPORT cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t size, cudaMemPool_t,
                                              cudaStream_t stream) {
  return cudaMallocAsync(pointer, size, stream);
}
KB_HINT(cudaMemPoolSetAttribute, cudaMemPool_t, cudaMemPoolAttr, void*)
KB_HINT(cudaMemPoolTrimTo, cudaMemPool_t, size_t)

KB_EXPORT cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  Call call;
  if (free) *free = free_memory();
  if (total) *total = kDeviceMemory;
  return call.done();
}

KB_EXPORT cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned) {
  Call call;
  bool is_new = registered_host_memory().emplace(address_of(pointer), size).second;
  return is_new ? call.done() : call.fail(cudaErrorHostMemoryAlreadyRegistered);
}

KB_EXPORT cudaError_t cudaHostUnregister(void* pointer) {
  Call call;
  return registered_host_memory().erase(address_of(pointer)) ? call.done()
                                                             : call.fail(cudaErrorHostMemoryNotRegistered);
}

KB_EXPORT cudaError_t cudaHostGetDevicePointer(void** out, void* pointer, unsigned) {
  Call call;
  return is_mapped(address_of(pointer)) || is_registered(address_of(pointer)) ? call.answer(out, pointer)
                                                                              : call.require(false);
}

KB_EXPORT cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* out, const void* pointer) {
  Call call;
  cudaPointerAttributes about = {};
  const Allocation* found = allocation_holding(address_of(pointer), 1);
  if (found || is_registered(address_of(pointer))) {
    about.type = !found || found->kind == Memory::pinned ? cudaMemoryTypeHost
                 : found->kind == Memory::managed        ? cudaMemoryTypeManaged
                                                         : cudaMemoryTypeDevice;
    about.devicePointer = const_cast<void*>(pointer);
  } else {
    about.device = cudaInvalidDeviceId;
  }
  if (about.type != cudaMemoryTypeDevice) about.hostPointer = const_cast<void*>(pointer);
  return call.answer(out, about);
}

#if CUDART_VERSION < 13000
KB_HINT(cudaMemPrefetchAsync, const void*, size_t, int, cudaStream_t)
KB_HINT(cudaMemAdvise, const void*, size_t, cudaMemoryAdvise, int)
#else
KB_HINT(cudaMemPrefetchAsync, const void*, size_t, cudaMemLocation, unsigned, cudaStream_t)
KB_HINT(cudaMemAdvise, const void*, size_t, cudaMemoryAdvise, cudaMemLocation)
#endif
KB_HINT(cudaStreamAttachMemAsync, cudaStream_t, void*, size_t, unsigned)
