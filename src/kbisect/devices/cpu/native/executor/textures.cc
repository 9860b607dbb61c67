// Fetches as the CUDA C++ Programming Guide defines them, in "Texture Fetching" and "Cubemap Textures".
#include "core/textures.h"

#include <cmath>
#include <cstring>

#include "checks/checks.h"
#include "executor/grid.h"
#include "kernel/textures.h"

namespace kb::texturing {
namespace {

template <class To, class From>
To as(From value) {
  To same;
  memcpy(&same, &value, sizeof same);
  return same;
}

const Texture& object_of(Thread& t, u64 handle, Access access) {
  if (handle - 1 < textures().size()) return textures()[handle - 1];
  emit(checks::bad_access("wild-access", t, handle, access));
  abandon_launch(kIllegalAddress);
}

float from_half(u32 bits) {
  u32 exponent = bits >> 10 & 31, fraction = bits & 1023;
  float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                              : ldexpf(fraction + 1024 * !!exponent, static_cast<int>(exponent ?: 1) - 25);
  return bits & 0x8000 ? -size : size;
}

// As the bits of a register.
u32 decoded(const Texture& texture, const Image& image, const u8* bytes, u32 channel) {
  u32 bits = 0, unused = 32 - 8 * image.channel_size;
  memcpy(&bits, bytes + channel * image.channel_size, image.channel_size);
  if (image.number == Number::is_float) return unused ? as<u32>(from_half(bits)) : bits;
  bool is_signed = image.number == Number::is_signed;
  if (is_signed) bits = static_cast<s32>(bits << unused) >> unused;
  if (!texture.gives_fractions) return bits;
  float value = std::max(static_cast<s32>(bits) / static_cast<float>(-1u >> unused >> is_signed), -1.f);
  if (texture.is_srgb && channel < 3)
    value = value <= 0.04045f ? value / 12.92f : powf((value + 0.055f) / 1.055f, 2.4f);
  return as<u32>(value);
}

// Negative for the border.
s64 addressed(s64 index, s64 size, Addressing addressing) {
  if (index >= 0 && index < size) return index;
  s64 period = addressing == Addressing::mirror ? 2 * size : size, turn = (index % period + period) % period;
  return addressing == Addressing::border  ? -1
         : addressing == Addressing::clamp ? std::clamp<s64>(index, 0, size - 1)
                                           : std::min(turn, 2 * size - 1 - turn);
}

// A weight has eight bits after the point.
float coarse(float fraction) { return floorf(fraction * 256 + 0.5f) / 256; }

class Fetch {
 public:
  Fetch(Thread& t, u32 site, const kb_fetch& asked)
      : t_(t),
        site_(site),
        asked_(asked),
        sides_(asked.sides),
        layer_(asked.layer),
        texture_(object_of(t, asked.texture, {KB_ACCESS(site, 4, KB_READ)})) {
    memcpy(at_, asked.at, sizeof at_);
    if (asked.is_cube) choose_face();
  }

  void give(u32* channels) {
    float level = level_of_detail();
    u32 finer = texture_.filters_levels ? level : level + 0.5f;
    float weight = texture_.filters_levels ? coarse(level - finer) : 0;
    sample(texture_.levels[finer], 1 - weight);
    if (weight) sample(texture_.levels[finer + 1], weight);
    for (u32 i = 0; i < 4; i++) channels[i] = is_blend_ ? as<u32>(static_cast<float>(sums_[i])) : bits_[i];
    shadows::give_nothing();
    for (u32 i = 0; kb_has_junk && i < 4; i++) kb_give(4 * i, 4, junk_[i]);
  }

 private:
  void choose_face() {
    auto [x, y, z] = at_;
    u32 axis = fabsf(x) > fabsf(y) && fabsf(x) > fabsf(z) ? 0 : fabsf(y) > fabsf(z) ? 1 : 2;
    u32 face = 2 * axis + (at_[axis] < 0);
    float s[] = {-z, z, x, x, x, -x}, t[] = {-y, -y, z, -z, -y, -y}, major = fabsf(at_[axis]);
    at_[0] = (s[face] / major + 1) / 2, at_[1] = (t[face] / major + 1) / 2;
    sides_ = 2;
    layer_ = std::min(layer_, texture_.levels[0].sides[2] / 6 - 1) * 6 + face;
  }

  float level_of_detail() const {
    if (texture_.levels.size() == 1) return 0;
    float longest = 0;
    for (const auto& gradient : asked_.gradients) {
      float squares = 0;
      for (u32 i = 0; i < sides_; i++) squares += powf(gradient[i] * texture_.levels[0].sides[i], 2);
      longest = std::max(longest, squares);
    }
    float level = (longest ? log2f(longest) / 2 : asked_.level) + texture_.level_bias;
    level = fminf(fmaxf(level, texture_.least_level), texture_.greatest_level);
    return std::clamp<float>(level, 0, texture_.levels.size() - 1);
  }

