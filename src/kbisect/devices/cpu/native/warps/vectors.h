// Questions about all the lanes of a register, answered with a bit for each.
#pragma once
#include <immintrin.h>

#include <cstring>

#include "kernel/abi.h"

namespace kb::warps {

#ifdef __AVX2__
constexpr u32 kVectorBytes = 32;
#else
constexpr u32 kVectorBytes = 16;
#endif

template <class T>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kVectorBytes)));
};
template <class T>
using Vector = typename VectorOf<T>::Type;

template <class T>
inline Vector<T> vector_at(const T* first) {
  Vector<T> vector;
  memcpy(&vector, first, sizeof vector);
  return vector;
}

// Of the outcome of a comparison.
template <class Outcome>
inline u32 bits_of(Outcome outcome) {
  constexpr u32 kWidth = sizeof outcome[0];
  static_assert(kWidth != 2);
#ifdef __AVX2__
  return kWidth == 1   ? _mm256_movemask_epi8(__m256i(outcome))
         : kWidth == 4 ? _mm256_movemask_ps(__m256(outcome))
                       : _mm256_movemask_pd(__m256d(outcome));
#else
  return kWidth == 1   ? _mm_movemask_epi8(__m128i(outcome))
         : kWidth == 4 ? _mm_movemask_ps(__m128(outcome))
                       : _mm_movemask_pd(__m128d(outcome));
#endif
}

// `test` is given the address of a vector of lanes.
template <class T, class Test>
inline u32 lanes_where(const T* lanes, Test test) {
  u32 bits = 0;
#pragma GCC unroll 16
  for (u32 lane = 0; lane < 32; lane += kVectorBytes / sizeof(T)) bits |= bits_of(test(lanes + lane)) << lane;
  return bits;
}

template <class T>
inline u32 lanes_equal_to(const T* lanes, T value) {
  return lanes_where(lanes, [&](const T* some) { return vector_at(some) == value; });
}

// Of all 32, whether they take part or not. It is the usual case, and quicker to tell than the next.
template <class T>
inline bool all_follow(const T* lanes, u32 step) {
  constexpr u32 kCount = kVectorBytes / sizeof(T);
  Vector<T> wanted, differences = {};
  for (u32 lane = 0; lane < kCount; lane++) wanted[lane] = lane;
  wanted = (wanted << __builtin_ctz(step)) + lanes[0];
#pragma GCC unroll 16
  for (u32 lane = 0; lane < 32; lane += kCount, wanted += kCount * step)
    differences |= vector_at(lanes + lane) ^ wanted;
  return !bits_of(differences != 0);
}

// The lanes whose value is that of the lane before, plus `step`. Lane 0 looks into the register before.
template <class T>
inline u32 lanes_that_follow(const T* lanes, T step) {
  return lanes_where(lanes, [&](const T* some) { return vector_at(some) == vector_at(some - 1) + step; });
}

}  // namespace kb::warps
