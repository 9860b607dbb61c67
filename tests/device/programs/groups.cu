// Cooperative groups, asynchronous copies, named barriers and signalling between blocks.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_pipeline.h>

#include <cuda/atomic>
#include <cuda/barrier>

#include "check.h"

namespace cg = cooperative_groups;

__global__ void tiles(int* out) {
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  int t = threadIdx.x;
  out[t] = cg::reduce(tile, t, cg::plus<int>()) + 1000 * cg::inclusive_scan(tile, 1);
  if (t % 3 == 0) {
    auto active = cg::coalesced_threads();
    if (active.thread_rank() == 0) atomicAdd(out + 64, active.size());
  }
}

__global__ void whole_grid(int* data, int* out) {
  auto grid = cg::this_grid();
  data[grid.thread_rank()] = grid.thread_rank();
  grid.sync();
  out[grid.thread_rank()] = data[grid.size() - 1 - grid.thread_rank()];
}

__global__ void copies(const int* in, int* out) {
  __shared__ alignas(16) int first[64], second[64];
  auto block = cg::this_thread_block();
  cg::memcpy_async(block, first, in, sizeof first);
  cg::wait(block);
  __pipeline_memcpy_async(second + threadIdx.x, in + 64 + threadIdx.x, 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  out[threadIdx.x] = first[63 - threadIdx.x] + second[63 - threadIdx.x];
}

__global__ void producer_and_consumer(int* out) {
  __shared__ int box[32];
  if (threadIdx.x >= 32) {
    box[threadIdx.x - 32] = threadIdx.x;
    asm volatile("bar.arrive 1, 64;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 64;" ::: "memory");
    out[threadIdx.x] = box[31 - threadIdx.x];
  }
}

__global__ void arrive_and_wait(int* out) {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  __shared__ int box[64];
  if (threadIdx.x == 0) init(&barrier, 64);
  __syncthreads();
  box[threadIdx.x] = threadIdx.x;
  barrier.arrive_and_wait();
  out[threadIdx.x] = box[63 - threadIdx.x] + __syncthreads_count(threadIdx.x < 5);
}

// Each block waits for the one above it.
__global__ void chain(int* values, int* flags) {
  int b = blockIdx.x;
  cuda::atomic_ref<int, cuda::thread_scope_device> above(flags[b + 1]), own(flags[b]);
  while (b + 1 < gridDim.x && !above.load(cuda::memory_order_acquire)) {
  }
  values[b] = values[b + 1] + 1;
  own.store(1, cuda::memory_order_release);
}

__global__ void locked(int* lock, int* total) {
  while (atomicCAS(lock, 0, 1)) {
  }
  __threadfence();
  *total += 1;
  __threadfence();
  atomicExch(lock, 0);
}

int main() {
  int *data = managed<int>(512), *out = managed<int>(512);
  tiles<<<1, 64>>>(out);
  finish();
  CHECK(out[10] == 92 + 3000 && out[64] == 22);
  void* arguments[] = {&data, &out};
  cudaLaunchCooperativeKernel((void*)whole_grid, 8, 64, arguments);
  finish();
  for (int i = 0; i < 512; i++) CHECK(out[i] == 511 - i);
  copies<<<1, 64>>>(data, out);
  finish();
  CHECK(out[3] == 60 + 124);
  producer_and_consumer<<<1, 64>>>(out);
  finish();
  CHECK(out[1] == 62);
  arrive_and_wait<<<1, 64>>>(out);
  finish();
  CHECK(out[1] == 62 + 5);
  int *values = managed<int>(21), *flags = managed<int>(21), *lock = managed<int>(2);
  chain<<<20, 1>>>(values, flags);
  locked<<<3, 40>>>(lock, lock + 1);
  finish();
  CHECK(values[0] == 20 && lock[1] == 120);
  std::puts("right");
}