  void sample(const Image& image, float share) {
    bool filters =
        (texture_.filters || asked_.gathered) && !texture_.is_buffer && !asked_.has_integer_coordinates;
    s64 first[3] = {0, 0, std::min(layer_, image.sides[2] - 1)};
    float fractions[3] = {};
    for (u32 i = 0; i < sides_; i++) {
      float x =
          at_[i] * (texture_.has_unit_coordinates || asked_.is_cube ? image.sides[i] : 1) - filters * 0.5f;
      x = x == x ? std::clamp(x, -0x1p40f, 0x1p40f) : 0;
      first[i] =
          asked_.has_integer_coordinates ? static_cast<s32>(asked_.at[i]) : static_cast<s64>(floorf(x));
      fractions[i] = filters ? coarse(x - floorf(x)) : 0;
    }
    if (asked_.gathered) return gather(image, first);
    for (u32 corner = 0; corner < 1u << sides_ * filters; corner++) {
      double weight = share;
      for (u32 i = 0; i < sides_; i++) weight *= corner >> i & 1 ? fractions[i] : 1 - fractions[i];
      if (!weight) continue;
      is_blend_ |= weight != 1;
      read(image, first, corner);
      for (u32 i = 0; i < 4; i++) sums_[i] += weight * as<float>(bits_[i]);
    }
  }

  // PTX ISA, tld4: against the clock, from the lower left.
  void gather(const Image& image, const s64* first) {
    u32 values[4], junk[4], count = 0;
    for (u32 corner : {2, 3, 1, 0}) {
      read(image, first, corner);
      values[count] = bits_[asked_.gathered - 1];
      junk[count++] = std::exchange(junk_[asked_.gathered - 1], 0);
    }
    std::copy_n(values, 4, bits_), std::copy_n(junk, 4, junk_);
  }

  void read(const Image& image, const s64* first, u32 corner) {
    s64 index[3] = {first[0], first[1], first[2]};
    for (u32 i = 0; i < sides_; i++) {
      Addressing addressing = asked_.is_cube ? Addressing::clamp : texture_.addressing[i];
      if ((index[i] = addressed(index[i] + (corner >> i & 1), image.sides[i], addressing)) >= 0) continue;
      std::copy_n(texture_.border, 4, bits_);
      return;
    }
    u64 address = image.row_at(index[1], index[2]) + index[0] * image.texel_size();
    auto* bytes =
        static_cast<const u8*>(kb_read(&t_, address, KB_ACCESS(site_, image.texel_size(), KB_READ)));
    for (u32 i = 0; i < 4; i++) bits_[i] = i < image.channels ? decoded(texture_, image, bytes, i) : 0;
    for (u32 i = 0; kb_has_junk && i < image.channels; i++)
      junk_[i] = std::max(junk_[i], KB_SPOILED(KB_GIVEN(image.channel_size, i)));
  }

  Thread& t_;
  u32 site_;
  const kb_fetch& asked_;
  u32 sides_, layer_;
  const Texture& texture_;
  float at_[3];
  u32 bits_[4] = {}, junk_[4] = {};
  double sums_[4] = {};
  bool is_blend_ = false;
};

}  // namespace
}  // namespace kb::texturing

void kb_texture(kb_thread* t, u32 site, const kb_fetch* fetch, u32* channels) {
  kb::texturing::Fetch(kb::thread_of(t), site, *fetch).give(channels);
}

u64 kb_surface(kb_thread* thread, u32 bits, u64 surface, s32 byte, s32 y, s32 z, kb_boundary boundary) {
  using namespace kb;
  Thread& t = thread_of(thread);
  Access access{bits};
  const Image& image = texturing::object_of(t, surface, access).levels[0];
  s64 at[] = {byte, y, z}, width = image.sides[0] * image.texel_size();
  s64 last[] = {width - access.size(), image.sides[1] - 1, image.sides[2] - 1};
  shadows::give_nothing();
  for (u32 i = 0; i < 3; i++) {
    if (at[i] >= 0 && at[i] <= last[i]) continue;
    if (boundary == KB_ZERO) return 0;
    if (boundary == KB_TRAP || last[i] < 0) {
      emit(messages::OutsideSurface{
          .kind = "outside-surface",
          .access = checks::describe(t, access.site(), access.kind()),
          .at = {static_cast<u32>(byte), static_cast<u32>(y), static_cast<u32>(z)},
          .sides_in_bytes = {static_cast<u32>(width), image.sides[1], image.sides[2]}});
      abandon_launch(kIllegalAddress);
    }
    at[i] = std::clamp<s64>(at[i], 0, last[i]);
  }
  return image.row_at(at[1], at[2]) + at[0];
}
