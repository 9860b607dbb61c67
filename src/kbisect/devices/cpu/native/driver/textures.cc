// Arrays, the copies that can reach them, and texture and surface objects.
#include <cstring>

#include "api/arrays.h"
#include "api/copies.h"
#include "driver/driver.h"

using namespace kb;

namespace {

cudaChannelFormatDesc format_of(CUarray_format format, unsigned channels) {
  if (format > CU_AD_FORMAT_FLOAT) refuse("the array format " + std::to_string(format) + " is not supported");
  bool is_float = format >= CU_AD_FORMAT_HALF, is_signed = format >= CU_AD_FORMAT_SIGNED_INT8;
  int bits =
      is_float ? format : 8 << (format - (is_signed ? CU_AD_FORMAT_SIGNED_INT8 : CU_AD_FORMAT_UNSIGNED_INT8));
  return {bits, bits * (channels > 1), bits * (channels > 2), bits * (channels > 3),
          is_float    ? cudaChannelFormatKindFloat
          : is_signed ? cudaChannelFormatKindSigned
                      : cudaChannelFormatKindUnsigned};
}

cudaResourceDesc resource_of(const CUDA_RESOURCE_DESC& given) {
  cudaResourceDesc resource = {};
  resource.resType = static_cast<cudaResourceType>(given.resType);
  if (const auto& it = given.res.linear; given.resType == CU_RESOURCE_TYPE_LINEAR)
    resource.res.linear = {reinterpret_cast<void*>(it.devPtr), format_of(it.format, it.numChannels),
                           it.sizeInBytes};
  else if (const auto& it = given.res.pitch2D; given.resType == CU_RESOURCE_TYPE_PITCH2D)
    resource.res.pitch2D = {reinterpret_cast<void*>(it.devPtr), format_of(it.format, it.numChannels),
                            it.width, it.height, it.pitchInBytes};
  else
    resource.res.array.array = reinterpret_cast<cudaArray_t>(given.res.array.hArray);
  return resource;
}

cudaPitchedPtr end_of(CUmemorytype type, const void* host, CUdeviceptr device, CUarray handle, size_t pitch,
                      size_t rows) {
  if (type != CU_MEMORYTYPE_ARRAY)
    return {type == CU_MEMORYTYPE_HOST ? const_cast<void*>(host) : reinterpret_cast<void*>(device), pitch,
            pitch, rows};
  const Array* array = array_of(reinterpret_cast<cudaArray_t>(handle));
  if (!array) return {};
  return {reinterpret_cast<void*>(array->image.address), array->image.pitch, array->image.pitch,
          array->image.sides[1]};
}

template <class Copy>
cudaMemcpy3DParms planar(const Copy& it) {
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = end_of(it.srcMemoryType, it.srcHost, it.srcDevice, it.srcArray, it.srcPitch, 0);
  copy.dstPtr = end_of(it.dstMemoryType, it.dstHost, it.dstDevice, it.dstArray, it.dstPitch, 0);
  copy.srcPos = {it.srcXInBytes, it.srcY, 0}, copy.dstPos = {it.dstXInBytes, it.dstY, 0};
  copy.extent = {it.WidthInBytes, it.Height, 1}, copy.kind = cudaMemcpyDefault;
  return copy;
}

cudaMemcpy3DParms spatial(const CUDA_MEMCPY3D& it) {
  cudaMemcpy3DParms copy = planar(it);
  copy.srcPos.z = it.srcZ, copy.dstPos.z = it.dstZ, copy.extent.depth = it.Depth;
  copy.srcPtr.ysize = copy.srcPtr.ysize ?: it.srcHeight,
  copy.dstPtr.ysize = copy.dstPtr.ysize ?: it.dstHeight;
  return copy;
}

}  // namespace

KB_EXPORT CUresult cuArray3DCreate(CUarray* out, const CUDA_ARRAY3D_DESCRIPTOR* it) {
  cudaChannelFormatDesc format = format_of(it->Format, it->NumChannels);
  return result(cudaMalloc3DArray(reinterpret_cast<cudaArray_t*>(out), &format,
                                  {it->Width, it->Height, it->Depth}, it->Flags));
}
KB_EXPORT CUresult cuArrayCreate(CUarray* out, const CUDA_ARRAY_DESCRIPTOR* it) {
  CUDA_ARRAY3D_DESCRIPTOR flat{it->Width, it->Height, 0, it->Format, it->NumChannels, 0};
  return cuArray3DCreate(out, &flat);
}
KB_EXPORT CUresult cuArrayDestroy(CUarray array) {
  return result(cudaFreeArray(reinterpret_cast<cudaArray_t>(array)));
}

KB_EXPORT CUresult cuMemcpy2D(const CUDA_MEMCPY2D* it) {
  Call call;
  return result(copy_volume(call, planar(*it), nullptr, Waits::yes));
}
KB_EXPORT CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D* it) { return cuMemcpy2D(it); }
KB_EXPORT CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* it, CUstream stream) {
  Call call;
  return result(copy_volume(call, planar(*it), stream, Waits::no));
}
KB_EXPORT CUresult cuMemcpy3D(const CUDA_MEMCPY3D* it) {
  Call call;
  return result(copy_volume(call, spatial(*it), nullptr, Waits::yes));
}
KB_EXPORT CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* it, CUstream stream) {
  Call call;
  return result(copy_volume(call, spatial(*it), stream, Waits::no));
}

KB_EXPORT CUresult cuTexObjectCreate(CUtexObject* out, const CUDA_RESOURCE_DESC* given,
                                     const CUDA_TEXTURE_DESC* it, const CUDA_RESOURCE_VIEW_DESC* view) {
  cudaTextureDesc how = {};
  memcpy(how.addressMode, it->addressMode, sizeof how.addressMode);
  memcpy(how.borderColor, it->borderColor, sizeof how.borderColor);
  how.filterMode = static_cast<cudaTextureFilterMode>(it->filterMode);
  how.mipmapFilterMode = static_cast<cudaTextureFilterMode>(it->mipmapFilterMode);
  how.mipmapLevelBias = it->mipmapLevelBias;
  how.minMipmapLevelClamp = it->minMipmapLevelClamp, how.maxMipmapLevelClamp = it->maxMipmapLevelClamp;
  how.readMode = it->flags & CU_TRSF_READ_AS_INTEGER ? cudaReadModeElementType : cudaReadModeNormalizedFloat;
  how.normalizedCoords = it->flags & CU_TRSF_NORMALIZED_COORDINATES;
  how.sRGB = it->flags & CU_TRSF_SRGB, how.seamlessCubemap = it->flags & CU_TRSF_SEAMLESS_CUBEMAP;
  cudaResourceDesc resource = resource_of(*given);
  return result(
      cudaCreateTextureObject(out, &resource, &how, reinterpret_cast<const cudaResourceViewDesc*>(view)));
}
KB_EXPORT CUresult cuSurfObjectCreate(CUsurfObject* out, const CUDA_RESOURCE_DESC* given) {
  cudaResourceDesc resource = resource_of(*given);
  return result(cudaCreateSurfaceObject(out, &resource));
}
KB_EXPORT CUresult cuTexObjectDestroy(CUtexObject texture) {
  return result(cudaDestroyTextureObject(texture));
}
KB_EXPORT CUresult cuSurfObjectDestroy(CUsurfObject surface) {
  return result(cudaDestroySurfaceObject(surface));
}
