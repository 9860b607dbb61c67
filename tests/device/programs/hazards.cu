// One small kernel for each hazard, and sound look-alikes. The argument names the one to run.
#include <cassert>
#include <cstdio>
#include <cstring>

#define KERNEL(name) __global__ void name(int* data, int* flags)

KERNEL(race_in_warp) {
  __shared__ int box[64];
  box[threadIdx.x] = threadIdx.x;
  data[blockIdx.x * 64 + threadIdx.x] = box[threadIdx.x ^ 1];
}
KERNEL(race_between_warps) {
  __shared__ int box[64];
  box[threadIdx.x] = threadIdx.x;
  __syncwarp();
  data[blockIdx.x * 64 + threadIdx.x] = box[threadIdx.x ^ 32];
}
KERNEL(race_between_blocks) {
  if (threadIdx.x == 0) data[blockIdx.x] = data[1 - blockIdx.x] + 1;
}
KERNEL(race_by_block_scope) {
  if (threadIdx.x == 0) atomicAdd_block(data, 1);
}
template <bool fenced>
__device__ void last_block_sums(int* data, int* flags) {
  if (threadIdx.x) return;
  data[blockIdx.x] = blockIdx.x + 1;
  if (fenced) __threadfence();
  if (atomicAdd(flags, 1) == 1) data[2] = data[0] + data[1];
}
KERNEL(race_without_fence) { last_block_sums<false>(data, flags); }
KERNEL(sound_with_fence) { last_block_sums<true>(data, flags); }
KERNEL(sound_with_syncwarp) {
  __shared__ int box[64];
  box[threadIdx.x] = threadIdx.x;
  __syncwarp();
  data[blockIdx.x * 64 + threadIdx.x] = box[threadIdx.x ^ 1];
}
KERNEL(sound_same_value) { *flags = 1; }
KERNEL(sound_neighbouring_bytes) { ((char*)data)[blockIdx.x * 64 + threadIdx.x] = threadIdx.x; }
KERNEL(sound_early_return) {
  __shared__ int box[64];
  if (threadIdx.x >= 40) return;
  box[threadIdx.x] = 1;
  __syncthreads();
  data[blockIdx.x * 64 + threadIdx.x] = box[39 - threadIdx.x];
}
KERNEL(sound_long_loop) {
  unsigned state = threadIdx.x;
  for (int i = 0; i < 100000; i++) {
    state = state * 1664525u + 1;
    if (i % 30000 == 0) __syncthreads();
  }
  data[blockIdx.x * 64 + threadIdx.x] = state;
}
KERNEL(barrier_skipped) {
  if (threadIdx.x < 40) __syncthreads();
  data[blockIdx.x * 64 + threadIdx.x] = 1;
}
KERNEL(barrier_mask_too_narrow) {
  data[blockIdx.x * 64 + threadIdx.x] = __shfl_down_sync(0xffff, threadIdx.x, 1);
}
KERNEL(barrier_mask_too_wide) {
  if (threadIdx.x < 8) data[blockIdx.x * 64 + threadIdx.x] = __ballot_sync(~0u, 1);
  __syncthreads();
}
KERNEL(hang_on_flag) {
  while (!atomicAdd(data, 0)) {
  }
}
KERNEL(hang_in_barrier) { asm volatile("bar.sync %0, 64;" ::"r"(threadIdx.x / 32 + 1)); }
KERNEL(memory_past_the_end) { data[blockIdx.x * 64 + threadIdx.x + 1] = 1; }
KERNEL(memory_past_shared) {
  __shared__ int box[64];
  box[threadIdx.x + *flags + 1] = 1;
  __syncthreads();
  data[blockIdx.x * 64 + threadIdx.x] = box[1];
}
KERNEL(memory_misaligned) { *(int*)((char*)data + 2 + *flags) = 1; }
KERNEL(memory_freed) { flags[blockIdx.x * 64 + threadIdx.x] = data[0]; }
KERNEL(uninitialized_shared) {
  __shared__ int box[65];
  box[threadIdx.x] = 1;
  __syncthreads();
  data[blockIdx.x * 64 + threadIdx.x] = box[threadIdx.x + 1];
}
KERNEL(logic_assert) { assert(data[threadIdx.x] == 1); }
KERNEL(stream_unordered) { data[blockIdx.x * 64 + threadIdx.x] += 1; }
KERNEL(stream_host) { flags[blockIdx.x * 64 + threadIdx.x] = 1; }
KERNEL(note_nan) { ((float*)data)[blockIdx.x * 64 + threadIdx.x] = sqrtf(*flags - 2.5f); }
KERNEL(unsupported) { asm volatile("pmevent 1;"); }

int main(int, char** arguments) {
  const char* name = arguments[1];
  int *data, *flags, result[128];
  cudaMalloc(&data, sizeof result);
  cudaMallocManaged(&flags, sizeof result);
  cudaMemset(data, 0, sizeof result);
  memset(flags, 0, sizeof result);
  if (!strcmp(name, "memory_freed")) cudaFree(data);
  cudaStream_t stream;
  if (!strcmp(name, "stream_unordered")) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaDeviceSynchronize();
#define RUN(kernel) \
  if (!strcmp(name, #kernel)) kernel<<<2, 64>>>(data, flags);
  RUN(race_in_warp)
  RUN(race_between_warps) RUN(race_between_blocks) RUN(race_by_block_scope) RUN(race_without_fence)
      RUN(sound_with_fence) RUN(sound_with_syncwarp) RUN(sound_same_value) RUN(sound_neighbouring_bytes)
          RUN(sound_early_return) RUN(sound_long_loop) RUN(barrier_skipped) RUN(barrier_mask_too_narrow)
              RUN(barrier_mask_too_wide) RUN(hang_on_flag) RUN(hang_in_barrier) RUN(memory_past_the_end)
                  RUN(memory_past_shared) RUN(memory_misaligned) RUN(memory_freed) RUN(uninitialized_shared)
                      RUN(logic_assert) RUN(stream_unordered) RUN(stream_host) RUN(note_nan) RUN(unsupported);
  if (!strcmp(name, "stream_unordered")) stream_unordered<<<2, 64, 0, stream>>>(data, flags);
  if (!strcmp(name, "stream_host")) printf("%d\n", flags[5]);
  if (!strcmp(name, "unsupported_call")) cudaIpcCloseMemHandle(data);
  cudaDeviceSynchronize();
  cudaMemcpy(result, data, sizeof result, cudaMemcpyDeviceToHost);
  for (int i = 0; i < 128; i++) printf("%d ", result[i]);
  if (!strcmp(name, "signal")) abort();
  return !strcmp(name, "status") * 7;
}
