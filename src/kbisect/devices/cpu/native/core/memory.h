// The device's address space and its allocations.
#pragma once
#include <cstddef>
#include <map>
#include <memory>

#include "core/channel.h"

namespace kb {

constexpr u64 kGiB = 1ull << 30, kPage = 4096;
constexpr u64 kSharedStart = KB_ARENA, kSharedEnd = KB_ARENA + 2 * kGiB;
constexpr u64 kParameters = kSharedEnd;
constexpr u64 kLocalStart = KB_ARENA + 4 * kGiB, kLocalEnd = kLocalStart + 64 * kGiB;
constexpr u64 kMappedStart = kLocalEnd + kGiB, kMappedEnd = KB_ARENA + 127 * kGiB;
constexpr u64 kHeapStart = KB_ARENA + 128 * kGiB, kHeapEnd = KB_ARENA + KB_ARENA_SIZE - kGiB;
constexpr u64 kDeviceMemory = 40 * kGiB;

// The checkers' records lie above the storage: a bit for each byte, and planes of two bytes for each byte.
constexpr u64 kWrittenBits = KB_ARENA + 2 * KB_STORAGE, kShadow = KB_ARENA + 3 * KB_STORAGE;
constexpr u64 kShadowPlanes = 4, kShadowPlaneSize = 2 * KB_ARENA_SIZE + 17 * 64;

// Pooled memory is from cudaMallocAsync, and that of the heap from malloc() in a kernel.
enum class Memory { device, managed, pinned, pooled, heap };

struct Lifetime;

struct Allocation {
  u64 address, size;
  Memory kind;
  u32 stack;
  bool freed = false, survives_reset = false;
  mutable std::shared_ptr<Lifetime> lifetime = nullptr;
  mutable std::string marker = {};  // These two are for checks/leftovers.h.
  mutable bool has_shown_leftover = false;
  bool host_visible() const { return kind == Memory::managed || kind == Memory::pinned; }
  bool holds(u64 at, u64 length) const { return at - address <= size && length <= size - (at - address); }
};

inline u64 address_of(const void* pointer) { return reinterpret_cast<u64>(pointer); }
inline bool in_arena(u64 address) { return address - KB_ARENA < KB_ARENA_SIZE; }
inline bool is_mapped(u64 address) { return address >= kMappedStart && address < kMappedEnd; }
inline u64 round_up(u64 size, u64 unit) { return (size + unit - 1) / unit * unit; }

// Where the bytes behind a device or host address are.
inline u8* storage(u64 address) {
  return reinterpret_cast<u8*>(in_arena(address) ? address + KB_STORAGE : address);
}
template <class T>
T* storage(T* pointer) {
  return reinterpret_cast<T*>(storage(address_of(pointer)));
}

// Sizes by address. Copies treat such memory as pageable, and kernels cannot reach it.
inline std::map<u64, u64>& registered_host_memory() { return immortal<std::map<u64, u64>>(); }
inline bool is_registered(u64 address) {
  auto after = registered_host_memory().upper_bound(address);
  return after != registered_host_memory().begin() &&
         address - std::prev(after)->first < std::prev(after)->second;
}

// What malloc() in a kernel draws on (CUDA C++ Programming Guide, "Heap Memory Allocation").
struct KernelHeap {
  u64 size = 8 << 20, used = 0;
};
inline KernelHeap& kernel_heap() { return immortal<KernelHeap>(); }

void reserve_arena();
void* reserve(u64 size);                         // Zeros, which take no memory until they are touched.
u64 allocate(u64 size, Memory kind, u32 stack);  // Zero when the device is full.
void release(u64 address);
void keep_after_reset(u64 address);
void release_for_reset();
u64 free_memory();
void fill_with_junk(u8* bytes, u64 size, u64 salt);
void make_junk(u64 size);  // After this, several threads may fill that much at once.
void forget_shadow();
// A fresh page that is read and then written costs two faults.
void expect_writes(const void* start, const void* end);

const Allocation* allocation_holding(u64 address, u64 length);  // Live ones only.
const Allocation* allocation_near(u64 address);                 // Freed ones too.

}  // namespace kb
