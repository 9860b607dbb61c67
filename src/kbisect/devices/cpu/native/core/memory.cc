#include "core/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <utility>

#include "checks/initialized.h"

namespace kb {
namespace {

constexpr u64 kJunkSize = 8 << 20, kGap = 16 * kPage, kRememberedFrees = 1 << 16;
constexpr u64 kSmallSpan = 16 * kPage, kMaxUnreturned = 256;

// Anywhere, if the address is zero.
void* map_at(u64 address, u64 size, int protection, int flags, int file = -1) {
  flags |= MAP_NORESERVE | (file < 0 ? MAP_ANONYMOUS : 0);
  void* at = mmap(reinterpret_cast<void*>(address), size, protection, flags, file, 0);
  if (at == MAP_FAILED || (address && address_of(at) != address))
    refuse(std::string("the CPU device could not reserve address space (is `ulimit -v` set?): ") +
           strerror(errno));
  madvise(at, size, MADV_DONTDUMP);
  return at;
}

void discard(u64 address, u64 size) {
  u64 first = round_up(address, kPage), end = (address + size) / kPage * kPage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
}

struct Heap {
  Heap() {
    map_at(KB_ARENA, KB_ARENA_SIZE, PROT_NONE, MAP_PRIVATE | MAP_FIXED_NOREPLACE);
    constexpr int kOpen = PROT_READ | PROT_WRITE, kFlags = MAP_PRIVATE | MAP_FIXED_NOREPLACE;
    map_at(KB_ARENA + KB_STORAGE, KB_ARENA_SIZE + kPage, kOpen, kFlags);
    map_at(kWrittenBits, KB_ARENA_SIZE / 8 + kPage, kOpen, kFlags);
    map_at(kShadow, round_up(kShadowPlanes * kShadowPlaneSize, kPage), kOpen, kFlags);
    junk_file = memfd_create("kbisect-junk", MFD_CLOEXEC);
    if (ftruncate(junk_file, kJunkSize)) refuse("the CPU device is out of memory");
    junk = static_cast<u64*>(mmap(nullptr, kJunkSize, kOpen, MAP_SHARED, junk_file, 0));
  }

  // Finite and non-zero whether it is read as bytes, halves, floats or doubles.
  const u8* junk_up_to(u64 size) {
    for (; junk_words * 8 < size && settings().fill_seed != kZeroFill; junk_words++)
      junk[junk_words] =
          (scramble(junk_words ^ scramble(settings().fill_seed)) & 0x03ff03ff03ff03ff) | 0x4001400140014001;
    return reinterpret_cast<u8*>(junk);
  }

  // Addresses are reused as late as possible, so that a use after free is seen as one.
  u64 find_room(u64 span, u64 start, u64 end, u64& cursor) {
    for (int lap = 0; lap < 2; lap++, cursor = start) {
      for (auto next = allocations.lower_bound(cursor); cursor + span + kGap <= end; ++next) {
        if (next == allocations.end() || next->first >= cursor + span + kGap) {
          allocations.erase(allocations.lower_bound(cursor), next);
          return std::exchange(cursor, cursor + span + kGap);
        }
        if (!next->second.freed || next->second.belongs_to_graph)
          cursor = next->first + round_up(next->second.size, kPage) + kGap;
      }
    }
    return 0;
  }

