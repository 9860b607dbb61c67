// A set of the bytes of one tile of memory, laid out as the bits that say what has been written.
#pragma once
#include <algorithm>

#include "kernel/abi.h"

namespace kb {

constexpr u64 kTile = 2048;

struct ByteSet {
  static constexpr u32 kWords = kTile / 64;
  u64 words[kWords];

  // Was any of them in it already?
  bool add(u32 start, u32 length) {
    u64 again = 0;
    each_word(start, length, [&](u32 word, u64 bits) { again |= words[word] & bits, words[word] |= bits; });
    return again;
  }
  bool has_all(u32 start, u32 length) const {
    u64 missing = 0;
    each_word(start, length, [&](u32 word, u64 bits) { missing |= bits & ~words[word]; });
    return !missing;
  }
  ByteSet& operator|=(const ByteSet& other) {
    for (u32 i = 0; i < kWords; i++) words[i] |= other.words[i];
    return *this;
  }
  ByteSet operator&(const ByteSet& other) const {
    ByteSet both;
    for (u32 i = 0; i < kWords; i++) both.words[i] = words[i] & other.words[i];
    return both;
  }
  bool meets(const ByteSet& other) const {
    u64 common = 0;
    for (u32 i = 0; i < kWords; i++) common |= words[i] & other.words[i];
    return common;
  }
  bool lies_in(const ByteSet& other) const {
    u64 outside = 0;
    for (u32 i = 0; i < kWords; i++) outside |= words[i] & ~other.words[i];
    return !outside;
  }
  // Of a set that is not empty: its first byte, and the one after its last.
  std::pair<u32, u32> hull() const {
    u32 first = 0, last = kWords - 1;
    while (!words[first]) first++;
    while (!words[last]) last--;
    return {first * 64 + __builtin_ctzll(words[first]), last * 64 + 64 - __builtin_clzll(words[last])};
  }
  // With the offset of each four-byte word that has members, and a bit for each of those.
  template <class Visit>
  void each_quad(Visit visit) const {
    for (u32 i = 0; i < kWords; i++)
      for (u64 left = words[i], at = i * 64; left; left >>= 4, at += 4)
        if (left & 15) visit(at, left & 15);
  }

 private:
  template <class Visit>
  static void each_word(u32 start, u32 length, Visit visit) {
    u32 word = start / 64, last = (start + length - 1) / 64;
    u64 bits = -1ull << start % 64;
    for (; word < last; word++, bits = -1ull) visit(word, bits);
    visit(word, bits & -1ull >> (-(start + length) & 63));
  }
};

}  // namespace kb
