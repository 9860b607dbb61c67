#include "checks/shadows.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "core/channel.h"

const u32* kb_given = kb::shadows::kNothing;

namespace kb::shadows {
namespace {

// A pattern says which bits are junk. The first 256 are those of whole bytes: one bit for each that is not.
constexpr u32 kPatternsOfBytes = 256, kMaxPatterns = 1024;

struct Patterns {
  std::vector<u64> bits;
  std::unordered_map<u64, u32> numbers;
};

u32 pattern_of(u64 bits) {
  if (bits != kb_whole_lanes(bits, 8)) {
    Patterns& known = immortal<Patterns>();
    if (auto found = known.numbers.find(bits); found != known.numbers.end()) return found->second;
    if (u32 number = kPatternsOfBytes + known.bits.size(); number < kMaxPatterns) {
      known.bits.push_back(bits);
      return known.numbers[bits] = number;
    }
  }
  u32 clean = 0;
  for (u32 i = 0; i < 8; i++) clean |= !(bits >> 8 * i & 0xff) << i;
  return clean;
}

u64 bits_of_pattern(u32 number) {
  if (number >= kPatternsOfBytes) return immortal<Patterns>().bits[number - kPatternsOfBytes];
  u64 bits = 0;
  for (u32 i = 0; i < 8; i++) bits |= (number >> i & 1 ? 0ull : 0xffull) << 8 * i;
  return bits;
}

// One that may not be copied is blamed first.
u32 source_of(u32 a, u32 b) {
  if (!a || !b || !((a ^ b) & KB_MAY_BE_COPIED)) return KB_CONVERTED(std::max(a, b));
  return KB_CONVERTED(a & KB_MAY_BE_COPIED ? b : a);
}

Byte given_bytes[kMaxGiven];
u32 given_parts[2 * kMaxGiven];

}  // namespace

void split(u32 shadow, Byte* bytes, u32 size) {
  u64 bits = kb_junk_bits(shadow);
  for (u32 i = 0; i < size; i++) bytes[i] = byte_of(shadow, bits >> i % 8 * 8);
}

u32 joined(const Byte* bytes, u32 size) {
  // A pattern has 64 bits, so a wider value counts only if both its halves do.
  if (size > 8) return joined(bytes + 8, 8) ? KB_CONVERTED(joined(bytes, 8)) : 0;
  u32 source = 0;
  u64 bits = 0;
  for (u32 i = 0; i < size; i++) {
    source = source_of(source, bytes[i]);
    bits |= static_cast<u64>(bits_of(bytes[i])) << 8 * i;
  }
  return kb_shadow(source, 0, bits);
}

void give(u32 offset, const Byte* bytes, u32 size) {
  if (offset + size > kMaxGiven || std::all_of(bytes, bytes + size, [](Byte byte) { return !byte; })) return;
  if (kb_given == kNothing) {
    std::fill(std::begin(given_bytes), std::end(given_bytes), 0);
    std::fill(std::begin(given_parts), std::end(given_parts), 0);
    kb_given = given_parts;
  }
  std::copy_n(bytes, size, given_bytes + offset);
  for (u32 width = 1; width <= 16; width *= 2)
    for (u32 part = offset / width; part * width < offset + size; part++)
      given_parts[kMaxGiven / width + part] = joined(given_bytes + part * width, width);
}

Byte given_byte(u32 offset) { return kb_given == kNothing ? 0 : given_bytes[offset]; }

void launch_begins() {
  immortal<Patterns>() = {};
  give_nothing();
}

}  // namespace kb::shadows

u64 kb_whole_lanes(u64 bits, u32 lane_bits) {
  for (u64 lane = -1ull >> (64 - lane_bits); lane; lane = lane << 1 << (lane_bits - 1))
    if (bits & lane) bits |= lane;
  return bits;
}

u64 kb_junk_bits(u32 shadow) {
  if (!shadow) return 0;
  u64 bits = kb::shadows::bits_of_pattern(shadow >> 2 & (kb::shadows::kMaxPatterns - 1));
  return shadow & KB_IS_EXACT ? bits : bits | -bits;
}

u32 kb_shadow(u32 one_source, u32 other_source, u64 junk_bits) {
  if (!junk_bits) return 0;
  u32 source = kb::shadows::source_of(one_source, other_source);
  if (junk_bits != kb_whole_lanes(junk_bits, 8)) source = KB_SPOILED(source);
  return source | kb::shadows::pattern_of(junk_bits) << 2 | KB_IS_EXACT;
}

u32 kb_shadow_of_and(u32 a_shadow, u64 a, u32 b_shadow, u64 b) {
  u64 a_junk = kb_junk_bits(a_shadow), b_junk = kb_junk_bits(b_shadow);
  u64 from_a = a_junk & (b | b_junk), from_b = b_junk & (a | a_junk);
  u32 shadow = kb_shadow(from_a ? a_shadow : 0, from_b ? b_shadow : 0, from_a | from_b);
  return a_junk & b_junk ? shadow & ~KB_MAY_BE_COPIED : shadow;
}

void kb_give(u32 to, u32 size, u32 shadow) {
  kb::shadows::Byte bytes[8];
  kb::shadows::split(shadow, bytes, size);
  kb::shadows::give(to, bytes, size);
}
