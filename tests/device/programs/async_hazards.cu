// Each kernel is sound with `kFault` false. The arguments name the one to run, and whether it has its fault.
#include <cooperative_groups.h>

#include <cstring>

#include "hopper.h"

#define KERNEL(name)     \
  template <bool kFault> \
  __global__ void __cluster_dims__(2, 1, 1) name(const int* in, int* out)
#define COPY(to, from) PTX("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;", "r"(at(to)), "l"(from))
#define OWN out[blockIdx.x * 128 + threadIdx.x]

KERNEL(copy_read_before_wait) {
  __shared__ int box[2][128];
  for (int i = 0; i < 2; i++) box[i][threadIdx.x] = 0;
  for (int i = 0; i < 2; i++) COPY(&box[i][threadIdx.x], in + threadIdx.x);
  PTX("cp.async.wait_group %0;", "n"(kFault ? 2 : 1));
  __syncthreads();
  OWN = box[0][threadIdx.x ^ 32];
  __syncthreads();
  PTX("cp.async.wait_all;");
}
KERNEL(copy_over_what_is_still_read) {
  __shared__ int box[128];
  box[threadIdx.x] = 1;
  __syncthreads();
  OWN = box[threadIdx.x ^ 32];
  if (!kFault) __syncthreads();
  COPY(&box[threadIdx.x], in + threadIdx.x);
  __syncthreads();
  PTX("cp.async.wait_all;");
}
KERNEL(copy_without_arrival) {
  __shared__ int box[128];
  __shared__ Mbarrier full;
  if (!threadIdx.x) full.init(128);
  __syncthreads();
  COPY(&box[threadIdx.x], in + threadIdx.x);
  if (!kFault) PTX("cp.async.mbarrier.arrive.shared.b64 [%0];", "r"(at(&full)));
  full.arrive(), full.wait(0);
  OWN = box[threadIdx.x ^ 32];
}
KERNEL(stale_phase) {
  __shared__ alignas(16) int box[128];
  __shared__ Mbarrier full;
  if (!threadIdx.x) full.init(1);
  for (int turn = 0; turn < 2; turn++) {
    __syncthreads();
    if (!threadIdx.x) {
      full.arrive_and_expect(sizeof box);
      LOAD_BULK(box, in, sizeof box, full);
    }
    full.wait(kFault ? 0 : turn);
    OWN = box[threadIdx.x];
  }
}
KERNEL(write_after_arrival) {
  __shared__ int word;
  __shared__ Mbarrier first, second;
  if (!threadIdx.x) first.init(1), second.init(1);
  __syncthreads();
  if (!threadIdx.x) first.arrive(), word = *in, second.arrive();
  (kFault ? first : second).wait(0);
  OWN = word;
}
KERNEL(wrong_byte_count) {
  __shared__ alignas(16) int box[128];
  __shared__ Mbarrier full;
  if (!threadIdx.x) full.init(1);
  __syncthreads();
  if (!threadIdx.x) {
    full.arrive_and_expect(sizeof box + 64 * kFault);
    LOAD_BULK(box, in, sizeof box, full);
  }
  full.wait(0);
  OWN = box[threadIdx.x];
}
template <bool kFences, bool kWaits>
__device__ void store_twice(int* out) {
  __shared__ alignas(16) int box[128];
  for (int turn = 0; turn < 2; turn++) {
    box[threadIdx.x] = turn;
    if (kFences) fence_proxy();
    __syncthreads();
    if (!threadIdx.x) STORE_BULK(out + (2 * turn + blockIdx.x) * 128, box, sizeof box);
    if (kWaits || turn) PTX("cp.async.bulk.wait_group.read 0;");
    __syncthreads();
  }
}
KERNEL(store_without_proxy_fence) { store_twice<!kFault, true>(out); }
KERNEL(source_reused_before_wait) { store_twice<true, !kFault>(out); }
KERNEL(target_read_after_wait_for_source) {
  __shared__ alignas(16) int box[4];
  if (threadIdx.x) return;
  box[0] = box[1] = box[2] = box[3] = 1;
  fence_proxy();
  STORE_BULK(&OWN, box, sizeof box);
  if (kFault) PTX("cp.async.bulk.wait_group.read 0;");
  if (!kFault) PTX("cp.async.bulk.wait_group 0;");
  out[300 + blockIdx.x] = OWN;
}
KERNEL(lanes_store_to_one_place) {
  __shared__ alignas(16) int box[128];
  box[threadIdx.x] = kFault ? threadIdx.x : threadIdx.x % 4;
  fence_proxy();
  __syncthreads();
  if (threadIdx.x >= 32) return;
  STORE_BULK(out + blockIdx.x * 128, box + threadIdx.x * 4, 16);
  PTX("cp.async.bulk.wait_group 0;");
}

