// Bulk and tensor copies.
#include <cmath>

#include "driver.h"
#include "hopper.h"

constexpr int kWidth = 40, kHeight = 20, kDepth = 3;

CUtensorMap map_of(float* data, int rank, std::initializer_list<uint32_t> box, int swizzle = 0, uint32_t step = 1,
                   bool fills_with_nans = false) {
  CUtensorMap map;
  uint64_t sides[] = {kWidth, kHeight, kDepth}, strides[] = {4 * kWidth, 4 * kWidth * kHeight};
  uint32_t steps[] = {1, step, 1};
  CHECK(DRIVER(cuTensorMapEncodeTiled)(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, rank, data, sides, strides, box.begin(),
                                       steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CUtensorMapSwizzle(swizzle),
                                       CU_TENSOR_MAP_L2_PROMOTION_NONE,
                                       CUtensorMapFloatOOBfill(fills_with_nans)) == CUDA_SUCCESS);
  return map;
}

__device__ void load_box(const CUtensorMap* map, int3 corner, int count, float* out) {
  __shared__ alignas(1024) float box[1024];
  __shared__ Mbarrier full;
  full.init(1);
  full.arrive_and_expect(4 * count);
  PTX("cp.async.bulk.tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];",
      "r"(at(box)), "l"(map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(at(&full)));
  full.wait(0);
  for (int i = 0; i < count; i++) out[i] = box[i];
}

__global__ void load(const __grid_constant__ CUtensorMap map, int3 corner, int count, float* out) {
  PTX("prefetch.tensormap [%0];", "l"(&map));
  load_box(&map, corner, count, out);
}

float element(const float* data, int x, int y, int z) {
  return x >= 0 && x < kWidth && y >= 0 && y < kHeight && z < kDepth ? data[(z * kHeight + y) * kWidth + x] : 0;
}

void test_loads(float* data, float* out) {
  for (int3 corner : {int3{4, 2, 0}, int3{-4, -1, 1}, int3{36, 18, 2}}) {
    load<<<1, 1>>>(map_of(data, 3, {8, 4, 2}), corner, 64, out);
    finish();
    for (int i = 0; i < 64; i++) CHECK(out[i] == element(data, corner.x + i % 8, corner.y + i / 8 % 4, corner.z + i / 32));
  }
  load<<<1, 1>>>(map_of(data, 3, {4, 7, 1}, 0, 3, true), {0, 15, 0}, 12, out);
  finish();
  CHECK(out[1] == element(data, 1, 15, 0) && out[6] == element(data, 2, 18, 0) && std::isnan(out[8]));
  // CUDA C++ Programming Guide, "The Swizzle Modes": a chunk's column is xored with its row of 128 bytes.
  for (uint32_t mode = 1, width = 8; mode <= 3; mode++, width *= 2) {
    load<<<1, 1>>>(map_of(data, 3, {width, 16, 1}, mode), {0, 0, 0}, 16 * width, out);
    finish();
    for (uint32_t i = 0; i < 16 * width; i++)
      CHECK(out[(i / 4 ^ i / 32 % (1 << mode)) * 4 + i % 4] == element(data, i % width, i / width, 0));
  }
}

__global__ void load_with_new_map(const CUtensorMap* old, CUtensorMap* fresh, float* data, float* out) {
  __shared__ alignas(128) CUtensorMap map;
  if (!threadIdx.x) {
    map = *old;
    PTX("tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;", "r"(at(&map)), "l"(data));
    PTX("tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], 1, 2;", "r"(at(&map)));
    PTX("tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [%0], 0, 4;", "r"(at(&map)));
  }
  __syncwarp();
  PTX("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;",
      "l"(fresh), "r"(at(&map)));
  PTX("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;", "l"(fresh));
  if (!threadIdx.x) load_box(fresh, {0, 0, 0}, 16, out);
}

__global__ void __cluster_dims__(4, 1, 1) multicast(const __grid_constant__ CUtensorMap map, float* out) {
  __shared__ alignas(128) float box[32];
  __shared__ Mbarrier full;
  full.init(1);
  sync_cluster();
  if (blockIdx.x == 2)
    PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
        "[%0], [%1, {0, 1}], [%2], %3;",
        "r"(at(box)), "l"(&map), "r"(at(&full)), "h"(uint16_t(0b1011)));
  if (blockIdx.x != 2) full.arrive_and_expect(sizeof box), full.wait(0);
  out[blockIdx.x] = blockIdx.x == 2 ? -1 : box[9];
  sync_cluster();
}

__global__ void store(const __grid_constant__ CUtensorMap map, int* numbers) {
  __shared__ alignas(128) float box[32];
  __shared__ alignas(16) int some[4];
  box[threadIdx.x] = 1 + threadIdx.x;
  if (threadIdx.x < 4) some[threadIdx.x] = threadIdx.x - 2;
  fence_proxy();
  __syncthreads();
  if (threadIdx.x) return;
  PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {36, 18}], [%1];", "l"(&map), "r"(at(box)));
  for (int twice = 0; twice < 2; twice++)
    PTX("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {0, 0}], [%1];", "l"(&map), "r"(at(box)));
  PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.min.s32 [%0], [%1], 16;", "l"(numbers), "r"(at(some)));
  STORE_BULK(numbers + 4, some, 16);
  PTX("cp.async.bulk.wait_group 0;");
  numbers[8] = numbers[7];
}

int main() {
  need_hopper();
  float *data = managed<float>(kWidth * kHeight * kDepth), *out = managed<float>(kWidth * kHeight * kDepth);
  for (int i = 0; i < kWidth * kHeight * kDepth; i++) data[i] = i + 1;
  test_loads(data, out);

  CUtensorMap* maps = managed<CUtensorMap>(2);
  maps[0] = map_of(out, 3, {8, 4, 1});
  load_with_new_map<<<1, 32>>>(maps, maps + 1, data, out);
  finish();
  CHECK(out[3] == data[3] && out[5] == data[kWidth + 1] && out[8] == 0);

  multicast<<<4, 1>>>(map_of(data, 2, {8, 4}), out);
  finish();
  CHECK(out[0] == data[2 * kWidth + 1] && out[1] == out[0] && out[2] == -1 && out[3] == out[0]);

  float* zeros = managed<float>(kWidth * kHeight * kDepth);
  int* numbers = managed<int>(9);
  store<<<1, 32>>>(map_of(zeros, 2, {8, 4}), numbers);
  finish();
  CHECK(zeros[19 * kWidth + 39] == 12 && zeros[19 * kWidth] == 0 && zeros[20 * kWidth + 36] == 0);
  CHECK(zeros[kWidth + 2] == 22 && numbers[0] == -2 && numbers[3] == 0 && numbers[5] == -1 && numbers[8] == 1);
  std::puts("right");
}
