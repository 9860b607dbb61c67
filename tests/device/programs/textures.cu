// Textures and surfaces, against the formulas of the CUDA C++ Programming Guide's "Texture Fetching".
#include <cuda_fp16.h>

#include <cmath>
#include <cstring>
#include <vector>

#include "check.h"

template <class Fetch>
__global__ void evaluate(float4* out, Fetch fetch) {
  *out = fetch();
}

template <class Fetch>
float4 value_of(Fetch fetch) {
  static float4* out = managed<float4>(1);
  evaluate<<<1, 1>>>(out, fetch);
  finish();
  return *out;
}
#define FOUR(fetch) value_of([=] __device__() { return fetch; })
#define ONE(fetch) value_of([=] __device__() { return make_float4(fetch, 0, 0, 0); }).x

template <class T>
void upload(cudaArray_t array, cudaExtent extent, std::vector<T> values) {
  cudaMemcpy3DParms copy = {};
  copy.extent = {extent.width, extent.height ?: 1, extent.depth ?: 1};
  copy.srcPtr = {values.data(), extent.width * sizeof(T), extent.width, copy.extent.height};
  copy.dstArray = array, copy.kind = cudaMemcpyHostToDevice;
  CHECK(cudaMemcpy3D(&copy) == cudaSuccess);
}

template <class T>
cudaResourceDesc array_with(cudaExtent extent, std::vector<T> values, unsigned flags = 0,
                            cudaChannelFormatDesc format = cudaCreateChannelDesc<T>()) {
  cudaResourceDesc resource = {cudaResourceTypeArray};
  CHECK(cudaMalloc3DArray(&resource.res.array.array, &format, extent, flags) == cudaSuccess);
  upload(resource.res.array.array, extent, values);
  return resource;
}

std::vector<float> counting(int count) {
  std::vector<float> values(count);
  for (int i = 0; i < count; i++) values[i] = i;
  return values;
}

cudaTextureObject_t texture_of(cudaResourceDesc resource, cudaTextureAddressMode mode = cudaAddressModeClamp,
                               bool filters = false, bool is_unit = false, bool gives_fractions = false) {
  cudaTextureDesc how = {{mode, mode, mode}, cudaTextureFilterMode(filters), cudaTextureReadMode(gives_fractions)};
  how.normalizedCoords = is_unit, how.borderColor[0] = 9;
  how.mipmapFilterMode = how.filterMode, how.maxMipmapLevelClamp = 9;
  cudaTextureObject_t texture;
  CHECK(cudaCreateTextureObject(&texture, &resource, &how, nullptr) == cudaSuccess);
  return texture;
}

void test_addressing_and_filtering() {
  auto line = array_with<float>({4}, {10, 20, 40, 80});
  auto clamps = texture_of(line), has_border = texture_of(line, cudaAddressModeBorder);
  auto wraps = texture_of(line, cudaAddressModeWrap, false, true), mirrors = texture_of(line, cudaAddressModeMirror, false, true);
  auto fetch = [](cudaTextureObject_t texture, float x) { return ONE(tex1D<float>(texture, x)); };
  CHECK(fetch(clamps, 1.99f) == 20 && fetch(clamps, -3) == 10 && fetch(clamps, 4) == 80 && fetch(has_border, 4) == 9);
  CHECK(fetch(wraps, 1.3f) == 20 && fetch(wraps, -0.1f) == 80 && fetch(mirrors, 1.3f) == 40 && fetch(mirrors, -0.1f) == 10);
  CHECK(fetch(texture_of(line, cudaAddressModeWrap), 5) == 80);
  auto filters = texture_of(line, cudaAddressModeClamp, true);
  CHECK(fetch(filters, 1.5f) == 20 && fetch(filters, 1.75f) == 25 && fetch(filters, 0) == 10);
  CHECK(fetch(filters, 1.5f + 1 / 1024.f) == 20);  // A weight has eight bits.
  CHECK(fetch(texture_of(line, cudaAddressModeWrap, true, true), 0) == 45);
}

void test_geometries() {
  auto plane = texture_of(array_with({4, 4}, counting(16), cudaArrayTextureGather), cudaAddressModeClamp, true);
  CHECK(ONE(tex2D<float>(plane, 1.75f, 2)) == 7.25f);
  float4 corners = FOUR(tex2Dgather<float4>(plane, 2, 2));
  CHECK(corners.x == 9 && corners.y == 10 && corners.z == 6 && corners.w == 5);
  auto volume = texture_of(array_with({2, 2, 2}, counting(8)), cudaAddressModeClamp, true);
  CHECK(ONE(tex3D<float>(volume, 1, 0.5f, 1.25f)) == 3.5f);
  auto layers = texture_of(array_with({2, 2, 3}, counting(12), cudaArrayLayered));
  auto lines = texture_of(array_with({2, 0, 3}, counting(6), cudaArrayLayered));
  CHECK(ONE(tex2DLayered<float>(layers, 1, 0, 2)) == 9 && ONE(tex1DLayered<float>(lines, 1, 1)) == 3);
  auto cubes = texture_of(array_with({2, 2, 12}, counting(48), cudaArrayCubemap | cudaArrayLayered), cudaAddressModeClamp, false, true);
  auto cube = texture_of(array_with({2, 2, 6}, counting(24), cudaArrayCubemap), cudaAddressModeClamp, false, true);
  const float kTowards[6][4] = {{2, 1, 1, 0}, {-2, 1, 1, 5}, {1, 2, 1, 11}, {1, -2, 1, 13}, {1, 1, 2, 17}, {1, 1, -2, 20}};
  for (auto* it : kTowards) {
    float x = it[0], y = it[1], z = it[2];
    CHECK(ONE(texCubemap<float>(cube, x, y, z)) == it[3] && ONE(texCubemapLayered<float>(cubes, x, y, z, 1)) == 24 + it[3]);
  }
}

