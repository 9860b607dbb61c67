// The device's address space and its allocations.
#pragma once
#include <cstddef>
#include <map>
#include <memory>

#include "core/devices.h"

namespace kb {

constexpr u64 kGiB = 1ull << 30, kPage = 4096;
constexpr u64 kSharedStart = KB_ARENA, kSharedEnd = KB_ARENA + KB_SHARED_SPACE;
constexpr u64 kParameters = kSharedEnd;
constexpr u64 kLocalStart = KB_ARENA + 4 * kGiB, kLocalEnd = kLocalStart + 64 * kGiB;
constexpr u64 kMappedStart = kLocalEnd + kGiB, kMappedEnd = KB_ARENA + 127 * kGiB;
constexpr u64 kHeapStart = KB_ARENA + 128 * kGiB, kHeapEnd = KB_ARENA + KB_ARENA_SIZE - kGiB;
constexpr u64 kVirtualStart = KB_ARENA + 212 * kGiB;  // From here on, the program maps memory itself.
constexpr u64 kDeviceMemory = 40 * kGiB;

// The checkers' records lie above the storage: a bit for each byte, and planes of two bytes for each byte.
constexpr u64 kWrittenBits = KB_ARENA + 2 * KB_STORAGE, kShadow = KB_ARENA + 3 * KB_STORAGE;
constexpr u64 kShadowPlanes = 4, kShadowPlaneSize = 2 * KB_ARENA_SIZE + 17 * 64;

// Pooled memory is from cudaMallocAsync, that of the heap from malloc() in a kernel, and mapped memory from
// cuMemMap.
enum class Memory { device, managed, pinned, pooled, heap, mapped };

struct Lifetime;

struct Allocation {
  u64 address, size;
  Memory kind;
  u32 stack;
  int device;
  bool freed = false, survives_reset = false;
  bool belongs_to_graph = false;  // It comes back at the same address with each launch.
  mutable std::shared_ptr<Lifetime> lifetime = nullptr;
  mutable std::string marker = {};          // These two are for checks/leftovers.h.
  mutable bool has_shown_leftover[2] = {};  // To an operator, and to the host.
  bool host_visible() const { return kind == Memory::managed || kind == Memory::pinned; }
  bool holds(u64 at, u64 length) const { return at - address <= size && length <= size - (at - address); }
};

inline u64 address_of(const void* pointer) { return reinterpret_cast<u64>(pointer); }
inline bool in_arena(u64 address) { return address - KB_ARENA < KB_ARENA_SIZE; }
inline bool is_mapped(u64 address) { return address >= kMappedStart && address < kMappedEnd; }
constexpr u64 round_up(u64 size, u64 unit) { return (size + unit - 1) / unit * unit; }

// Where the bytes behind a device or host address are.
inline u8* storage(u64 address) {
  return reinterpret_cast<u8*>(in_arena(address) ? address + KB_STORAGE : address);
}
template <class T>
T* storage(T* pointer) {
  return reinterpret_cast<T*>(storage(address_of(pointer)));
}

// The host's own memory, after cudaHostRegister. The checkers keep their records of it at a twin.
struct Registered {
  u64 size, twin;
};
inline std::map<u64, Registered>& registered_host_memory() { return immortal<std::map<u64, Registered>>(); }
// Any other address stays as it is.
inline u64 twin_of_registered(u64 address, u64 length = 1) {
  if (in_arena(address)) return address;
  auto after = registered_host_memory().upper_bound(address);
  if (after == registered_host_memory().begin()) return address;
  auto [start, range] = *std::prev(after);
  return address - start + length <= range.size ? range.twin + (address - start) : address;
}
inline bool is_registered(u64 address) { return twin_of_registered(address) != address; }

// What malloc() in a kernel draws on (CUDA C++ Programming Guide, "Heap Memory Allocation").
struct KernelHeap {
  u64 size = 8 << 20, used = 0;
};
inline KernelHeap& kernel_heap() { return immortal<KernelHeap>(); }

void reserve_arena();
void* reserve(u64 size);  // Zeros, which take no memory until they are touched.
u64 allocate(u64 size, Memory kind, u32 stack, int device = current_device());  // Zero when it is full.
void release(u64 address);
void keep_after_reset(u64 address);
void give_to_graph(u64 address);
void revive(u64 address);  // Of a graph's, if it has been freed.
u64 memory_of_graphs(int device);
void release_for_reset(int device);
u64 free_memory(int device);
// Replaces the allocations of mapped memory in a range, by their sizes and addresses.
void set_mapped(u64 start, u64 end, const std::map<u64, u64>& sizes, u32 stack);
void return_pages(u64 address, u64 span);
void fill_with_junk(u8* bytes, u64 size, u64 salt);
void make_junk(u64 size);  // After this, several threads may fill that much at once.
void forget_shadow();
// A fresh page that is read and then written costs two faults.
void expect_writes(const void* start, const void* end);

const Allocation* allocation_holding(u64 address, u64 length);  // Live ones only.
const Allocation* allocation_near(u64 address);                 // Freed ones too.

inline bool can_reach(int device, const Allocation& it) {
  return it.device == device || it.host_visible() || it.survives_reset || it.kind == Memory::heap ||
         (it.kind == Memory::pooled ? peering_of(device).pool : peering_of(device).allocations);
}

}  // namespace kb