enum Use { kAfterWait, kReadsResult, kWritesFactor, kLeavesUnwritten };
template <Use use>
__device__ void multiply(int* out) {
  __shared__ alignas(128) int factors[512];
  for (int i = threadIdx.x; i < (use == kLeavesUnwritten ? 500 : 512); i += 128) factors[i] = 0x01010101;
  fence_proxy();
  __syncthreads();
  int d[4] = {};
  asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.s8 {%0, %1, %2, %3}, %4, %4, 1;"
               "wgmma.commit_group.sync.aligned;"
               : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
               : "l"(descriptor(factors, 128, 256, 0))
               : "memory");
  if (use == kReadsResult) OWN = d[0];
  __syncthreads();
  if (use == kWritesFactor) factors[threadIdx.x] = 0;
  asm volatile("wgmma.wait_group.sync.aligned 0;" : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]) : : "memory");
  if (use == kAfterWait) factors[threadIdx.x] = 0;
  OWN = d[0] + d[3];
}
KERNEL(result_used_before_wait) { multiply<kFault ? kReadsResult : kAfterWait>(out); }
KERNEL(factor_written_before_wait) { multiply<kFault ? kWritesFactor : kAfterWait>(out); }
KERNEL(factor_left_unwritten) { multiply<kFault ? kLeavesUnwritten : kAfterWait>(out); }

template <bool kStarts, bool kMeets, bool kStays>
__device__ void visit(int* out) {
  __shared__ int box[128];
  int* theirs = cooperative_groups::this_cluster().map_shared_rank(box, blockIdx.x ^ 1);
  if (kStarts) PTX("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
  theirs[threadIdx.x] = 1;
  if (kMeets) sync_cluster();
  if (!kMeets) PTX("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
  OWN = box[threadIdx.x] + theirs[threadIdx.x];
  if (kStays) sync_cluster();
}
KERNEL(neighbour_not_started) { visit<!kFault, true, true>(out); }
KERNEL(relaxed_arrival_orders_nothing) { visit<true, !kFault, true>(out); }
KERNEL(neighbour_gone) { visit<true, true, !kFault>(out); }
KERNEL(cluster_barrier_against_block_barrier) {
  if (kFault && threadIdx.x < 32) PTX("barrier.sync 0;");
  sync_cluster();
}

int main(int, char** arguments) {
  int *in = managed<int>(128), *out = managed<int>(512);
  for (int i = 0; i < 128; i++) in[i] = i + 1;
#define RUN(name) {#name, name<false>, name<true>}
  struct {
    const char* name;
    void (*sound)(const int*, int*), (*faulty)(const int*, int*);
  } kernels[] = {RUN(copy_read_before_wait), RUN(copy_over_what_is_still_read), RUN(copy_without_arrival),
                 RUN(stale_phase), RUN(write_after_arrival), RUN(wrong_byte_count), RUN(store_without_proxy_fence),
                 RUN(source_reused_before_wait), RUN(target_read_after_wait_for_source), RUN(result_used_before_wait),
                 RUN(factor_written_before_wait), RUN(factor_left_unwritten), RUN(neighbour_not_started),
                 RUN(lanes_store_to_one_place),
                 RUN(relaxed_arrival_orders_nothing), RUN(neighbour_gone), RUN(cluster_barrier_against_block_barrier)};
  for (auto each : kernels) {
    if (!strcmp(arguments[1], "sound")) each.sound<<<2, 128>>>(in, out);
    if (!strcmp(arguments[1], each.name)) each.faulty<<<2, 128>>>(in, out);
  }
  if (!strcmp(arguments[1], "odd_grid")) return kernels[0].sound<<<3, 128>>>(in, out), cudaGetLastError() == cudaSuccess;
  finish();
  std::printf("%d\n", out[0]);
}