void test_formats_and_linear_memory() {
  auto bytes = array_with<char4>({1}, {{127, -128, -127, 0}});
  auto fractions = texture_of(bytes, cudaAddressModeClamp, false, false, true), whole = texture_of(bytes);
  float4 colour = FOUR(tex1D<float4>(fractions, 0));
  CHECK(colour.x == 1 && colour.y == -1 && colour.z == -1 && colour.w == 0 && ONE(tex1D<char4>(whole, 0).y) == -128);
  auto halves = texture_of(array_with<__half>({1}, {__half(-1.5f)}, 0, cudaCreateChannelDescHalf()));
  CHECK(ONE(tex1D<float>(halves, 0)) == -1.5f);
  cudaResourceDesc buffer = {cudaResourceTypeLinear}, pitched = {cudaResourceTypePitch2D};
  float* memory;
  size_t pitch;
  cudaMallocPitch(&memory, &pitch, 16, 2);
  cudaMemcpy2D(memory, pitch, counting(8).data(), 16, 16, 2, cudaMemcpyHostToDevice);
  buffer.res.linear = {memory, cudaCreateChannelDesc<float>(), 12};
  pitched.res.pitch2D = {memory, cudaCreateChannelDesc<float>(), 4, 2, pitch};
  auto flat = texture_of(buffer), rows = texture_of(pitched);
  CHECK(ONE(tex1Dfetch<float>(flat, 2)) == 2 && ONE(tex1Dfetch<float>(flat, 3)) == 0 && ONE(tex2D<float>(rows, 2, 1)) == 6);
}

void test_mipmaps() {
  cudaResourceDesc resource = {cudaResourceTypeMipmappedArray};
  auto format = cudaCreateChannelDesc<float>();
  CHECK(cudaMallocMipmappedArray(&resource.res.mipmap.mipmap, &format, {4, 4}, 3) == cudaSuccess);
  for (size_t level = 0, side = 4; side; level++, side /= 2) {
    cudaArray_t array;
    CHECK(cudaGetMipmappedArrayLevel(&array, resource.res.mipmap.mipmap, level) == cudaSuccess);
    upload(array, {side, side}, std::vector<float>(side * side, 8 * level));
  }
  auto nearest = texture_of(resource, cudaAddressModeClamp, false, true), blends = texture_of(resource, cudaAddressModeClamp, true, true);
  CHECK(ONE(tex2DLod<float>(nearest, 0.5f, 0.5f, 1.25f)) == 8 && ONE(tex2DLod<float>(blends, 0.5f, 0.5f, 1.25f)) == 10);
  CHECK(ONE(tex2DLod<float>(blends, 0, 0, 7)) == 16 && ONE(tex2DGrad<float>(nearest, 0, 0, {0.5f, 0}, {0, 0.25f})) == 8);
}

__global__ void paint(cudaSurfaceObject_t surface, int x) {
  surf2Dwrite(50.f, surface, x, 1);
  surf2Dwrite(60.f, surface, 64, 0, cudaBoundaryModeZero);
}

cudaSurfaceObject_t surface_of(cudaResourceDesc resource) {
  cudaSurfaceObject_t surface;
  CHECK(cudaCreateSurfaceObject(&surface, &resource) == cudaSuccess);
  return surface;
}

void test_surfaces(int x) {
  auto image = array_with({4, 2}, counting(8), cudaArraySurfaceLoadStore);
  auto plane = surface_of(image), layers = surface_of(array_with({2, 2, 3}, counting(12), cudaArraySurfaceLoadStore | cudaArrayLayered));
  paint<<<1, 1>>>(plane, x);
  CHECK(ONE(surf2Dread<float>(plane, 8, 1)) == 50 && ONE(surf2Dread<float>(plane, 64, 0, cudaBoundaryModeClamp)) == 3);
  CHECK(ONE(surf2Dread<float>(plane, 4, 7, cudaBoundaryModeZero)) == 0 && ONE(surf2DLayeredread<float>(layers, 4, 0, 2)) == 9);
  float back[2];
  CHECK(cudaMemcpy2DFromArray(back, 8, image.res.array.array, 4, 1, 8, 1, cudaMemcpyDeviceToHost) == cudaSuccess);
  CHECK(back[0] == 5 && back[1] == 50);
}

void fetch_what_nothing_wrote() {
  cudaResourceDesc resource = {cudaResourceTypeArray};
  auto format = cudaCreateChannelDesc<float>();
  cudaMallocArray(&resource.res.array.array, &format, 4, 4);
  auto texture = texture_of(resource);
  ONE(tex2D<float>(texture, 1, 1) + 1);
}

int main(int count, char** arguments) {
  if (count > 1) return strcmp(arguments[1], "unwritten") ? test_surfaces(16) : fetch_what_nothing_wrote(), 0;
  test_addressing_and_filtering();
  test_geometries();
  test_formats_and_linear_memory();
  test_mipmaps();
  test_surfaces(8);
  std::puts("right");
}
