// Loads and stores of a translated kernel. With KB_OBSERVED each one goes through the executor.
#pragma once
#include <string.h>

#include "shadows.h"

#define KB_INLINE static inline __attribute__((always_inline, unused))
#define KB_HELPER static __attribute__((unused))

KB_INLINE void* kb_storage(u64 address) { return (void*)(address + KB_STORAGE); }

KB_INLINE void* kb_plain(kb_thread* t, u64 address, u32 access) {
  u64 misaligned = ((access >> 16) & 0xff) - 1;
  if (KB_UNLIKELY((address ^ KB_ARENA) & (~(KB_ARENA_SIZE - 1) | misaligned)))
    return kb_odd_address(t, address, access);
  return kb_storage(address);
}

KB_INLINE void* kb_source(kb_thread* t, u64 address, u32 access) {
  return KB_OBSERVED ? kb_read(t, address, access) : kb_plain(t, address, access);
}

KB_INLINE void* kb_target(kb_thread* t, u64 address, u32 access, const void* value) {
  return KB_OBSERVED ? kb_write(t, address, access, value) : kb_plain(t, address, access);
}

KB_INLINE void* kb_atomic(kb_thread* t, u64 address, u32 access) {
  return KB_OBSERVED ? kb_update(t, address, access) : kb_plain(t, address, access);
}

KB_INLINE void kb_put(kb_thread* t, void* to, const void* value, u32 size, int in_loop) {
  if (in_loop) t->changed |= memcmp(to, value, size) != 0;
  memcpy(to, value, size);
}

KB_INLINE u64 kb_mix(u64 state, u64 value) { return (state ^ value ^ state >> 29) * 0x9e3779b97f4a7c15ull; }
