// Tensor-core instructions. Products are summed exactly and rounded once; a GPU's order is unspecified.
#pragma once
#include "warp.h"

enum kb_element { KB_F16, KB_BF16, KB_TF32, KB_F32, KB_F64, KB_S4, KB_U4, KB_S8, KB_U8, KB_S32 };

KB_INLINE u32 kb_element_bits(enum kb_element type) {
  return (const u8[]){16, 16, 32, 32, 64, 4, 4, 8, 8, 32}[type];
}

KB_HELPER double kb_element(const u32* words, enum kb_element type, u32 index) {
  u32 bits = kb_element_bits(type), at = index * bits, word = words[at / 32];
  switch (type) {
    case KB_F16:
      return kb_f16(word >> at % 32);
    case KB_BF16:
      return kb_bf16(word >> at % 32);
    case KB_TF32:
      return kb_f32(word & 0xffffe000);
    case KB_F32:
      return kb_f32(word);
    case KB_F64:
      return kb_f64((u64)words[at / 32 + 1] << 32 | word);
    default:
      return (s64)kb_extract(word, at % 32, bits, 32, type != KB_U4 && type != KB_U8);
  }
}

KB_HELPER void kb_set_element(u32* words, enum kb_element type, u32 index, double value, int saturate) {
  u64 bits = type == KB_F16   ? kb_to_f16(value, KB_RN)
             : type == KB_F32 ? kb_bits32(value)
             : type == KB_F64 ? kb_raw64(value)
                              : (u64)kb_to_signed(value, saturate ? 32 : 64);
  u32 size = kb_element_bits(type) / 8;
  memcpy((u8*)words + index * size, &bits, size);
}

typedef struct {
  u32 m, n, k;
  enum kb_element d, a, b, c;
  int saturate;
} kb_product;

// In `ab`, A's words start at 0 and B's at 8. Lanes hold the elements that the PTX manual assigns them.
KB_HELPER void kb_mma(kb_thread* t, u32 site, kb_product p, const u32* ab, const u32* c, u32* d) {
  const kb_exchange* all = kb_collective(t, site, KB_MATRIX, -1u, ab, 16);
  u32 lane = t->index & 31, run = p.a == KB_F64 ? 1 : 32 / kb_element_bits(p.a);
  for (u32 i = 0; i < p.m / 4; i++) {
    u32 column = lane % 4 * 2 + i % 2;
    double sum = kb_element(c, p.c, i);
    for (u32 k = 0; k < p.k; k++) {
      u32 holder = k / run % 4, part = k / run / 4;
      double a =
          kb_element(all->words[lane / 4 * 4 + holder], p.a, (part * (p.m / 8) + i / 2) * run + k % run);
      sum = fma(a, kb_element(all->words[column * 4 + holder] + 8, p.b, part * run + k % run), sum);
    }
    kb_set_element(d, p.d, i, sum, p.saturate);
  }
}

// A wmma fragment's layout is opaque. Here lane l holds a run of the row-major elements, repeated to fill it.
KB_HELPER void kb_wmma_move(kb_thread* t, u32 site, u64 address, u32 stride, u32 rows, u32 columns,
                            int row_major, u32 size, u32* words, u32 word_count, int store) {
  u32 run = rows * columns / 32;
  kb_collective(t, site, KB_MATRIX, -1u, words, 0);
  for (u32 i = 0; i < word_count * 4 / size; i++) {
    u32 element = (t->index & 31) * run + i % run, row = element / columns, column = element % columns;
    u64 at = address + (u64)size * (row_major ? (u64)row * stride + column : (u64)column * stride + row);
    u8* held = (u8*)words + i * size;
    if (store)
      kb_put(t, kb_target(t, at, KB_ACCESS(site, size, KB_WRITE), held), held, size, 1);
    else
      memcpy(held, kb_source(t, at, KB_ACCESS(site, size, KB_READ)), size);
  }
  kb_collective(t, site, KB_MATRIX, -1u, words, 0);
}

KB_HELPER void kb_wmma(kb_thread* t, u32 site, kb_product p, const u32* ab, const u32* c, u32* d) {
  const kb_exchange* all = kb_collective(t, site, KB_MATRIX, -1u, ab, 16);
  u32 a_run = p.m * p.k / 32, b_run = p.k * p.n / 32, run = p.m * p.n / 32;
  for (u32 i = 0; i < run; i++) {
    u32 element = (t->index & 31) * run + i;
    double sum = kb_element(c, p.c, i);
    for (u32 k = 0; k < p.k; k++) {
      u32 a = element / p.n * p.k + k, b = k * p.n + element % p.n;
      sum = fma(kb_element(all->words[a / a_run], p.a, a % a_run),
                kb_element(all->words[b / b_run] + 8, p.b, b % b_run), sum);
    }
    kb_set_element(d, p.d, i, sum, p.saturate);
  }
}
