// CUDA arrays, and the copies to and from them.
#include "api/arrays.h"

#include "api/copies.h"

namespace kb {
namespace {

struct Arrays {
  std::map<const void*, std::unique_ptr<Array>> plain;
  std::map<const void*, std::unique_ptr<std::vector<cudaArray_t>>> mipmapped;
};

Arrays& arrays() { return immortal<Arrays>(); }

template <class Handle, class Owners, class T>
Handle kept_in(Owners& owners, T value) {
  auto owner = std::make_unique<T>(std::move(value));
  T* place = owner.get();
  owners[place] = std::move(owner);
  return reinterpret_cast<Handle>(place);
}

bool without_array(cudaArray_t& handle, cudaPos& at, cudaPitchedPtr& pointer, cudaExtent extent) {
  if (!handle) return true;
  const Image& image = array_of(std::exchange(handle, nullptr))->image;
  at.x *= image.texel_size();
  pointer = {reinterpret_cast<void*>(image.address), image.pitch, image.pitch, image.sides[1]};
  return at.x + extent.width <= image.pitch && at.y + extent.height <= image.sides[1] &&
         at.z + extent.depth <= image.sides[2];
}

// One end of a copy whose places and widths are in bytes.
struct End {
  void* start = nullptr;
  size_t pitch = 0;

  End(const void* pointer, size_t pitch) : start(const_cast<void*>(pointer)), pitch(pitch) {}
  // With no rows, the bytes run on from one row to the next.
  End(cudaArray_const_t handle, size_t x, size_t y, size_t width, size_t rows) {
    const Array* array = array_of(handle);
    if (!array || (rows && (x + width > array->image.pitch || y + rows > array->image.sides[1]))) return;
    start = reinterpret_cast<void*>(array->image.row_at(y, 0) + x), pitch = array->image.pitch;
  }
};

cudaError_t copy_ends(const Call& call, End to, End from, size_t width, size_t rows, cudaMemcpyKind kind,
                      cudaStream_t stream, Waits waits) {
  if (!to.start || !from.start) return call.require(false);
  return copy_rows(call, to.start, to.pitch, from.start, from.pitch, width, rows, kind, stream, waits);
}

}  // namespace

const Array* array_of(cudaArray_const_t handle) {
  auto found = arrays().plain.find(handle);
  return found == arrays().plain.end() ? nullptr : found->second.get();
}

std::vector<Image> levels_of(cudaMipmappedArray_const_t handle) {
  std::vector<Image> levels;
  if (auto found = arrays().mipmapped.find(handle); found != arrays().mipmapped.end())
    for (cudaArray_t level : *found->second) levels.push_back(array_of(level)->image);
  return levels;
}

std::optional<Image> image_of(const cudaChannelFormatDesc& format, cudaExtent extent) {
  if (format.f > cudaChannelFormatKindNone)
    refuse("the channel format " + std::to_string(format.f) + " is not supported");
  u32 bits = format.x, channels = format.w ? 4 : format.y ? 2 : 1;
  if (format.f == cudaChannelFormatKindNone || (bits != 32 && bits != 16 && bits != 8) ||
      (format.f == cudaChannelFormatKindFloat && bits == 8) ||
      static_cast<u32>(format.y + format.z + format.w) != bits * (channels - 1) || !extent.width ||
      (extent.width | extent.height | extent.depth) >> 31)
    return {};
  u32 width = extent.width, height = extent.height ?: 1, depth = extent.depth ?: 1;
  return Image{0,        u64{width} * channels * bits / 8, {width, height, depth}, channels,
               bits / 8, static_cast<Number>(format.f)};
}

bool without_arrays(cudaMemcpy3DParms& copy) {
  for (cudaArray_t handle : {copy.srcArray, copy.dstArray})
    if (handle && !array_of(handle)) return false;
  if (const Array* either = array_of(copy.srcArray ?: copy.dstArray))
    copy.extent.width *= either->image.texel_size();
  return without_array(copy.srcArray, copy.srcPos, copy.srcPtr, copy.extent) &&
         without_array(copy.dstArray, copy.dstPos, copy.dstPtr, copy.extent);
}

}  // namespace kb

using namespace kb;

KB_EXPORT cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w,
                                                      cudaChannelFormatKind kind) {
  return {x, y, z, w, kind};
}

KB_EXPORT cudaError_t cudaMalloc3DArray(cudaArray_t* out, const cudaChannelFormatDesc* format,
                                        cudaExtent extent, unsigned flags) {
  Call call;
  if (flags & (cudaArraySparse | cudaArrayDeferredMapping)) refuse("a sparse array is not supported");
  std::optional<Image> image = image_of(*format, extent);
  if (!image) return call.fail(extent.width ? cudaErrorInvalidChannelDescriptor : cudaErrorInvalidValue);
  if ((flags & cudaArrayCubemap) && (extent.width != extent.height || image->sides[2] % 6))
    return call.require(false);
  if (cudaError_t error =
          cudaMalloc(reinterpret_cast<void**>(&image->address), image->row_at(0, image->sides[2])))
    return error;
  return call.answer(out, kept_in<cudaArray_t>(arrays().plain, Array{*image, *format, extent, flags}));
}

