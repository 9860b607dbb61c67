// The integer instructions of PTX that are more than one C expression.
#pragma once
#include "memory.h"

typedef __int128 s128;
typedef unsigned __int128 u128;

KB_INLINE s128 kb_clamp(s128 x, s128 low, s128 high) { return x < low ? low : x > high ? high : x; }
KB_INLINE u64 kb_ones(u32 count) { return count >= 64 ? -1ull : (1ull << count) - 1; }

KB_INLINE u64 kb_extract(u64 a, u32 start, u32 length, u32 bits, int is_signed) {
  start &= 0xff, length &= 0xff;
  if (!length) return 0;
  u32 inside = start >= bits ? 0 : length < bits - start ? length : bits - start;
  u32 top = start + length - 1 < bits ? start + length - 1 : bits - 1;
  u64 field = inside ? a >> start & kb_ones(inside) : 0;
  return is_signed && (a >> top & 1) ? field | ~kb_ones(inside) : field;
}

KB_INLINE u64 kb_insert(u64 field, u64 into, u32 start, u32 length) {
  start &= 0xff;
  if (start >= 64) return into;
  u64 mask = kb_ones(length & 0xff) << start;
  return (into & ~mask) | (field << start & mask);
}

KB_INLINE u64 kb_reverse(u64 a, u32 bits) {
  a = (a >> 1 & 0x5555555555555555) | (a & 0x5555555555555555) << 1;
  a = (a >> 2 & 0x3333333333333333) | (a & 0x3333333333333333) << 2;
  a = (a >> 4 & 0x0f0f0f0f0f0f0f0f) | (a & 0x0f0f0f0f0f0f0f0f) << 4;
  return __builtin_bswap64(a) >> (64 - bits);
}

KB_INLINE u32 kb_top_bit(u64 a, u32 bits, int as_shift) {
  if (!a) return -1u;
  u32 position = 63 - __builtin_clzll(a);
  return as_shift ? bits - 1 - position : position;
}

KB_HELPER u32 kb_nth_set_bit(u32 mask, u32 base, s32 offset) {
  if (!offset) return base < 32 && (mask >> base & 1) ? base : -1u;
  s32 step = offset > 0 ? 1 : -1;
  for (u32 position = base; position < 32; position += step)
    if ((mask >> position & 1) && !(offset -= step)) return position;
  return -1u;
}

KB_INLINE u32 kb_permute(u32 a, u32 b, u32 selectors) {
  u64 bytes = (u64)b << 32 | a;
  u32 result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    u8 byte = bytes >> 8 * (selectors & 7);
    result |= (u32)(selectors & 8 ? (byte & 0x80 ? 0xff : 0) : byte) << 8 * i;
  }
  return result;
}

KB_INLINE u32 kb_lookup3(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; row++)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

// A compiler subtracts from an unsigned index by adding a very large number.
KB_INLINE s64 kb_index(u32 bits, int is_signed) {
  return is_signed || bits >= 0xff000000 ? (s64)(s32)bits : bits;
}

KB_INLINE void kb_check_index(kb_thread* t, u32 site, s64 a, s64 b, s64 c, int is_signed) {
  s128 exact = (s128)a * b + c;
  if (exact >> (32 - is_signed) > 0 && exact >> 62 == 0) kb_wraps(t, site, a, b, c);
}
