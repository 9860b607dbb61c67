// Warp collectives: every lane offers some words, and computes its own result from what all offered.
#pragma once
#include "floats.h"
#include "integers.h"

#define KB_EACH_LANE(lane, mask) \
  for (u32 left = (mask), lane; left && (lane = __builtin_ctz(left), 1); left &= left - 1)

enum kb_shuffle_mode { KB_SHUFFLE_UP, KB_SHUFFLE_DOWN, KB_SHUFFLE_BFLY, KB_SHUFFLE_IDX };

// Negative if it is out of range.
KB_INLINE s32 kb_shuffle_source(enum kb_shuffle_mode mode, s32 lane, u32 b, u32 c) {
  s32 offset = b & 31, segment = c >> 8 & 31, first = lane & segment, last = first | (c & 31 & ~segment);
  s32 source = mode == KB_SHUFFLE_UP     ? lane - offset
               : mode == KB_SHUFFLE_DOWN ? lane + offset
               : mode == KB_SHUFFLE_BFLY ? lane ^ offset
                                         : first | (offset & ~segment);
  return (mode == KB_SHUFFLE_UP ? source < last : source > last) ? -1 : source;
}

// Returns the value, with bit 32 set if the source lane was in range.
KB_HELPER u64 kb_shuffle(kb_thread* t, u32 site, u32 operation, enum kb_shuffle_mode mode, u32 value, u32 b,
                         u32 c, u32 mask) {
  s32 source = kb_shuffle_source(mode, t->index & 31, b, c);
  const kb_exchange* all = kb_collective(t, site, operation, mask, &value, 1);
  if (KB_MAY_HOLD_JUNK) kb_give_offered(t, 0, source < 0 ? t->index & 31 : source, 0, 4);
  if (source < 0) return value;
  return 1ull << 32 | (all->lanes >> source & 1 ? all->words[source][0] : kb_absent_lane(t, site, source));
}

// Returns the lanes that offered `wanted`, with the lanes that took part in the upper half.
KB_HELPER u64 kb_match(kb_thread* t, u32 site, u32 operation, u64 value, u64 wanted, u32 mask) {
  const kb_exchange* all = kb_collective(t, site, operation, mask, (u32[]){value, value >> 32}, 2);
  u32 same = 0;
  KB_EACH_LANE(lane, all->lanes) same |= (u32)(!memcmp(all->words[lane], &wanted, 8)) << lane;
  return (u64)all->lanes << 32 | same;
}

// A lane's two halves of an 8 by 8 matrix.
KB_INLINE u32 kb_matrix_word(const u32 (*rows)[KB_EXCHANGE_WORDS], u32 lane, int transposed) {
  u32 pair = lane % 4 * 2, word = lane / 8, shift = lane / 4 % 2 * 16;
  return transposed ? (rows[pair][word] >> shift & 0xffff) | rows[pair + 1][word] >> shift << 16
                    : rows[lane / 4][lane % 4];
}

KB_HELPER void kb_load_matrices(kb_thread* t, u32 site, u64 address, u32 count, int transposed, u32* out) {
  u32 lane = t->index & 31, row[4] = {0};
  kb_collective(t, site, KB_MATRIX, -1u, row, 0);
  if (lane < 8 * count) memcpy(row, kb_source(t, address, KB_ACCESS(site, 16, KB_READ)), 16);
  if (KB_MAY_HOLD_JUNK) kb_offer_given(t, 0, 16);
  const kb_exchange* all = kb_collective(t, site, KB_MATRIX, -1u, row, 4);
  for (u32 i = 0; i < count; i++) out[i] = kb_matrix_word(all->words + 8 * i, lane, transposed);
  for (u32 half = 0; KB_MAY_HOLD_JUNK && half < 2 * count; half++) {
    u32 across = lane % 4 * 2 + half % 2, down = lane / 4;
    kb_give_offered(t, 2 * half, half / 2 * 8 + (transposed ? across : down),
                    2 * (transposed ? down : across), 2);
  }
}

// The lane that holds a half of an 8 by 8 matrix.
KB_INLINE u32 kb_matrix_holder(u32 row, u32 column) { return row * 4 + column / 2; }

KB_HELPER void kb_store_matrices(kb_thread* t, u32 site, u64 address, u32 count, int transposed,
                                 const u32* words) {
  const kb_exchange* all = kb_collective(t, site, KB_MATRIX, -1u, words, count);
  u32 lane = t->index & 31, shadows[8];
  u16 halves[8];
  for (u32 i = 0; lane < 8 * count && i < 8; i++) {
    u32 row = transposed ? i : lane % 8, column = transposed ? lane % 8 : i;
    halves[i] = all->words[kb_matrix_holder(row, column)][lane / 8] >> column % 2 * 16;
    shadows[i] =
        KB_MAY_HOLD_JUNK ? kb_offered(t, kb_matrix_holder(row, column), lane / 8 * 4 + column % 2 * 2, 2) : 0;
  }
  if (lane < 8 * count) {
    kb_put(t, kb_target(t, address, KB_ACCESS(site, 16, KB_WRITE), halves), halves, 16, 1);
    for (u32 i = 0; KB_MAY_HOLD_JUNK && i < 8; i++) kb_store_junk(t, site, address + 2 * i, 2, 1, shadows[i]);
  }
  kb_collective(t, site, KB_MATRIX, -1u, words, 0);
}

KB_HELPER u32 kb_transpose_matrix(kb_thread* t, u32 site, u32 operation, u32 word) {
  const kb_exchange* all = kb_collective(t, site, operation, -1u, &word, 1);
  u32 lane = t->index & 31, result = 0, byte = lane / 4 % 2 * 2;
  for (u32 half = 0; half < 2; half++) {
    u32 holder = kb_matrix_holder(lane % 4 * 2 + half, lane / 4);
    result |= (all->words[holder][0] >> 8 * byte & 0xffff) << 16 * half;
    if (KB_MAY_HOLD_JUNK) kb_give_offered(t, 2 * half, holder, byte, 2);
  }
  return result;
}
