// What the routines of the warp executor are made of. Each does one instruction for 32 lanes.
#pragma once
#include "matrix.h"

#define KB_OPERAND(number) (void*)(warp->registers + at[number])
#define KB_EVERY_LANE(lane) _Pragma("GCC ivdep") for (u32 lane = 0; lane < 32; lane++)

// Copies, which no store to a register can change. The compiler drops what a routine does not use.
#define KB_WARP_BEGINS                                             \
  kb_block block = *warp->block;                                   \
  const kb_grid grid = *warp->grid;                                \
  const u32 first = warp->first_thread, watching = warp->watching; \
  const u64 local_base = warp->local_base;                         \
  u32 stops = 0;

// The statement of an instruction finds its thread in `t`. It sets `stop` if the launch must be given up.
#define KB_LANE_BEGINS                                                                     \
  kb_thread thread = {.block = &block,                                                     \
                      .index = first + lane,                                               \
                      .tid = {warp->tid[0][lane], warp->tid[1][lane], warp->tid[2][lane]}, \
                      .local_base = local_base,                                            \
                      .grid = &grid};                                                      \
  kb_thread* t = &thread;                                                                  \
  u32 stop = 0;
#define KB_LANE_ENDS stops |= stop << lane;

// The lanes' loads and stores pin the arithmetic between these two.
#define KB_ROUND_TOWARD(mode)          \
  u32 control = kb_round_toward(mode); \
  __asm__ volatile("" ::: "memory");
#define KB_ROUND_AS_BEFORE           \
  __asm__ volatile("" ::: "memory"); \
  kb_round_as_before(control);

// A NaN or an infinity is born where a result ranks above all operands. The scalar executor reports that.
// These are integers with no branch, so that the loop stays a vector.
enum { KB_FINITE = 0x7f7fffff, KB_INFINITE, KB_NAN };
KB_INLINE s32 kb_larger(s32 a, s32 b) { return a > b ? a : b; }
KB_INLINE s32 kb_rank32(float x) { return kb_raw32(x) & 0x7fffffff; }
KB_INLINE s32 kb_rank64(double x) {
  s32 size = (kb_raw64(x) >> 32 & 0x7fffffff) | ((u32)kb_raw64(x) != 0);
  return size - 0x7ff00000 + KB_INFINITE;
}
#define KB_RANK(x) _Generic((x), float : kb_rank32(x), double : kb_rank64(x), default : 0)
KB_INLINE u32 kb_is_born(s32 result, s32 a, s32 b, s32 c) {
  return (result < KB_NAN ? result : KB_NAN) > kb_larger(kb_larger(a, b), kb_larger(c, KB_FINITE));
}
#define kb_watch(t, site, result, count, a, b, c) \
  (stop |= watching & kb_is_born(KB_RANK(result), KB_RANK(a), KB_RANK(b), KB_RANK(c)))

// Gives each lane the value of the lane that it names.
KB_INLINE void kb_take_from_lanes(const u32* values, u32* names) {
  typedef u32 half __attribute__((vector_size(64), aligned(4)));
  const half* from = (const half*)values;
  for (half* to = (half*)names; to < (half*)names + 2; to++) *to = __builtin_shuffle(from[0], from[1], *to);
}

typedef u32 kb_fragments[32][8];

// As kb_mma and kb_wmma, with the same order of sums, but each element is decoded once.
KB_INLINE void kb_multiply(kb_product p, int is_wmma, kb_fragments a, kb_fragments b, kb_fragments c,
                           kb_fragments d) {
  double left[32 * 32], right[32 * 32], sums[16 * 16];
  u32 run = p.a == KB_F64 ? 1 : 32 / kb_element_bits(p.a), held = p.m * p.n / 32;
  u32 a_held = p.m * p.k / 32, b_held = p.k * p.n / 32;
  for (u32 lane = 0; lane < 32; lane++) {
    for (u32 i = 0; i < a_held; i++) {
      u32 row = lane / 4 + i / run % (p.m / 8) * 8, k = (i / run / (p.m / 8) * 4 + lane % 4) * run + i % run;
      left[is_wmma ? lane * a_held + i : row * p.k + k] = kb_element(a[lane], p.a, i);
    }
    for (u32 i = 0; i < b_held; i++) {
      u32 k = (i / run * 4 + lane % 4) * run + i % run;
      right[is_wmma ? lane * b_held + i : k * p.n + lane / 4] = kb_element(b[lane], p.b, i);
    }
  }
#define KB_SUM_OF(lane, i) sums[is_wmma ? lane * held + i : lane * 2 + i % 2 + i / 2 * 64]
  for (u32 lane = 0; lane < 32; lane++)
    for (u32 i = 0; i < held; i++) KB_SUM_OF(lane, i) = kb_element(c[lane], p.c, i);
  for (u32 row = 0; row < p.m; row++)
    for (u32 k = 0; k < p.k; k++)
      _Pragma("GCC unroll 1") for (u32 column = 0; column < p.n; column++) sums[row * p.n + column] =
          fma(left[row * p.k + k], right[k * p.n + column], sums[row * p.n + column]);
  for (u32 lane = 0; lane < 32; lane++)
    for (u32 i = 0; i < held; i++) kb_set_element(d[lane], p.d, i, KB_SUM_OF(lane, i), p.saturate);
}
