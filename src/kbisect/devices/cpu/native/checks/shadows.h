// Turns the shadows of values (kernel/shadows.h) into those of their bytes, and back.
#pragma once
#include <cstdarg>

#include "kernel/shadows.h"

namespace kb::shadows {

constexpr u32 kMaxGiven = 32;

// A byte's shadow holds its eight junk bits where a value's holds the number of a pattern.
using Byte = u32;
constexpr Byte byte_of(u32 shadow, u8 junk_bits) {
  return junk_bits ? KB_CONVERTED(shadow) | junk_bits << 2 : 0;
}
constexpr u8 bits_of(Byte byte) { return byte >> 2; }

void split(u32 shadow, Byte* bytes, u32 size);
u32 joined(const Byte* bytes, u32 size);

// Calls `visit` with the offset and the shadow of each byte of `count` values.
template <class Visit>
void each_byte(u32 size, u32 count, va_list values, Visit visit) {
  for (u32 start = 0; start < size * count; start += size) {
    Byte bytes[16];
    split(va_arg(values, u32), bytes, size);
    for (u32 i = 0; i < size; i++) visit(start + i, bytes[i]);
  }
}

inline const u32 kNothing[2 * kMaxGiven] = {};
inline void give_nothing() { kb_given = kNothing; }
void give(u32 offset, const Byte* bytes, u32 size);
Byte given_byte(u32 offset);
void launch_begins();

}  // namespace kb::shadows
