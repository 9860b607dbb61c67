// Finds two accesses to the same byte, at least one a write, with no order between them.
#pragma once
#include "checks/order.h"

namespace kb::races {

// One remembered access to a four-byte word. Each word has up to kShadowPlanes of them.
// Not bit-fields: the compiler would write those a byte at a time, and stall on each load of the whole.
struct Record {
  u64 bits;
  static constexpr Record of(u64 site, u64 bytes, u64 kind, u64 thread, u64 epoch) {
    return {site | bytes << 16 | kind << 20 | thread << 23 | epoch << 33};
  }
  u32 site() const { return bits & 0xffff; }
  u32 bytes() const { return bits >> 16 & 15; }
  u32 kind() const { return bits >> 20 & 7; }
  u32 thread() const { return bits >> 23 & 1023; }
  u32 epoch() const { return bits >> 33; }
  bool writes() const { return kind() & 1; }
  bool is_plain() const { return kind() <= KB_WRITE; }
  bool is_volatile() const { return kind() == KB_VOLATILE_READ || kind() == KB_VOLATILE_WRITE; }
  bool is_block_atomic() const { return kind() >= KB_BLOCK_READ; }
};

inline Record* record_at(u64 address, u32 plane) {
  return reinterpret_cast<Record*>(kShadow + plane * kShadowPlaneSize + (address - KB_ARENA) / 4 * 8);
}

// The rule, for two unordered accesses. A volatile store may be a flag, which kbisect tells from what the
// other side does with the value.
inline bool conflict(Record a, Record b, bool same_block) {
  if (!a.writes() && !b.writes()) return false;
  if (a.is_plain() || b.is_plain()) return true;
  if (a.is_volatile() && b.is_volatile()) return true;
  if (a.writes() && b.writes() && (a.is_volatile() || b.is_volatile())) return true;
  return !same_block && (a.is_block_atomic() || b.is_block_atomic());
}

// `value` is what a store is about to write, and null for other accesses.
inline void access(Thread& t, u64 address, Access access, const void* value);
// Before a read through the async proxy.
void look_for_unfenced_writes(const Thread& t, u64 address, Access access);
// A write in this launch that may have replaced the value that a stuck thread waits for.
std::optional<messages::Access> rival_writer(const Thread& t, u64 address);
void transfer(const Work& work, const Span& span);

enum class Rival { none, flag, flag_after_fence, data };
// What a launch's accesses to a byte are to the host, which touches it without having waited.
Rival rival_of_host(u64 work, u64 address, bool host_writes);

}  // namespace kb::races
