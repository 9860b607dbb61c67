// What the runtime promises the host, and what it does not. Each name starts with the hazard that it has.
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <vector>

#include "check.h"

#define SCENE(name) static void name()

constexpr int kBytes = 32 * sizeof(int);
static cudaStream_t first, second;
static int *device, *pinned;

__global__ void add(int* data, int amount) { data[threadIdx.x] += amount; }
__global__ void set(int* data, int value) { data[threadIdx.x] = value; }

static int fetch(cudaStream_t stream) {
  int result[32];
  cudaMemcpyAsync(result, device, kBytes, cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(stream);
  return result[31];
}

static void second_waits_for_first() {
  cudaEvent_t event;
  cudaEventCreate(&event);
  cudaEventRecord(event, first);
  cudaStreamWaitEvent(second, event);
}

static int upload_and_add(int* from, bool waits) {
  from[31] = 5;
  cudaMemcpy(device, from, kBytes, cudaMemcpyHostToDevice);
  from[31] = 6;
  if (waits) cudaStreamSynchronize(0);
  add<<<1, 32, 0, first>>>(device, 1);
  return fetch(first);
}
SCENE(stream_pageable_upload) { upload_and_add(std::vector<int>(32).data(), false); }
SCENE(sound_pageable_upload_with_wait) { CHECK(upload_and_add(std::vector<int>(32).data(), true) == 6); }
SCENE(sound_pinned_upload) { CHECK(upload_and_add(pinned, false) == 6); }

SCENE(sound_async_copy_between_host_buffers) {
  int pageable[32] = {7};
  cudaMemcpyAsync(pinned, pageable, kBytes, cudaMemcpyHostToHost, first);
  CHECK(pinned[0] == 7);
}
SCENE(stream_async_download_read_at_once) {
  cudaMemcpyAsync(pinned, device, kBytes, cudaMemcpyDeviceToHost, first);
  std::printf("%d\n", pinned[0]);
}

static void use_pooled(bool waits_to_use, bool waits_to_free) {
  int* pooled;
  cudaMallocAsync(&pooled, kBytes, first);
  if (waits_to_use) second_waits_for_first();
  set<<<1, 32, 0, second>>>(pooled, 1);
  std::swap(first, second);
  if (waits_to_free) second_waits_for_first();
  cudaFreeAsync(pooled, waits_to_use ? second : first);
}
SCENE(stream_use_before_allocation) { use_pooled(false, true); }
SCENE(stream_free_during_use) { use_pooled(true, false); }
SCENE(sound_pooled_memory) { use_pooled(true, true); }

// Each stream waits for the one before it, but for the one that `forgets`. The host waits only at the end.
static void chain_streams(int forgets) {
  cudaEvent_t latest;
  cudaEventCreate(&latest);
  set<<<1, 32, 0, first>>>(device, 0);
  cudaEventRecord(latest, first);
  for (int i = 0; i < 100; i++) {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (i != forgets) cudaStreamWaitEvent(stream, latest);
    add<<<1, 32, 0, stream>>>(device, 1);
    cudaEventRecord(latest, stream);
    cudaStreamDestroy(stream);
  }
  cudaStreamWaitEvent(second, latest);
}
SCENE(stream_one_link_of_a_long_chain) { chain_streams(70); }
SCENE(sound_long_chain) {
  chain_streams(-1);
  CHECK(fetch(second) == 100);
}

// Many streams each fill a word of their own, and are destroyed. The legacy stream then reads all the words.
static void gather_streams(int not_blocking) {
  int *words, got[100];
  cudaMalloc(&words, sizeof got);
  for (int i = 0; i < 100; i++) {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, i == not_blocking ? cudaStreamNonBlocking : cudaStreamDefault);
    set<<<1, 1, 0, stream>>>(words + i, i);
    cudaStreamDestroy(stream);
  }
  cudaMemcpy(got, words, sizeof got, cudaMemcpyDeviceToHost);
  for (int i = 0; i < 100; i++) CHECK(i == not_blocking || got[i] == i);
}
SCENE(stream_one_of_many_does_not_block) { gather_streams(41); }
SCENE(sound_many_blocking_streams) { gather_streams(-1); }

