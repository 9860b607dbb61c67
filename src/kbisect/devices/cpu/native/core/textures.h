// What texture and surface objects stand for. An array is ordinary device memory, row after row.
#pragma once
#include <deque>
#include <vector>

#include "core/channel.h"

namespace kb {

// The enumerations are in the order of CUDA's.
enum class Number { is_signed, is_unsigned, is_float };
enum class Addressing { wrap, clamp, mirror, border };

struct Image {
  u64 address, pitch;
  u32 sides[3];  // Each at least 1. Layers and a cubemap's faces lie along the last.
  u32 channels, channel_size;
  Number number;
  u32 texel_size() const { return channels * channel_size; }
  u64 row_at(u64 y, u64 z) const { return address + (z * sides[1] + y) * pitch; }
};

struct Texture {
  std::vector<Image> levels;
  bool is_buffer = false;
  Addressing addressing[3] = {};
  bool filters = false, filters_levels = false, has_unit_coordinates = false, gives_fractions = false,
       is_srgb = false;
  u32 border[4] = {};
  float level_bias = 0, least_level = 0, greatest_level = 0;
};

// A handle is one more than the index. None is reused, since a launch may run after its object has gone.
inline std::deque<Texture>& textures() { return immortal<std::deque<Texture>>(); }

}  // namespace kb
