#pragma once
#include "api/call.h"
#include "core/textures.h"

namespace kb {

struct Array {
  Image image;
  cudaChannelFormatDesc format;
  cudaExtent extent;
  unsigned flags;
};

const Array* array_of(cudaArray_const_t handle);  // Null if it is not live, and the next empty.
std::vector<Image> levels_of(cudaMipmappedArray_const_t handle);
// With no place yet. Nothing if a texel cannot have that format.
std::optional<Image> image_of(const cudaChannelFormatDesc& format, cudaExtent extent);
// Names the arrays of a copy by their addresses, and counts in bytes. False if it reaches outside one.
bool without_arrays(cudaMemcpy3DParms& copy);

}  // namespace kb
