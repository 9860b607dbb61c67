// Texture and surface objects.
#include <cstring>

#include "api/arrays.h"

using namespace kb;

namespace {

struct Described {
  cudaResourceDesc resource;
  cudaTextureDesc sampling;
};

std::map<u64, Described>& live_objects() { return immortal<std::map<u64, Described>>(); }

// None if the resource is not valid.
std::vector<Image> images_of(const cudaResourceDesc& resource) {
  const auto& it = resource.res;
  if (resource.resType == cudaResourceTypeMipmappedArray) return levels_of(it.mipmap.mipmap);
  if (resource.resType == cudaResourceTypeArray) {
    const Array* array = array_of(it.array.array);
    return array ? std::vector{array->image} : std::vector<Image>();
  }
  bool is_buffer = resource.resType == cudaResourceTypeLinear;
  std::optional<Image> image = is_buffer
                                   ? image_of(it.linear.desc, {1, 0, 0})
                                   : image_of(it.pitch2D.desc, {it.pitch2D.width, it.pitch2D.height, 0});
  if (!image || (!is_buffer && (it.pitch2D.pitchInBytes < image->pitch || it.pitch2D.pitchInBytes % 32)))
    return {};
  image->address = address_of(is_buffer ? it.linear.devPtr : it.pitch2D.devPtr);
  if (is_buffer) image->sides[0] = it.linear.sizeInBytes / image->texel_size();
  if (!is_buffer) image->pitch = it.pitch2D.pitchInBytes;
  return image->address && image->sides[0] ? std::vector{*image} : std::vector<Image>();
}

// The runtime's manual of cudaCreateTextureObject says which settings count for which resource.
cudaError_t set_sampling(Texture& texture, const cudaTextureDesc& how) {
  if (how.seamlessCubemap) refuse("a seamless cubemap is not supported");
  const Image& image = texture.levels[0];
  texture.gives_fractions = how.readMode == cudaReadModeNormalizedFloat && image.number != Number::is_float &&
                            image.channel_size < 4;
  texture.is_srgb = how.sRGB;
  if (texture.is_buffer) return std::fill_n(texture.addressing, 3, Addressing::border), cudaSuccess;
  texture.has_unit_coordinates = how.normalizedCoords;
  texture.filters = how.filterMode == cudaFilterModeLinear;
  texture.filters_levels = how.mipmapFilterMode == cudaFilterModeLinear;
  texture.level_bias = how.mipmapLevelBias;
  texture.least_level = how.minMipmapLevelClamp, texture.greatest_level = how.maxMipmapLevelClamp;
  memcpy(texture.border, how.borderColor, sizeof texture.border);
  for (u32 i = 0; i < 3; i++)
    texture.addressing[i] = how.normalizedCoords || how.addressMode[i] == cudaAddressModeBorder
                                ? static_cast<Addressing>(how.addressMode[i])
                                : Addressing::clamp;
  bool gives_floats = texture.gives_fractions || image.number == Number::is_float;
  return texture.filters && !gives_floats ? cudaErrorInvalidFilterSetting : cudaSuccess;
}

cudaError_t create_object(const Call& call, unsigned long long* out, Described described) {
  Texture texture{images_of(described.resource), described.resource.resType == cudaResourceTypeLinear};
  if (texture.levels.empty()) return call.require(false);
  if (cudaError_t error = set_sampling(texture, described.sampling)) return call.fail(error);
  textures().push_back(std::move(texture));
  live_objects()[textures().size()] = described;
  return call.answer(out, textures().size());
}

template <class T>
cudaError_t tell_part(const Call& call, u64 handle, T* out, T Described::*part) {
  auto found = live_objects().find(handle);
  return found == live_objects().end() ? call.require(false) : call.answer(out, found->second.*part);
}

}  // namespace

KB_EXPORT cudaError_t cudaCreateTextureObject(cudaTextureObject_t* out, const cudaResourceDesc* resource,
                                              const cudaTextureDesc* sampling,
                                              const cudaResourceViewDesc* view) {
  Call call;
  if (view) refuse("a texture's resource view is not supported");
  return resource && sampling ? create_object(call, out, {*resource, *sampling}) : call.require(false);
}

KB_EXPORT cudaError_t cudaCreateSurfaceObject(cudaSurfaceObject_t* out, const cudaResourceDesc* resource) {
  Call call;
  return resource && resource->resType == cudaResourceTypeArray ? create_object(call, out, {*resource, {}})
                                                                : call.require(false);
}

KB_EXPORT cudaError_t cudaDestroyTextureObject(cudaTextureObject_t handle) {
  Call call;
  live_objects().erase(handle);
  return call.done();
}
KB_EXPORT cudaError_t cudaDestroySurfaceObject(cudaSurfaceObject_t handle) {
  return cudaDestroyTextureObject(handle);
}

KB_EXPORT cudaError_t cudaGetTextureObjectResourceDesc(cudaResourceDesc* out, cudaTextureObject_t handle) {
  return tell_part(Call(), handle, out, &Described::resource);
}
KB_EXPORT cudaError_t cudaGetSurfaceObjectResourceDesc(cudaResourceDesc* out, cudaSurfaceObject_t handle) {
  return tell_part(Call(), handle, out, &Described::resource);
}
KB_EXPORT cudaError_t cudaGetTextureObjectTextureDesc(cudaTextureDesc* out, cudaTextureObject_t handle) {
  return tell_part(Call(), handle, out, &Described::sampling);
}
