// One bit a byte of device memory: has anything written it?
#pragma once
#include <cstring>

#include "core/memory.h"

namespace kb::initialized {

inline u8* bits_of(u64 address) { return reinterpret_cast<u8*>(kWrittenBits + (address - KB_ARENA) / 8); }

// From `address` on, for as far as one aligned access can reach.
inline u32 bits_from(u64 address) {
  u32 bits;
  memcpy(&bits, bits_of(address), 4);
  return bits >> address % 8;
}
inline bool any(u64 address, u32 size) { return bits_from(address) << (32 - size); }
inline bool all(u64 address, u32 size) { return !(~bits_from(address) << (32 - size)); }

inline void unmark(u64 byte) { *bits_of(byte) &= ~(1u << byte % 8); }

inline void mark_access(u64 address, u32 size) {
  if (size >= 8)
    memset(bits_of(address), 0xff, size / 8);
  else
    *bits_of(address) |= ((1u << size) - 1) << address % 8;
}

inline void mark(u64 address, u64 size) {
  if (!settings().checking) return;
  for (; size && address % 8; size--) mark_access(address++, 1);
  memset(bits_of(address), 0xff, size / 8);
  for (u64 done = size / 8 * 8; done < size; done++) mark_access(address + done, 1);
}

// After a copy within the device has marked its target: what was never written stays so.
inline void inherit(u64 to, u64 from, u64 size) {
  if (!settings().checking || is_mapped(from)) return;
  for (u64 done = 0; done < size; done++) {
    if ((from + done) % 64 == 0 && *reinterpret_cast<u64*>(bits_of(from + done)) == -1ull)
      done += 63;
    else if ((from + done) % 8 == 0 && *bits_of(from + done) == 0xff)
      done += 7;
    else if (!any(from + done, 1))
      unmark(to + done);
  }
}

void forget(u64 address, u64 size);  // Both are multiples of eight.

}  // namespace kb::initialized
