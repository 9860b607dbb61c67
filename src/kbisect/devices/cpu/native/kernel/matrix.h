// Tensor-core instructions. Products are summed exactly and rounded once; a GPU's order is unspecified.
#pragma once
#include "warp.h"

enum kb_element {
  KB_F16,
  KB_BF16,
  KB_TF32,
  KB_F32,
  KB_F64,
  KB_S4,
  KB_U4,
  KB_S8,
  KB_U8,
  KB_S32,
  KB_E4M3,
  KB_E5M2
};

KB_INLINE u32 kb_element_bits(enum kb_element type) {
  return (const u8[]){16, 16, 32, 32, 64, 4, 4, 8, 8, 32, 8, 8}[type];
}

KB_INLINE double kb_element(const u32* words, enum kb_element type, u32 index) {
  u32 bits = kb_element_bits(type), at = index * bits, word = words[at / 32];
  switch (type) {
    case KB_F16:
      return kb_f16(word >> at % 32);
    case KB_BF16:
      return kb_bf16(word >> at % 32);
    case KB_E4M3:
      return kb_e4m3(word >> at % 32);
    case KB_E5M2:
      return kb_e5m2(word >> at % 32);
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

// Which lane holds an element, and as which of its own.
typedef struct {
  u32 lane, index;
} kb_holder;

// The shadows of A, B and C are offered in that order.
KB_HELPER u32 kb_element_shadow(kb_thread* t, u32 matrix, enum kb_element type, kb_holder at) {
  u32 bits = kb_element_bits(type), offset = matrix * KB_OFFER_SIZE / 3 + at.index * bits / 8;
  return KB_SPOILED(kb_offered(t, at.lane, offset, (bits + 7) / 8));
}

// Junk times zero is zero only among integers, since junk may be a NaN.
KB_HELPER u32 kb_term_shadow(kb_thread* t, kb_product p, kb_holder a_at, double a, kb_holder b_at, double b) {
  u32 of_a = kb_element_shadow(t, 0, p.a, a_at), of_b = kb_element_shadow(t, 1, p.b, b_at);
  return p.d == KB_S32 && ((!of_a && !a) || (!of_b && !b)) ? 0 : KB_EITHER(of_a, of_b);
}

// Adds one term to an element of the result, and to its shadow if it has one.
KB_INLINE double kb_add_term(kb_thread* t, kb_product p, const kb_exchange* all, kb_holder a_at,
                             kb_holder b_at, double sum, u32* shadow) {
  double a = kb_element(all->words[a_at.lane], p.a, a_at.index);
  double b = kb_element(all->words[b_at.lane] + 8, p.b, b_at.index);
  u32 term = shadow ? kb_term_shadow(t, p, a_at, a, b_at, b) : 0;
  if (term && term > *shadow) *shadow = term;
  return fma(a, b, sum);
}

KB_HELPER void kb_give_element(kb_thread* t, kb_product p, u32 index, u32 of_terms) {
  u32 of_c = kb_element_shadow(t, 2, p.c, (kb_holder){t->index & 31, index}), size = kb_element_bits(p.d) / 8;
  kb_give(index * size, size, KB_EITHER(of_c, of_terms));
}

// In `ab`, A's words start at 0 and B's at 8. Lanes hold the elements that the PTX manual assigns them.
KB_HELPER void kb_mma(kb_thread* t, u32 site, kb_product p, const u32* ab, const u32* c, u32* d) {
  const kb_exchange* all = kb_collective(t, site, KB_MATRIX, -1u, ab, 16);
  u32 lane = t->index & 31, run = p.a == KB_F64 ? 1 : 32 / kb_element_bits(p.a);
  int follows = KB_MAY_HOLD_JUNK && kb_was_offered_junk(t);
  for (u32 i = 0; i < p.m / 4; i++) {
    u32 column = lane % 4 * 2 + i % 2, shadow = 0;
    double sum = kb_element(c, p.c, i);
    for (u32 k = 0; k < p.k; k++) {
      u32 holder = k / run % 4, part = k / run / 4;
      kb_holder a = {lane / 4 * 4 + holder, (part * (p.m / 8) + i / 2) * run + k % run};
      kb_holder b = {column * 4 + holder, part * run + k % run};
      sum = kb_add_term(t, p, all, a, b, sum, follows ? &shadow : 0);
    }
    kb_set_element(d, p.d, i, sum, p.saturate);
    if (follows) kb_give_element(t, p, i, shadow);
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
    if (!KB_MAY_HOLD_JUNK) continue;
    if (store)
      kb_store_junk(t, site, at, size, 1, kb_offered(t, t->index & 31, i * size, size));
    else
      kb_offer_given(t, i * size, size);
  }
  kb_collective(t, site, KB_MATRIX, -1u, words, 0);
  if (KB_MAY_HOLD_JUNK) kb_give_offered(t, 0, t->index & 31, 0, word_count * 4);
}

KB_HELPER void kb_wmma(kb_thread* t, u32 site, kb_product p, const u32* ab, const u32* c, u32* d) {
  const kb_exchange* all = kb_collective(t, site, KB_MATRIX, -1u, ab, 16);
  u32 a_run = p.m * p.k / 32, b_run = p.k * p.n / 32, run = p.m * p.n / 32;
  int follows = KB_MAY_HOLD_JUNK && kb_was_offered_junk(t);
  for (u32 i = 0; i < run; i++) {
    u32 element = (t->index & 31) * run + i, shadow = 0;
    double sum = kb_element(c, p.c, i);
    for (u32 k = 0; k < p.k; k++) {
      u32 a = element / p.n * p.k + k, b = k * p.n + element % p.n;
      kb_holder a_at = {a / a_run, a % a_run}, b_at = {b / b_run, b % b_run};
      sum = kb_add_term(t, p, all, a_at, b_at, sum, follows ? &shadow : 0);
    }
    kb_set_element(d, p.d, i, sum, p.saturate);
    if (follows) kb_give_element(t, p, i, shadow);
  }
}