  std::map<u64, Allocation> allocations;
  std::deque<u64> recent_frees;
  std::map<u64, u64> unreturned;  // The spans of freed allocations that still have their pages, by address.
  u64 device_cursor = kHeapStart, mapped_cursor = kMappedStart, used[kMaxDevices] = {}, junk_words = 0;
  int junk_file;
  u64* junk;
};

Heap& heap() { return immortal<Heap>(); }

// The same pages at both addresses: the host's view can then be guarded while the device works.
void map_for_both(u64 address, u64 span) {
  map_at(address + KB_STORAGE, span, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED);
  if (mremap(storage(address), 0, span, MREMAP_MAYMOVE | MREMAP_FIXED, address) == MAP_FAILED)
    refuse("the CPU device could not map host memory");
}

void map_junk(u64 address, u64 span) {
  if (span < kJunkSize) return fill_with_junk(storage(address), span, address / kPage);
  heap().junk_up_to(kJunkSize);
  for (u64 done = 0; done < span; done += kJunkSize)
    map_at(address + KB_STORAGE + done, std::min(kJunkSize, span - done), PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_FIXED, heap().junk_file);
}

// Neighbours go together, which saves most of the system calls.
void return_unreturned() {
  auto spans = std::exchange(heap().unreturned, {});
  for (auto each = spans.begin(); each != spans.end();) {
    u64 start = each->first, end;
    do end = each->first + each->second;
    while (++each != spans.end() && each->first == end + kGap);
    return_pages(start, end - start);
  }
}

}  // namespace

// The gaps between allocations are so wide that no page of the checkers' records serves two.
void return_pages(u64 address, u64 span) {
  map_at(address + KB_STORAGE, span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED);
  if (!settings().checking) return;
  u64 offset = address - KB_ARENA;
  discard(kWrittenBits + offset / 8 - kPage + 1, span / 8 + 2 * kPage - 2);
  for (u64 plane = 0; plane < kShadowPlanes; plane++)
    discard(kShadow + plane * kShadowPlaneSize + 2 * offset - kPage, 2 * span + 2 * kPage);
}

void reserve_arena() { heap(); }

void* reserve(u64 size) { return map_at(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE); }

void make_junk(u64 size) { heap().junk_up_to(size + kPage); }

void fill_with_junk(u8* bytes, u64 size, u64 salt) {
  u64 start = salt % 509 * 8;
  for (u64 done = 0, part; done < size; done += part) {
    part = std::min(size - done, kJunkSize - start);
    memcpy(bytes + done, heap().junk_up_to(start + part) + start, part);
  }
}

u64 allocate(u64 size, Memory kind, u32 stack, int device) {
  Heap& all = heap();
  if (size > (kind == Memory::pinned ? kDeviceMemory : free_memory(device))) return 0;
  if (kind == Memory::heap && kernel_heap().used + size > kernel_heap().size) return 0;
  Allocation made{0, size, kind, stack, device};
  u64 span = round_up(std::max<u64>(size, 1), kPage);
  made.address = made.host_visible() ? all.find_room(span, kMappedStart, kMappedEnd, all.mapped_cursor)
                                     : all.find_room(span, kHeapStart, kVirtualStart, all.device_cursor);
  if (!made.address) return 0;
  if (auto last = all.unreturned.lower_bound(made.address + span + kGap);
      last != all.unreturned.begin() && (--last)->first + last->second + kGap > made.address)
    return_unreturned();
  if (made.host_visible())
    map_for_both(made.address, span);
  else
    map_junk(made.address, span);
  if (kind != Memory::pinned) all.used[device] += size;
  if (kind == Memory::heap) kernel_heap().used += size;
  all.allocations[made.address] = made;
  return made.address;
}

void release(u64 address) {
  Heap& all = heap();
  Allocation& gone = all.allocations.at(address);
  u64 span = round_up(std::max<u64>(gone.size, 1), kPage);
  gone.freed = true;
  if (gone.kind != Memory::pinned) all.used[gone.device] -= gone.size;
  if (gone.kind == Memory::heap) kernel_heap().used -= gone.size;
  if (gone.host_visible()) map_at(address, span, PROT_NONE, MAP_PRIVATE | MAP_FIXED);
  // After cudaFreeAsync a copy may yet come to the memory, and must find no records.
  if (span > kSmallSpan || gone.host_visible() || gone.lifetime || gone.belongs_to_graph) {
    return_pages(address, span);
  } else {
    memset(storage(address), 0, span);
    all.unreturned[address] = span;
    if (all.unreturned.size() == kMaxUnreturned) return_unreturned();
  }
  if (gone.belongs_to_graph) return;
  all.recent_frees.push_back(address);
  if (all.recent_frees.size() > kRememberedFrees) {
    auto oldest = all.allocations.find(all.recent_frees.front());
    if (oldest != all.allocations.end() && oldest->second.freed && !oldest->second.belongs_to_graph)
      all.allocations.erase(oldest);
    all.recent_frees.pop_front();
  }
}

void keep_after_reset(u64 address) { heap().allocations.at(address).survives_reset = true; }

void give_to_graph(u64 address) { heap().allocations.at(address).belongs_to_graph = true; }

void revive(u64 address) {
  Allocation& it = heap().allocations.at(address);
  if (!std::exchange(it.freed, false)) return;
  heap().used[it.device] += it.size;
  map_junk(address, round_up(it.size, kPage));
}

u64 memory_of_graphs(int device) {
  u64 total = 0;
  for (const auto& [address, it] : heap().allocations)
    if (it.belongs_to_graph && !it.freed && it.device == device) total += it.size;
  return total;
}

void set_mapped(u64 start, u64 end, const std::map<u64, u64>& sizes, u32 stack) {
  auto& all = heap().allocations;
  all.erase(all.lower_bound(start), all.lower_bound(end));
  for (auto [address, size] : sizes) all[address] = {address, size, Memory::mapped, stack, 0, false, true};
}

void release_for_reset(int device) {
  for (auto [address, allocation] : std::map(heap().allocations))
    if (!allocation.freed && !allocation.survives_reset && allocation.device == device) release(address);
}

u64 free_memory(int device) { return kDeviceMemory - heap().used[device]; }

void expect_writes(const void* start, const void* end) {
  constexpr int kPopulateForWriting = 23;  // Linux before 5.14 refuses it, which does no harm.
  u64 first = address_of(start) / kPage * kPage, size = address_of(end) - first;
  if (size > 4 * kPage) madvise(reinterpret_cast<void*>(first), size, kPopulateForWriting);
}

void forget_shadow() { discard(kShadow, kShadowPlanes * kShadowPlaneSize); }

const Allocation* allocation_near(u64 address) {
  auto& all = heap().allocations;
  auto after = all.upper_bound(address + kGap / 2);
  if (after == all.begin()) return nullptr;
  const Allocation& found = std::prev(after)->second;
  return address < found.address + round_up(found.size, kPage) + kGap / 2 ? &found : nullptr;
}

const Allocation* allocation_holding(u64 address, u64 length) {
  const Allocation* found = allocation_near(address);
  return found && !found->freed && found->holds(address, length) ? found : nullptr;
}

void initialized::forget(u64 address, u64 size) {
  // Large ranges give their pages back instead of touching them.
  u64 start = kWrittenBits + (address - KB_ARENA) / 8, end = start + size / 8;
  u64 head = std::min(round_up(start, kPage), end), tail = std::max(end / kPage * kPage, head);
  memset(reinterpret_cast<void*>(start), 0, head - start);
  discard(head, tail - head);
  memset(reinterpret_cast<void*>(tail), 0, end - tail);
}

}  // namespace kb
