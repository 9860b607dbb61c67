// What orders memory within a kernel, and what does not. Each name starts with the hazard that it has.
#include <cstring>

#include "check.h"

#define KERNEL(name) __global__ void name(int* data, int* fresh)
#define ONE_THREAD_A_BLOCK \
  if (threadIdx.x) return

__device__ int flag, lock;

template <int fence, bool checks>
__device__ void mail(volatile int* data) {
  ONE_THREAD_A_BLOCK;
  if (blockIdx.x == 0) {
    data[0] = 42;
    if (fence == 1) __threadfence_block();
    if (fence == 2) __threadfence();
    atomicAdd(&flag, 1);
  } else {
    while (!atomicAdd(&flag, 0)) {
    }
    __threadfence();
    data[1] = checks ? data[0] == 42 : data[0];
  }
}
KERNEL(race_volatile_mail_with_block_fence) { mail<1, false>(data); }
KERNEL(race_volatile_mail_that_is_only_checked) { mail<0, true>(data); }
KERNEL(sound_volatile_mail) { mail<2, false>(data); }

KERNEL(sound_volatile_flag_to_give_up) {
  ONE_THREAD_A_BLOCK;
  volatile int* found = data;
  if (*found) return;
  data[1 + blockIdx.x] = 1;
  if (blockIdx.x == 0) *found = 1;
}
KERNEL(sound_volatile_flag_told_to_the_block) {
  __shared__ int is_found;
  if (threadIdx.x == 0) is_found = *(volatile int*)data;
  __syncthreads();
  if (!is_found && blockIdx.x == 0 && threadIdx.x == 5) *(volatile int*)data = 1;
}

KERNEL(sound_poll_within_a_loop_of_work) {
  volatile int* ready = data;
  if (blockIdx.x || threadIdx.x % 32) return;
  for (int next = 0; next < gridDim.x;) {
    if (threadIdx.x == 0) {
      fresh[next] = 42;
      __threadfence();
      ready[next++] = 1;
    } else if (ready[next]) {
      __threadfence();
      data[8 + next] = fresh[next];
      next++;
    }
  }
}
KERNEL(race_volatile_maximum_in_a_loop) {
  volatile int* best = data + blockIdx.x * 64;
  for (int step = blockDim.x / 4; step; step /= 2)
    if (threadIdx.x < step && best[threadIdx.x] <= best[threadIdx.x + step]) best[threadIdx.x] = step;
}

KERNEL(race_volatile_store_against_atomic) {
  ONE_THREAD_A_BLOCK;
  if (blockIdx.x)
    atomicAdd(data, 1);
  else
    *(volatile int*)data = 7;
}
KERNEL(sound_lock_opened_by_volatile_store) {
  if (threadIdx.x % 32) return;
  while (atomicCAS(&lock, 0, 1)) {
  }
  __threadfence();
  data[0]++;
  __threadfence();
  *(volatile int*)&lock = 0;
}
KERNEL(sound_volatile_ping_pong) {
  ONE_THREAD_A_BLOCK;
  while (*(volatile int*)&flag != blockIdx.x) {
  }
  __threadfence();
  data[0]++;
  __threadfence();
  *(volatile int*)&flag = blockIdx.x + 1;
}

template <bool fenced>
__device__ void bypass(int* data) {
  ONE_THREAD_A_BLOCK;
  __stcg(data + blockIdx.x, 5);
  if (fenced) __threadfence();
  if (atomicAdd(&flag, 1) == 1 && __ldcg(data + 1 - blockIdx.x) == 5) data[2] = 1;
}
KERNEL(race_through_cache_hints) { bypass<false>(data); }
KERNEL(sound_cache_hints_with_fence) { bypass<true>(data); }

KERNEL(sound_last_block_resets_tickets) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) is_last = atomicAdd(&flag, 1) == gridDim.x - 1;
  __syncthreads();
  if (is_last && threadIdx.x == 33) flag = 0;
}
KERNEL(sound_poller_resets_counter) {
  ONE_THREAD_A_BLOCK;
  atomicAdd(&flag, 1);
  if (blockIdx.x) return;
  while (*(volatile int*)&flag != gridDim.x) {
  }
  flag = 0;
}
KERNEL(race_highest_block_resets_counter) {
  ONE_THREAD_A_BLOCK;
  atomicAdd(&flag, 1);
  if (blockIdx.x == gridDim.x - 1) flag = 0;
}
KERNEL(race_first_ticket_resets_counter) {
  ONE_THREAD_A_BLOCK;
  if (atomicAdd(&flag, 1) == 0) flag = 0;
}

template <int how>
__device__ void pass_through_shared(int* data) {
  __shared__ int box[64];
  box[threadIdx.x] = threadIdx.x;
  int other = how == 0 ? __shfl_xor_sync(~0u, threadIdx.x, 1) : __any_sync(~0u, threadIdx.x % 2);
  if (how == 2) __syncwarp();
  data[blockIdx.x * 64 + threadIdx.x] = box[threadIdx.x ^ 1] + other;
}
KERNEL(race_across_shuffle) { pass_through_shared<0>(data); }
KERNEL(race_across_vote) { pass_through_shared<1>(data); }
KERNEL(sound_across_syncwarp) { pass_through_shared<2>(data); }
KERNEL(sound_sum_overwrites_what_it_read) {
  int* own = data + blockIdx.x * 64 + threadIdx.x;
  int sum = *own;
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) own[31] = sum;
}

KERNEL(barrier_shuffle_meets_vote) {
  int value = threadIdx.x;
  if (value % 32 >= 12) value += __shfl_xor_sync(~0u, value, 1);  // the wrong mask
  data[blockIdx.x * 64 + threadIdx.x] = value + __ballot_sync(~0u, value > 3);
}
KERNEL(barrier_shuffle_meets_syncwarp) {
  int value = threadIdx.x;
  if (value % 32 < 12) value += __shfl_xor_sync(~0u, value, 1);
  __syncwarp();
  data[blockIdx.x * 64 + threadIdx.x] = value;
}
KERNEL(sound_same_shuffle_in_two_branches) {
  int* own = data + blockIdx.x * 64 + threadIdx.x;
  if (threadIdx.x % 2)
    *own = __shfl_xor_sync(~0u, 1, 1);
  else
    atomicAdd(own, __shfl_xor_sync(~0u, 2, 1));
}

KERNEL(sound_exchange_as_first_write) { atomicExch(fresh, threadIdx.x); }
KERNEL(uninitialized_exchange_whose_result_is_kept) {
  data[blockIdx.x * 64 + threadIdx.x] = atomicExch(fresh, 1);
}

int main(int, char** arguments) {
  int *data, *fresh;
  cudaMalloc(&data, 512);
  cudaMalloc(&fresh, 512);
  cudaMemset(data, 0, 512);
#define RUN(kernel) \
  if (!strcmp(arguments[1], #kernel)) kernel<<<2, 64>>>(data, fresh);
#include "runs.h"
  finish();
  std::puts("right");
}