KB_EXPORT cudaError_t cudaMallocArray(cudaArray_t* out, const cudaChannelFormatDesc* format, size_t width,
                                      size_t height, unsigned flags) {
  return cudaMalloc3DArray(out, format, {width, height, 0}, flags);
}

KB_EXPORT cudaError_t cudaFreeArray(cudaArray_t handle) {
  Call call;
  auto gone = arrays().plain.extract(handle);
  return gone ? cudaFree(reinterpret_cast<void*>(gone.mapped()->image.address)) : call.require(!handle);
}

KB_EXPORT cudaError_t cudaMallocMipmappedArray(cudaMipmappedArray_t* out, const cudaChannelFormatDesc* format,
                                               cudaExtent extent, unsigned count, unsigned flags) {
  Call call;
  std::vector<cudaArray_t> levels;
  bool keeps_depth = flags & (cudaArrayLayered | cudaArrayCubemap);
  for (bool can_shrink = true; can_shrink && levels.size() < (count ?: 1);) {
    if (cudaError_t error = cudaMalloc3DArray(&levels.emplace_back(), format, extent, flags)) return error;
    can_shrink = false;
    for (size_t* side : {&extent.width, &extent.height, &extent.depth})
      if (*side > 1 && (side != &extent.depth || !keeps_depth)) *side /= 2, can_shrink = true;
  }
  return call.answer(out, kept_in<cudaMipmappedArray_t>(arrays().mipmapped, levels));
}

KB_EXPORT cudaError_t cudaGetMipmappedArrayLevel(cudaArray_t* out, cudaMipmappedArray_const_t handle,
                                                 unsigned level) {
  Call call;
  return level < levels_of(handle).size() ? call.answer(out, (*arrays().mipmapped[handle])[level])
                                          : call.require(false);
}

KB_EXPORT cudaError_t cudaFreeMipmappedArray(cudaMipmappedArray_t handle) {
  Call call;
  auto gone = arrays().mipmapped.extract(handle);
  for (size_t i = 0; gone && i < gone.mapped()->size(); i++) cudaFreeArray((*gone.mapped())[i]);
  return call.require(gone || !handle);
}

KB_EXPORT cudaError_t cudaArrayGetInfo(cudaChannelFormatDesc* format, cudaExtent* extent, unsigned* flags,
                                       cudaArray_t handle) {
  Call call;
  const Array* array = array_of(handle);
  if (array && format) *format = array->format;
  if (array && extent) *extent = array->extent;
  if (array && flags) *flags = array->flags;
  return call.require(array);
}

KB_EXPORT cudaError_t cudaGetChannelDesc(cudaChannelFormatDesc* format, cudaArray_const_t handle) {
  return cudaArrayGetInfo(format, nullptr, nullptr, const_cast<cudaArray_t>(handle));
}

#define KB_ARRAY_COPY(name, to, from, rows, ...)                                             \
  KB_EXPORT cudaError_t name(__VA_ARGS__, cudaMemcpyKind kind) {                             \
    Call call;                                                                               \
    return copy_ends(call, End to, End from, width, rows, kind, nullptr, Waits::yes);        \
  }                                                                                          \
  KB_EXPORT cudaError_t name##Async(__VA_ARGS__, cudaMemcpyKind kind, cudaStream_t stream) { \
    Call call;                                                                               \
    return copy_ends(call, End to, End from, width, rows, kind, stream, Waits::no);          \
  }

KB_ARRAY_COPY(cudaMemcpy2DToArray, (array, x, y, width, rows), (pointer, pitch), rows, cudaArray_t array,
              size_t x, size_t y, const void* pointer, size_t pitch, size_t width, size_t rows)
KB_ARRAY_COPY(cudaMemcpy2DFromArray, (pointer, pitch), (array, x, y, width, rows), rows, void* pointer,
              size_t pitch, cudaArray_const_t array, size_t x, size_t y, size_t width, size_t rows)
KB_ARRAY_COPY(cudaMemcpyToArray, (array, x, y, width, 0), (pointer, width), 1, cudaArray_t array, size_t x,
              size_t y, const void* pointer, size_t width)
KB_ARRAY_COPY(cudaMemcpyFromArray, (pointer, width), (array, x, y, width, 0), 1, void* pointer,
              cudaArray_const_t array, size_t x, size_t y, size_t width)

KB_EXPORT cudaError_t cudaMemcpy2DArrayToArray(cudaArray_t to, size_t to_x, size_t to_y,
                                               cudaArray_const_t from, size_t from_x, size_t from_y,
                                               size_t width, size_t rows, cudaMemcpyKind kind) {
  Call call;
  return copy_ends(call, {to, to_x, to_y, width, rows}, {from, from_x, from_y, width, rows}, width, rows,
                   kind, nullptr, Waits::yes);
}