// Downloads to neighbouring words, of which the host has waited for the first 20.
static void read_download(int word) {
  cudaEvent_t event;
  cudaEventCreate(&event);
  set<<<1, 32, 0, first>>>(device, 3);
  for (int i = 0; i < 32; i++) {
    if (i == 20) cudaEventRecord(event, first);
    cudaMemcpyAsync(pinned + i, device, sizeof(int), cudaMemcpyDeviceToHost, first);
  }
  cudaEventSynchronize(event);
  CHECK(pinned[word] == 3);
}
SCENE(stream_first_download_after_the_event) { read_download(20); }
SCENE(sound_last_download_before_the_event) { read_download(19); }

static void free_pooled(bool waits) {
  int* pooled;
  cudaMallocAsync(&pooled, kBytes, first);
  set<<<1, 32, 0, first>>>(pooled, 1);
  if (waits) cudaStreamSynchronize(first);
  cudaFree(pooled);
}
SCENE(stream_plain_free_of_pooled_memory) { free_pooled(false); }
SCENE(sound_plain_free_after_wait) { free_pooled(true); }

static std::mutex mutex;
static std::condition_variable changed;
static std::atomic<bool> is_open;

static int hand_over(bool waits) {
  std::unique_lock<std::mutex> lock(mutex);  // The callback needs it too.
  set<<<1, 32, 0, first>>>(device, 20);
  auto open = [](void*) {
    std::lock_guard<std::mutex> lock(mutex);
    is_open = true;
    changed.notify_all();
  };
  cudaLaunchHostFunc(first, open, nullptr);
  if (waits) changed.wait(lock, [] { return is_open.load(); });
  lock.unlock();
  add<<<1, 32, 0, second>>>(device, 1);
  return fetch(second);
}
SCENE(sound_wait_through_callback) { CHECK(hand_over(true) == 21); }
SCENE(deferred_stream_callback_not_waited_for) { hand_over(false); }

SCENE(sound_callback_holds_its_stream) {
  int pageable[32] = {};
  auto gate = [](void*) {
    while (!is_open) {
    }
  };
  cudaLaunchHostFunc(first, gate, nullptr);
  pageable[31] = 3;
  cudaMemcpyAsync(device, pageable, kBytes, cudaMemcpyHostToDevice, first);
  pageable[31] = 4;
  add<<<1, 32, 0, first>>>(device, 1);
  CHECK(cudaStreamQuery(first) == cudaErrorNotReady);
  is_open = true;
  CHECK(fetch(first) == 4);
}

template <bool fenced>
__global__ void publish(int* data, volatile int* flag) {
  *data = 9;
  if (fenced) __threadfence_system();
  *flag = 1;
}
template <bool fenced>
static void poll() {
  volatile int* flag = managed<int>(1);
  publish<fenced><<<1, 1, 0, first>>>(pinned, flag);
  while (!*flag) {
  }
  CHECK(pinned[0] == 9);
}
SCENE(sound_host_polls_a_flag) { poll<true>(); }
SCENE(stream_host_polls_a_flag_with_no_fence) { poll<false>(); }

__global__ void count_with_host(int* count) { atomicAdd_system(count, 1); }
__global__ void count_alone(int* count) { atomicAdd(count, 1); }
static void count(void (*kernel)(int*)) {
  int* count = managed<int>(1);
  kernel<<<1, 32>>>(count);
  __sync_fetch_and_add(count, 1);
  finish();
  CHECK(*count == 33);
}
SCENE(sound_atomics_of_host_and_system) { count(count_with_host); }
SCENE(stream_atomics_of_host_and_device) { count(count_alone); }

__global__ void take_a_megabyte(bool gives_back) {
  char* bytes = (char*)malloc(1 << 20);
  *(volatile char*)bytes = 1;
  if (gives_back) free(bytes);
}
static void take(bool gives_back) {
  for (int i = 0; i < 12; i++) take_a_megabyte<<<1, 1>>>(gives_back);
}
SCENE(memory_heap_runs_out) { take(false); }
SCENE(sound_heap_given_back) { take(true), finish(); }
SCENE(sound_heap_made_larger) { cudaDeviceSetLimit(cudaLimitMallocHeapSize, 64 << 20), take(false), finish(); }

int main(int, char** arguments) {
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaMalloc(&device, kBytes);
  cudaMallocHost(&pinned, kBytes);
  cudaMemset(device, 0, kBytes);
  finish();
#define RUN(scene) \
  if (!strcmp(arguments[1], #scene)) scene();
#include "runs.h"
  cudaDeviceSynchronize();
  std::puts("right");
}
