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
    kb_bad_address(t, address, access);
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

// An mbarrier object. Its layout is opaque to programs.
typedef struct {
  u64 pending : 21, expected : 21, phase : 1;
} kb_mbarrier;

KB_HELPER u64 kb_mbarrier_arrive(kb_thread* t, u64 address, u32 site, u32 count, int drop) {
  kb_fence(t, KB_BLOCK);
  kb_mbarrier* barrier = kb_atomic(t, address, KB_ACCESS(site, 8, KB_BLOCK_WRITE));
  u64 token = (u64)barrier->phase << 63 | barrier->pending;
  if (drop) barrier->expected -= count;
  barrier->pending -= count;
  if (!barrier->pending) *barrier = (kb_mbarrier){barrier->expected, barrier->expected, !barrier->phase};
  t->changed = 1;
  return token;
}

KB_HELPER u32 kb_mbarrier_passed(kb_thread* t, u64 address, u32 site, u32 phase) {
  return ((kb_mbarrier*)kb_source(t, address, KB_ACCESS(site, 8, KB_BLOCK_READ)))->phase != phase;
}
