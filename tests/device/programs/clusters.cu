// Clusters, distributed shared memory, and sm_90's smaller instructions.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include "hopper.h"

namespace cg = cooperative_groups;

__global__ void places(int* out) {
  auto cluster = cg::this_cluster();
  int* own = out + 6 * (blockIdx.y * gridDim.x + blockIdx.x);
  own[0] = cluster.block_rank(), own[1] = cluster.num_blocks();
  own[2] = cluster.block_index().y, own[3] = cg::this_grid().cluster_rank();
  own[4] = __clusterDimIsSpecified();
  __shared__ int word;
  int* next = cluster.map_shared_rank(&word, (cluster.block_rank() + 1) % cluster.num_blocks());
  own[5] = cluster.query_shared_rank(next) + 100 * __isClusterShared(next) + 1000 * __isGlobal(next);
}

void test_places() {
  int* out = managed<int>(6 * 16);
  cudaLaunchAttribute size = {};
  size.id = cudaLaunchAttributeClusterDimension, size.val.clusterDim = {2, 2, 1};
  cudaLaunchConfig_t config = {{4, 4}, {1}, 0, 0, &size, 1};
  CHECK(cudaLaunchKernelEx(&config, places, out) == cudaSuccess);
  finish();
  for (int y = 0; y < 4; y++)
    for (int x = 0; x < 4; x++) {
      int *own = out + 6 * (y * 4 + x), rank = x % 2 + y % 2 * 2;
      CHECK(own[0] == rank && own[1] == 4 && own[2] == y % 2 && own[3] == x / 2 + y / 2 * 2 && own[4] == 1);
      CHECK(own[5] == (rank + 1) % 4 + 100);
    }
}

__global__ void __cluster_dims__(4, 1, 1) count_in_neighbours(int* out) {
  __shared__ int bins[8];
  auto cluster = cg::this_cluster();
  if (threadIdx.x < 8) bins[threadIdx.x] = 0;
  cluster.sync();
  atomicAdd(cluster.map_shared_rank(bins, threadIdx.x / 8 % 4) + threadIdx.x % 8, blockIdx.x);
  PTX("red.shared::cluster.add.u32 [%0], 100;", "r"(in_block(bins + 1, 0)));
  cluster.sync();
  if (threadIdx.x < 8) out[blockIdx.x * 8 + threadIdx.x] = bins[threadIdx.x];
}

__global__ void __cluster_dims__(2, 1, 1) send_to_neighbour(int* out) {
  __shared__ alignas(16) int inbox[4], total, own[4], copy[4];
  __shared__ Mbarrier arrived;
  int other = blockIdx.x ^ 1;
  arrived.init(2), total = 7;
  for (int i = 0; i < 4; i++) own[i] = 10 * blockIdx.x + i;
  fence_proxy();
  sync_cluster();
  uint32_t theirs = in_block(&arrived, other);
  PTX("mbarrier.expect_tx.relaxed.cluster.shared::cluster.b64 [%0], 20;", "r"(theirs));
  PTX("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];", "r"(theirs));
  PTX("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {1, 2, 3, %1}, [%2];",
      "r"(in_block(inbox, other)), "r"(blockIdx.x), "r"(theirs));
  PTX("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%0], 5, [%1];",
      "r"(in_block(&total, other)), "r"(theirs));
  PTX("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 16, [%2];",
      "r"(in_block(copy, other)), "r"(at(own)), "r"(theirs));
  arrived.arrive_and_expect(16);
  arrived.wait(0);
  out[blockIdx.x] = inbox[2] + 10 * inbox[3] + 100 * total + 10000 * copy[3];
  sync_cluster();
}

__global__ void small_instructions(uint32_t* out, float* sums, unsigned __int128* wide) {
  __shared__ alignas(16) uint16_t rows[2][16][8];
  uint32_t lane = threadIdx.x, leader, is_leader, moved;
  asm volatile("{ .reg .pred p; elect.sync %0|p, 0xffffffff; selp.u32 %1, 1, 0, p; }" : "=r"(leader), "=r"(is_leader));
  out[lane] = is_leader == (leader == lane) && __popc(__ballot_sync(-1u, is_leader)) == 1;
  // Element (row, column) of matrix m is 64 * m + 8 * row + column.
  uint32_t first = 2 * lane | (2 * lane + 1) << 16, second = first + 0x00400040;
  PTX("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};", "r"(at(rows[0][lane % 16])), "r"(first), "r"(second));
  PTX("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};", "r"(at(rows[1][lane % 16])), "r"(first),
      "r"(second));
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(moved) : "r"(first));
  __syncwarp();
  for (int i = lane; i < 128; i += 32)
    out[lane] &= rows[0][i / 8][i % 8] == i && rows[1][i / 8][i % 8] == i / 64 * 64 + i % 8 * 8 + i / 8 % 8;
  out[lane] &= moved == (lane % 4 * 16 + lane / 4) * 0x10001 + (8 << 16);
  atomicAdd(reinterpret_cast<float4*>(sums), make_float4(1, 2, 3, lane));
  PTX("griddepcontrol.launch_dependents; griddepcontrol.wait;");
  if (!lane) wide[1] = atomicCAS(wide, static_cast<unsigned __int128>(1) << 70, static_cast<unsigned __int128>(5) << 90);
}

__global__ void wide_tiles(int* out) {
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  out[threadIdx.x] = cg::reduce(tile, static_cast<int>(threadIdx.x), cg::plus<int>());
}

int main() {
  need_hopper();
  test_places();
  int* out = managed<int>(128);
  count_in_neighbours<<<8, 64>>>(out);
  finish();
  for (int i = 0; i < 64; i++) CHECK(out[i] == (i < 32 ? 12 : 44) + (i % 32 == 1) * 25600);
  send_to_neighbour<<<2, 1>>>(out);
  finish();
  CHECK(out[0] == 131213 && out[1] == 31203);
  float* sums = managed<float>(4);
  auto* wide = managed<unsigned __int128>(2);
  wide[0] = static_cast<unsigned __int128>(1) << 70;
  small_instructions<<<1, 32>>>(reinterpret_cast<uint32_t*>(out), sums, wide);
  finish();
  for (int i = 0; i < 32; i++) CHECK(out[i] == 1);
  CHECK(sums[0] == 32 && sums[2] == 96 && sums[3] == 496 && wide[0] >> 90 == 5 && wide[1] >> 70 == 1);
  wide_tiles<<<1, 128>>>(out);
  finish();
  CHECK(out[5] == 2016 && out[127] == 2016 + 64 * 64);
  std::puts("right");
}
