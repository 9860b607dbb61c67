// wgmma: four warps multiply 64 rows of A by B. As in matrix.h, the sums are exact and rounded once.
#pragma once
#include "async.h"
#include "matrix.h"

typedef struct {
  u64 descriptor;
  int scale, is_transposed;
} kb_factor;

// A matrix by its rows of k elements, which for B are columns. Each row has one shadow.
typedef struct {
  double elements[32][256];  // By k, then by row.
  u32 shadows[256];
} kb_rows;

// PTX ISA, "Matrix Descriptor Format" and "Strides". `along` counts the 16-byte chunks in the direction in
// which elements follow one another, and `across` the lines of those.
KB_HELPER u32 kb_chunk_offset(kb_factor factor, u32 along, u32 across) {
  u32 start = (factor.descriptor & 0x3fff) << 4, leading = (factor.descriptor >> 16 & 0x3fff) << 4;
  u32 stride = (factor.descriptor >> 32 & 0x3fff) << 4, mode = factor.descriptor >> 62;
  u32 span = mode ? 256 >> mode : 16, chunks = span / 16;
  int swaps = factor.is_transposed && !mode;
  return kb_swizzled(start + across % 8 * span + across / 8 * (swaps ? leading : stride) +
                         along % chunks * 16 + along / chunks * (swaps ? stride : leading),
                     span);
}

KB_HELPER void kb_rows_from_shared(kb_thread* t, u32 site, kb_factor factor, enum kb_element type, u32 rows,
                                   int is_a, kb_rows* out) {
  if (factor.descriptor >> 49 & 7)
    kb_unsupported(t, site, "a matrix descriptor's base offset is not supported");
  u32 size = kb_element_bits(type) / 8, run = 16 / size;
  for (u32 across = 0; across < (factor.is_transposed ? 2 * run : rows); across++)
    for (u32 along = 0; along < (factor.is_transposed ? rows / run : 2); along++) {
      u32 first_row = factor.is_transposed ? along * run : across;
      const u32* chunk =
          kb_product_reads(t, site, is_a ? first_row / 16 : 0, kb_chunk_offset(factor, along, across));
      for (u32 i = 0; i < run; i++) {
        u32 row = first_row + i * factor.is_transposed, k = factor.is_transposed ? across : along * run + i;
        out->elements[k][row] = factor.scale * kb_element(chunk, type, i);
        if (KB_MAY_HOLD_JUNK) out->shadows[row] = KB_EITHER(out->shadows[row], KB_SPOILED(KB_GIVEN(size, i)));
      }
    }
}

KB_HELPER void kb_rows_from_registers(kb_fragments_of* const* all, kb_product p, int scale, kb_rows* out) {
  u32 run = 32 / kb_element_bits(p.a), d_words = p.n * kb_element_bits(p.d) / 64;
  for (u32 thread = 0; thread < 128; thread++)
    for (u32 word = 0; word < 4; word++) {
      u32 row = thread / 32 * 16 + thread % 32 / 4 + word % 2 * 8, k = (word / 2 * 4 + thread % 4) * run;
      for (u32 i = 0; i < run; i++)
        out->elements[k + i][row] = scale * kb_element(all[thread]->a + word, p.a, i);
      if (KB_MAY_HOLD_JUNK)
        out->shadows[row] = KB_EITHER(out->shadows[row], KB_SPOILED(all[thread]->shadows[d_words + word]));
    }
}

// Four threads hold a row of the result: two columns each, of every eight.
KB_HELPER void kb_add_to_row(kb_fragments_of* const* all, kb_product p, int accumulates, u32 row,
                             const kb_rows* a, const kb_rows* b) {
  typedef double eight __attribute__((vector_size(64), aligned(8)));
  kb_fragments_of* const* holders = all + row / 16 * 32 + row % 8 * 4;
  for (u32 first = 0; first < p.n; first += 8) {
    eight sums = {0};
    u32 index = first / 2 + row / 8 % 2 * 2;
    for (u32 i = 0; accumulates && i < 8; i++) sums[i] = kb_element(holders[i / 2]->d, p.d, index + i % 2);
    for (u32 k = 0; k < p.k; k++) sums += a->elements[k][row] * *(const eight*)&b->elements[k][first];
    for (u32 i = 0; i < 8; i++) {
      kb_set_element(holders[i / 2]->d, p.d, index + i % 2, sums[i], p.saturate);
      if (!KB_MAY_HOLD_JUNK) continue;
      u32* shadow = holders[i / 2]->shadows + (index + i % 2) * kb_element_bits(p.d) / 32;
      u32 of_terms = KB_EITHER(a->shadows[row], b->shadows[first + i]);
      int is_first = p.d != KB_F16 || i % 2 == 0;
      *shadow = KB_EITHER(of_terms, accumulates || !is_first ? KB_SPOILED(*shadow) : 0);
    }
  }
}

KB_HELPER __attribute__((noinline)) void kb_wgmma(kb_thread* t, u32 site, kb_product p, int accumulates,
                                                  kb_factor a_factor, kb_factor b_factor, const u32* a_words,
                                                  u32* d) {
  static kb_rows a, b;
  kb_fragments_of own = {d, a_words, kb_lent_shadows};
  kb_fragments_of* const* all = kb_product_begins(t, site, &own);
  if (!all) return;
  memset(a.shadows, 0, sizeof a.shadows), memset(b.shadows, 0, sizeof b.shadows);
  kb_rows_from_shared(t, site, b_factor, p.b, p.n, 0, &b);
  if (a_words)
    kb_rows_from_registers(all, p, a_factor.scale, &a);
  else
    kb_rows_from_shared(t, site, a_factor, p.a, 64, 1, &a);
  for (u32 row = 0; row < 64; row++) kb_add_to_row(all, p, accumulates, row, &a, &b);
}
