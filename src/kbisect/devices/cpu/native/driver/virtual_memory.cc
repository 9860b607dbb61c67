// Addresses and memory that a program joins itself. What is mapped and accessible without a gap is one
// allocation to the checkers.
#include <sys/mman.h>
#include <unistd.h>

#include "checks/initialized.h"
#include "driver/driver.h"

using namespace kb;

namespace {

constexpr u64 kGranularity = 2 << 20, kMostJunk = 64 << 20;

struct Physical {
  int file;
  u64 size;
  CUmemAllocationProp properties;
  bool was_mapped = false;
  ~Physical() { close(file); }
};

struct Mapping {
  u64 size;
  std::shared_ptr<Physical> memory;
  u32 devices = 0;  // Those that have access, as a mask.
};

struct VirtualMemory {
  std::map<u64, u64> reserved;
  std::map<u64, Mapping> mappings;
  std::map<u64, std::shared_ptr<Physical>> handles;
  u64 latest_handle = 0;
};

VirtualMemory& space() { return immortal<VirtualMemory>(); }

bool is_whole(u64 size) { return size && size % kGranularity == 0; }

// Those that cover the range exactly. None if there is a gap.
std::vector<u64> mappings_in(u64 start, u64 size) {
  std::vector<u64> found;
  u64 at = start;
  for (; at < start + size && space().mappings.count(at); at += space().mappings[at].size)
    found.push_back(at);
  return at == start + size ? found : std::vector<u64>();
}

void tell_checkers() {
  std::map<u64, u64> runs;
  for (const auto& [start, mapping] : space().mappings) {
    bool continues = !runs.empty() && runs.rbegin()->first + runs.rbegin()->second == start;
    if (mapping.devices) runs[continues ? runs.rbegin()->first : start] += mapping.size;
  }
  set_mapped(kVirtualStart, kHeapEnd, runs, host_stack());
}

}  // namespace

KB_EXPORT CUresult cuMemGetAllocationGranularity(size_t* out, const CUmemAllocationProp*,
                                                 CUmemAllocationGranularity_flags) {
  return give(out, kGranularity);
}

KB_EXPORT CUresult cuMemAddressReserve(CUdeviceptr* out, size_t size, size_t alignment, CUdeviceptr wanted,
                                       unsigned long long) {
  Call call;
  if (!is_whole(size)) return result(call.require(false));
  alignment = std::max<u64>(alignment, kGranularity);
  for (u64 at : {wanted >= kVirtualStart ? static_cast<u64>(wanted) : kVirtualStart, kVirtualStart}) {
    at = round_up(at, alignment);
    for (auto [start, taken] : space().reserved)
      if (at < start + taken && start < at + size) at = round_up(start + taken + kGranularity, alignment);
    if (at > kHeapEnd || size > kHeapEnd - at) continue;
    space().reserved[at] = size;
    return give(out, at);
  }
  return result(call.fail(cudaErrorMemoryAllocation));
}

KB_EXPORT CUresult cuMemAddressFree(CUdeviceptr address, size_t) {
  Call call;
  return result(call.require(space().reserved.erase(address)));
}

KB_EXPORT CUresult cuMemCreate(CUmemGenericAllocationHandle* out, size_t size,
                               const CUmemAllocationProp* properties, unsigned long long) {
  Call call;
  if (!is_whole(size) || !properties) return result(call.require(false));
  if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
    refuse("cuMemCreate on the host is not supported");
  std::shared_ptr<Physical> memory(
      new Physical{memfd_create("kbisect-memory", MFD_CLOEXEC), size, *properties});
  if (size > kDeviceMemory || ftruncate(memory->file, size))
    return result(call.fail(cudaErrorMemoryAllocation));
  space().handles[++space().latest_handle] = memory;
  return give(out, space().latest_handle);
}

KB_EXPORT CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  Call call;
  return result(call.require(space().handles.erase(handle)));
}

KB_EXPORT CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* out,
                                                          CUmemGenericAllocationHandle handle) {
  Call call;
  return space().handles.count(handle) ? give(out, space().handles[handle]->properties)
                                       : result(call.require(false));
}

KB_EXPORT CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                            CUmemGenericAllocationHandle handle, unsigned long long) {
  Call call;
  u64 reserved_up_to = address;
  for (auto [start, taken] : space().reserved)
    if (reserved_up_to - start < taken) reserved_up_to = start + taken;
  auto next = space().mappings.lower_bound(address + size);
  bool is_taken =
      next != space().mappings.begin() && std::prev(next)->first + std::prev(next)->second.size > address;
  if (!space().handles.count(handle) || !is_whole(size) || address % kGranularity || offset || is_taken ||
      reserved_up_to < address + size || size > space().handles[handle]->size)
    return result(call.require(false));
  Physical& memory = *(space().mappings[address] = {size, space().handles[handle]}).memory;
  reserve_arena();
  if (mmap(storage(address), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory.file, 0) ==
      MAP_FAILED)
    refuse("the CPU device could not map memory");
  // What has been written is known by address, and so not of memory that was elsewhere before.
  if (std::exchange(memory.was_mapped, true))
    initialized::mark(address, size);
  else
    fill_with_junk(storage(address), std::min<u64>(size, kMostJunk), handle);
  return result(call.done());
}

KB_EXPORT CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* accesses,
                                  size_t count) {
  Call call;
  std::vector<u64> starts = mappings_in(address, size);
  run_all(all_work());
  for (const CUmemAccessDesc* each = accesses; each < accesses + count; each++) {
    if (cudaError_t error = call.on_device(each->location.id)) return result(error);
    u32 device = 1u << each->location.id;
    for (u64 start : starts) {
      u32& devices = space().mappings[start].devices;
      devices = each->flags ? devices | device : devices & ~device;
    }
  }
  tell_checkers();
  return result(call.require(!starts.empty()));
}

KB_EXPORT CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  Call call;
  std::vector<u64> starts = mappings_in(address, size);
  if (starts.empty()) return result(call.require(false));
  run_all(all_work());
  for (u64 start : starts) space().mappings.erase(start);
  return_pages(address, size);
  tell_checkers();
  return result(call.done());
}
