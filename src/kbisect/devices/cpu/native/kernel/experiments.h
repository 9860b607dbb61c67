// Other arithmetic than PTX's, to see whether a failure depends on it. Without KB_EXPERIMENT it costs
// nothing.
#pragma once
#include <math.h>
#include <stdlib.h>

#include "memory.h"

// As `Arithmetic` in model/observations.py.
enum kb_experiment { KB_AS_IT_IS, KB_UP, KB_DOWN, KB_DICE, KB_NO_NANS, KB_NAN_DECIDES, KB_NAN_SPREADS };
#ifndef KB_EXPERIMENT
#define KB_EXPERIMENT KB_AS_IT_IS
#define KB_NO_EXPERIMENT
#endif
#define KB_VARIES_ROUNDING (KB_EXPERIMENT >= KB_UP && KB_EXPERIMENT <= KB_DICE)

KB_HELPER u64 kb_draw(u64 key) {
  static u64 seed;
  if (!seed) seed = kb_mix(0, strtoull(getenv("KBISECT_DICE") ?: "0", 0, 10) + 1);
  u64 mixed = kb_mix(kb_mix(kb_mix(0, seed + key), 0), 0);
  return mixed ^ mixed >> 32;
}

// `rest` is what lies in the `dropped` bits. Dice are loaded so that the mean is the exact value.
KB_HELPER int kb_rounds_outward(int is_negative, u64 rest, int dropped) {
  static u64 throws = 1 << 16;
  if (KB_EXPERIMENT == KB_DICE) return kb_draw(throws++) >> (64 - dropped) < rest;
  return rest && is_negative == (KB_EXPERIMENT == KB_DOWN);
}

// The 16-bit values that this kernel has rounded to.
KB_HELPER u8 kb_is_own[KB_EXPERIMENT == KB_DICE ? 1 << 16 : 1];

KB_INLINE u16 kb_own(u16 bits) {
  if (KB_EXPERIMENT == KB_DICE) kb_is_own[bits] = 1;
  return bits;
}

// Any other was rounded elsewhere, as by the host, and stands for all within half a step. Round ones are
// exact.
KB_INLINE float kb_blurred(float x, u16 bits, int fraction_bits) {
  if (KB_EXPERIMENT != KB_DICE || kb_is_own[bits] || !isfinite(x)) return x;
  if (x == truncf(x) || !(bits & ((1 << fraction_bits / 2) - 1))) return x;
  return x + ldexpf((s32)(kb_draw(bits) >> 32) * 0x1p-32f, ilogbf(x) - fraction_bits);
}

// Below sm_80, cuda_bf16.hpp rounds with integers: outward if the low half of a float is over 0x8000.
KB_INLINE u32 kb_bf16_remainder(u32 bits) {
  if (!KB_VARIES_ROUNDING) return bits << 16;
  int outward = kb_rounds_outward(bits >> 31, bits & 0xffff, 16);
  kb_own((bits >> 16) + outward);
  return -outward;
}

// Almost every float instruction has one of these two, so even dead code would slow the compiler.
#ifdef KB_NO_EXPERIMENT
#define KB_MENDED(result, a, b, c) result
#define kb_is_overruled(x, from) 0
#else
// For a NaN that is born here, 1.
#define KB_MENDED(result, a, b, c)                                                                    \
  (KB_EXPERIMENT == KB_NO_NANS && isnan(result) && !isnan(a + 0.) && !isunordered(b + 0., c + 0.) ? 1 \
                                                                                                  : result)

// Is this a NaN whose silent use should go the other way? Not C's NAN, which programs write to mark a gap.
KB_INLINE int kb_is_overruled(double x, enum kb_experiment from) {
  u64 bits;
  memcpy(&bits, &x, 8);
  return KB_EXPERIMENT >= from && x != x && bits != 0x7ff8000000000000;
}
#endif
