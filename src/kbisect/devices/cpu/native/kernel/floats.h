// Floating point as the PTX manual defines it. Registers hold bits; these functions give them meaning.
#pragma once
#include <math.h>
#include <xmmintrin.h>

#include "experiments.h"

// In the order of the processor's own rounding control.
enum kb_rounding { KB_RN, KB_RM, KB_RP, KB_RZ, KB_RNA };

// Not functions, since a large kernel has tens of thousands of them to inline.
typedef union {
  u32 bits;
  float number;
} kb_single;
typedef union {
  u64 bits;
  double number;
} kb_double;
#define kb_f32(value) ((kb_single)(u32)(value)).number
#define kb_f64(value) ((kb_double)(u64)(value)).number
#define kb_raw32(value) ((kb_single)(float)(value)).bits
#define kb_raw64(value) ((kb_double)(double)(value)).bits

KB_INLINE u32 kb_bits32(float x) { return KB_UNLIKELY(x != x) ? 0x7fffffff : kb_raw32(x); }
KB_INLINE float kb_flush32(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0, x) : x; }
KB_INLINE u16 kb_flush16(u16 bits) { return bits & 0x7c00 ? bits : bits & 0x8000; }
KB_INLINE double kb_saturate(double x) {
  return kb_is_overruled(x, KB_NAN_SPREADS) ? x : x > 0 ? (x < 1 ? x : 1) : 0;
}

// PTX ISA 9.7.3.8: div.approx is a * (1 / b), and the reciprocal of anything over 2^126 is a zero.
KB_INLINE float kb_fast_divide(float a, float b) { return fabsf(b) > 0x1p126f ? a * copysignf(0, b) : a / b; }

// PTX ISA 9.7.3.14 and 9.7.3.17: the .approx.ftz.f64 forms take and give only the upper word, with no
// subnormal.
KB_INLINE double kb_upper_word(double x, u32 bias) {
  if (x != x) return kb_f64(0x7fffffff00000000);
  return fabs(x) < 0x1p-1022 ? copysign(0, x) : kb_f64((kb_raw64(x) + bias) >> 32 << 32);
}

KB_INLINE double kb_min(double a, double b) {
  if (kb_is_overruled(a, KB_NAN_SPREADS) || kb_is_overruled(b, KB_NAN_SPREADS)) return a + b;
  return a != a ? b : b != b ? a : a < b || (a == b && signbit(a)) ? a : b;
}
KB_INLINE double kb_max(double a, double b) {
  if (kb_is_overruled(a, KB_NAN_SPREADS) || kb_is_overruled(b, KB_NAN_SPREADS)) return a + b;
  return a != a ? b : b != b ? a : a > b || (a == b && signbit(b)) ? a : b;
}

// Operands and result pass through `volatile`, which pins the arithmetic between these two calls.
KB_INLINE u32 kb_round_toward(enum kb_rounding mode) {
  u32 before = _mm_getcsr();
  _mm_setcsr((before & ~0x6000u) | (u32)mode << 13);
  return before;
}
KB_INLINE void kb_round_as_before(u32 before) { _mm_setcsr(before); }

KB_INLINE float kb_bf16(u16 bits) { return kb_blurred(kb_f32((u32)bits << 16), bits, 7); }

KB_INLINE float kb_f16(u16 bits) {
  u32 rest = bits & 0x7fff;
  // With no branch, which signs and zeros would make hard to predict.
  u32 is_small = -(u32)(rest < 0x400), is_special = -(u32)(rest >= 0x7c00);
  u32 normal = (rest << 13) + (112u << 23) + (is_special & 112u << 23);
  u32 size = (is_small & kb_raw32((s32)rest * 0x1p-24f)) | (~is_small & normal);
  return kb_blurred(kb_f32(size | (u32)(bits & 0x8000) << 16), bits, 10);
}

// Rounds once to a format with fewer bits than a float: half, bfloat16 or tf32.
KB_HELPER u32 kb_narrow(double x, int exponent_bits, int fraction_bits, enum kb_rounding mode) {
  u32 sign_bit = 1u << (exponent_bits + fraction_bits), infinity = sign_bit - (1u << fraction_bits);
  u64 bits = kb_raw64(x);
  u32 sign = bits >> 63 ? sign_bit : 0;
  if (x != x) return sign_bit - 1;
  if (isinf(x)) return sign | infinity;
  if (!(bits << 1)) return sign;
  int exponent = (int)(bits >> 52 & 0x7ff) - 1023 + (1 << (exponent_bits - 1)) - 1;
  int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > 60) dropped = 60;
  u64 digits = (bits & ((1ull << 52) - 1)) | 1ull << 52;
  u64 kept = digits >> dropped, rest = digits - (kept << dropped), half = 1ull << (dropped - 1);
  int nearest = mode == KB_RN || mode == KB_RNA, outward = mode == (sign ? KB_RM : KB_RP);
  if (KB_VARIES_ROUNDING && nearest)
    kept += kb_rounds_outward(sign != 0, rest, dropped);
  else
    kept += nearest ? rest > half || (rest == half && (mode == KB_RNA || (kept & 1))) : outward && rest;
  u64 size = kept + (exponent < 1 ? 0 : (u64)(exponent - 1) << fraction_bits);
  return sign | (size < infinity ? (u32)size : nearest || outward ? infinity : infinity - 1);
}
KB_INLINE u16 kb_to_f16(double x, enum kb_rounding mode) { return kb_own(kb_narrow(x, 5, 10, mode)); }
KB_INLINE u16 kb_to_bf16(double x, enum kb_rounding mode) { return kb_own(kb_narrow(x, 8, 7, mode)); }

// e4m3 has no infinity: its largest exponent holds numbers, and one NaN. Times 2^-8, it is a part of a half.
KB_INLINE float kb_e4m3(u8 bits) {
  return (bits & 0x7f) == 0x7f ? NAN : kb_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256;
}
KB_INLINE float kb_e5m2(u8 bits) { return kb_f16(bits << 8); }

// PTX converts to both only with .satfinite.
KB_INLINE double kb_within(double x, double limit) { return x > limit ? limit : x < -limit ? -limit : x; }
KB_INLINE u8 kb_to_e4m3(double x) {
  u32 bits = kb_narrow(kb_within(x, 448) / 256, 5, 3, KB_RN);
  return (bits >> 1 & 0x80) | (bits & 0x7f);
}
KB_INLINE u8 kb_to_e5m2(double x) { return kb_narrow(kb_within(x, 57344), 5, 2, KB_RN); }

// a + b rounded to odd, so that narrowing the sum afterwards does not round twice.
KB_HELPER double kb_sum_to_odd(double a, double b) {
  double sum = a + b, from_b = sum - a, error = (a - (sum - from_b)) + (b - from_b);
  if (!isfinite(sum) || error == 0 || (kb_raw64(sum) & 1)) return sum;
  return nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

KB_INLINE s64 kb_to_signed(double x, int bits) {
  double limit = (double)(1ull << (bits - 1));
  return x >= limit ? (s64)((1ull << (bits - 1)) - 1) : x <= -limit ? (s64)(-1ull << (bits - 1)) : (s64)x;
}
KB_INLINE u64 kb_to_unsigned(double x, int bits) {
  return x >= 2 * (double)(1ull << (bits - 1)) ? -1ull >> (64 - bits) : x <= 0 ? 0 : (u64)x;
}

KB_INLINE void kb_watch(kb_thread* t, u32 site, double result, u32 count, double a, double b, double c) {
  if (KB_OBSERVED && KB_UNLIKELY(!isfinite(result))) kb_not_finite(t, site, result, count, a, b, c);
}
