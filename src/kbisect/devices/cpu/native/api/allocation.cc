// Allocating and freeing memory, and asking what a pointer is.
#include <cstring>

#include "../../../native/host_stack.h"
#include "api/graph.h"
#include "checks/lifetimes.h"

using namespace kb;

namespace {

cudaError_t hand_out(const Call& call, void** pointer, size_t size, Memory kind,
                     int device = current_device()) {
  if (!pointer || sticky_error()) return call.require(pointer);
  if (cudaError_t error = kind == Memory::pooled ? cudaSuccess : forbid_in_strict_capture())
    return call.fail(error);
  *pointer = size ? reinterpret_cast<void*>(allocate(size, kind, host_stack(), device)) : nullptr;
  return size && !*pointer ? call.fail(cudaErrorMemoryAllocation) : call.done();
}

// A device has one pool, which keeps nothing back.
cudaMemPool_t pool_of(int device) { return reinterpret_cast<cudaMemPool_t>(&peering_of(device)); }
int device_of(cudaMemPool_t pool) { return pool == pool_of(1); }

cudaError_t hand_out_in_order(const Call& call, void** pointer, size_t size, cudaMemPool_t pool,
                              cudaStream_t handle) {
  const Stream* own = call.stream(handle);
  if (!own) return call.fail(cudaErrorInvalidResourceHandle);
  if (cudaError_t error = hand_out(call, pointer, size, Memory::pooled, pool ? device_of(pool) : own->device);
      error || !size)
    return error;
  return call.on(handle, [&, address = address_of(*pointer)](Stream& stream) {
    bool repeats = static_cast<bool>(stream.capture);
    if (repeats) give_to_graph(address);
    Task task{"allocation", call.name(), [=](const Work&) { repeats ? revive(address) : void(); },
              host_stack(), stream.device};
    task.when_given = [=](const Stream& given) {
      revive(address), lifetimes::starts(*allocation_near(address), given);
    };
    submit(stream, std::move(task));
  });
}

const Allocation* freeable(void* pointer, bool pinned) {
  const Allocation* found = allocation_holding(address_of(pointer), 0);
  bool is_own = found && found->address == address_of(pointer) && !found->survives_reset &&
                found->kind != Memory::heap && (found->kind == Memory::pinned) == pinned;
  return is_own ? found : nullptr;
}

cudaError_t take_back(const Call& call, void* pointer, bool pinned) {
  if (!pointer || !freeable(pointer, pinned)) return call.require(!pointer);
  if (cudaError_t error = forbid_in_strict_capture()) return call.fail(error);
  run_all(all_work());
  const Allocation* found = freeable(pointer, pinned);  // What has run may have freed it.
  if (!found) return call.require(false);
  // The runtime's manual of cudaFree: it does not wait if the memory is from cudaMallocAsync.
  if (found->kind == Memory::pooled)
    lifetimes::host_frees(*found);
  else
    synchronize(found->host_visible() || peering_of(!found->device).allocations ? all_work()
                                                                                : work_on(found->device));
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
  return hand_out_in_order(Call(), pointer, size, nullptr, handle);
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
  const Allocation* found = allocation_near(address_of(pointer));
  const Stream* own = call.stream(handle);
  bool is_for_later = own && own->capture && found && found->belongs_to_graph;
  if (!is_for_later && (!freeable(pointer, false) || (own && own->capture))) return call.require(!pointer);
  return call.on(handle, [&](Stream& stream) {
    auto run = [pointer](const Work&) { freeable(pointer, false) ? release(address_of(pointer)) : void(); };
    Task task{"free", call.name(), run, host_stack(), stream.device};
    task.when_given = [found](const Stream& given) { lifetimes::ends(*found, given); };
    submit(stream, std::move(task));
  });
}

KB_EXPORT cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  Call call;
  return call.on_device(device) ?: call.answer(pool, pool_of(device));
}
KB_EXPORT cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return cudaDeviceGetMemPool(pool, device);
}
KB_EXPORT cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  if (properties->location.type != cudaMemLocationTypeDevice)
    refuse("a pool of the host's memory is not supported");
  return cudaDeviceGetMemPool(pool, properties->location.id);
}
KB_EXPORT cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t size, cudaMemPool_t pool,
                                              cudaStream_t stream) {
  return hand_out_in_order(Call("cudaMallocAsync"), pointer, size, pool, stream);
}
KB_EXPORT cudaError_t cudaMemPoolSetAccess(cudaMemPool_t, const cudaMemAccessDesc* accesses, size_t count) {
  Call call;
  for (const cudaMemAccessDesc* each = accesses; each < accesses + count; each++) {
    if (cudaError_t error = call.on_device(each->location.id)) return error;
    peering_of(each->location.id).pool = each->flags;
  }
  return call.done();
}
KB_HINT(cudaMemPoolDestroy, cudaMemPool_t)
KB_HINT(cudaDeviceSetMemPool, int, cudaMemPool_t)
KB_HINT(cudaMemPoolSetAttribute, cudaMemPool_t, cudaMemPoolAttr, void*)
KB_HINT(cudaMemPoolTrimTo, cudaMemPool_t, size_t)

KB_EXPORT cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  Call call;
  if (free) *free = free_memory(current_device());
  if (total) *total = kDeviceMemory;
  return call.done();
}

KB_EXPORT cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned) {
  Call call;
  u64 start = address_of(pointer), skew = start % 16;  // The twin is aligned as it is.
  if (!pointer || !size || in_arena(start)) return call.require(false);
  auto next = registered_host_memory().lower_bound(start);
  if (is_registered(start) || (next != registered_host_memory().end() && next->first < start + size))
    return call.fail(cudaErrorHostMemoryAlreadyRegistered);
  u64 twin = allocate(skew + size, Memory::pinned, host_stack());
  if (!twin) return call.fail(cudaErrorMemoryAllocation);
  keep_after_reset(twin);
  registered_host_memory()[start] = {size, twin + skew};
  return call.done();
}

KB_EXPORT cudaError_t cudaHostUnregister(void* pointer) {
  Call call;
  if (!registered_host_memory().count(address_of(pointer)))
    return call.fail(cudaErrorHostMemoryNotRegistered);
  synchronize(all_work());
  release(registered_host_memory().extract(address_of(pointer)).mapped().twin / 16 * 16);
  return call.done();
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
    about.device = found ? found->device : current_device();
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
KB_HINT(cudaCtxResetPersistingL2Cache)
KB_HINT(cudaStreamAttachMemAsync, cudaStream_t, void*, size_t, unsigned)
