// Faults whose symptom is not their cause, each beside a program in which it is. The argument picks one.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cassert>
#include <cmath>
#include <string>
#include <vector>

template <class T>
T* upload(const std::vector<T>& values) {
  T* data;
  cudaMalloc(&data, values.size() * sizeof(T));
  cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return data;
}

template <class T>
T* fresh(int count = 64) {
  T* data;
  cudaMalloc(&data, count * sizeof(T));
  return data;
}

template <class T>
T fetch(const T* data) {
  T value{};
  cudaMemcpy(&value, data, sizeof value, cudaMemcpyDeviceToHost);
  return value;
}

int* zeros() { return upload(std::vector<int>(64)); }

void expect_count(const int* data, int want) {
  int got = fetch(data);
  assert(got == want);
}

// Bad addresses.

__global__ void enlist(int* filled, int* lists) {
  filled[threadIdx.x] = 0;
  lists[atomicAdd(&filled[(threadIdx.x + 1) % 64], 1)] = 7;
}

__global__ void shuffle_slots(int* out) {
  __shared__ int slots[64];
  slots[threadIdx.x] = threadIdx.x;
  out[slots[63 - threadIdx.x]] = 7;
}

__global__ void pick_slots(const int* near, int* slots) {
  __shared__ int box[64];
  box[threadIdx.x] = 1 << 28;
  __syncthreads();
  box[threadIdx.x] = near[threadIdx.x];
  slots[threadIdx.x] = box[(threadIdx.x + 1) % 64];
}

__global__ void scatter(const int* slots, int* out, int stride) {
  out[slots[threadIdx.x] + threadIdx.x * stride] = 7;
}

__global__ void store_wide(char* bytes, int offset) { *reinterpret_cast<int*>(bytes + offset) = 1; }

__global__ void mirror_wide(char* bytes, int* out) {
  __shared__ int box[64];
  box[threadIdx.x] = threadIdx.x;
  if (threadIdx.x == 33) *reinterpret_cast<int*>(bytes + 1) = 1;
  out[threadIdx.x] = box[threadIdx.x ^ 1];
}

__global__ void insist(int flag) { assert(flag); }

// NaNs.

__global__ void normalise(const float* sums, float* shares) {
  shares[threadIdx.x] = sums[threadIdx.x] / sums[threadIdx.x + 64];
}

__global__ void count_small(const float* shares, int* count) {
  if (shares[threadIdx.x] < 2) atomicAdd(count, 1);
}

__global__ void count_known(const float* shares, int* count) {
  if (!isnan(shares[threadIdx.x])) atomicAdd(count, 2);
}

__global__ void label(const float* shares, int* labels) { labels[threadIdx.x] = shares[threadIdx.x] * 5; }

__global__ void find_slot(const float* shares, int* slots) {
  slots[threadIdx.x] = shares[threadIdx.x] < 2 ? 0 : 1 << 28;
}

// All are 1, except for 0 / 0 in place 3. With `others` 0, all are that.
float* shares(float others = 2) {
  std::vector<float> sums(128, others);
  sums[3] = sums[67] = 0;
  float* result = fresh<float>();
  normalise<<<1, 64>>>(upload(sums), result);
  return result;
}

void count_mismatches() {
  int *labels = zeros(), host[64], mismatches = 0;
  label<<<1, 64>>>(shares(), labels);
  cudaMemcpy(host, labels, sizeof host, cudaMemcpyDeviceToHost);
  for (int i = 0; i < 64; i++) mismatches += host[i] != (i == 3 ? 2 : 5);
  assert(mismatches == 0);
}

// Rounding.

template <class T>
__global__ void accumulate(const float* values, int count, T* total) {
  T sum = 0.f;
#pragma unroll 1
  for (int i = 0; i < count; i++) sum = __hadd(sum, T(values[i]));
  *total = sum;
}

template <class T>
__global__ void widen(const T* total, float* wide) {
  *wide = *total;
}

__global__ void add_halves(const __half* values, int count, float* total) {
  float sum = 0;
#pragma unroll 1
  for (int i = 0; i < count; i++) sum += __half2float(values[i]);
  *total = sum;
}

template <class T>
void narrow_sum(int count, int left_out) {
  std::vector<float> values(count);
  double want = 0, tolerance = 1e-3;
  for (int i = 0; i < count; i++) want += values[i] = 0.5f + i * 37 % 101 / 202.f;
  T* total = fresh<T>();
  float* wide = fresh<float>();
  accumulate<<<1, 1>>>(upload(values), count - left_out, total);
  widen<<<1, 1>>>(total, wide);
  float precipitation = fetch(wide);
  assert(std::fabs(precipitation - want) < tolerance);
}

void narrow_inputs(int left_out) {
  std::vector<__half> values(3000);
  double want = 0;
  for (int i = 0; i < 3000; i++) {
    float value = std::sqrt(0.3f + i % 101 / 150.f);
    values[i] = value, want += value;
  }
  float* total = fresh<float>();
  add_halves<<<1, 1>>>(upload(values), 3000 - left_out, total);
  float got = fetch(total);
  assert(std::fabs(got - want) < 1e-4);
}

// The race moves the result by less than a float could show.
__global__ void top_up(double* total) {
  __shared__ double extra;
  if (threadIdx.x == 0) extra = 0;
  __syncthreads();
  if (threadIdx.x == 63) extra = 1e-8;
  if (threadIdx.x == 0) *total = 1 + extra;
}

void slight_race() {
  double* total = fresh<double>();
  top_up<<<1, 64>>>(total);
  double got = fetch(total), want = 1 + 2e-8;
  assert(std::fabs(got - want) < 1e-12);
}

int main(int, char** arguments) {
  int* out = zeros();
  std::string name = arguments[1];
  if (name == "raced-counter") enlist<<<1, 64>>>(fresh<int>(), out), expect_count(out, 7);
  if (name == "raced-shared-index") shuffle_slots<<<1, 64>>>(out), expect_count(out, 7);
  if (name == "raced-upstream") {
    int* slots = zeros();
    pick_slots<<<1, 64>>>(zeros(), slots);
    scatter<<<1, 63>>>(slots, out, 1);
    expect_count(out, 7);
  }
  if (name == "unwritten-index") scatter<<<1, 64>>>(fresh<int>(), out, 1), expect_count(out, 7);
  if (name == "plain-overrun") scatter<<<1, 64>>>(zeros(), out, 1 << 24), expect_count(out, 7);
  if (name == "fault-beside-race") mirror_wide<<<1, 64>>>(fresh<char>(), out), expect_count(out, 1);
  if (name == "never-launched") {
    int* labels = fresh<int>();
    label<<<0, 64>>>(fresh<float>(), labels);
    count_small<<<1, 64>>>(reinterpret_cast<float*>(labels), out);
    expect_count(out, 64);
  }
  if (name == "ignored-misalignment") store_wide<<<1, 1>>>(fresh<char>(), 1);
  if (name == "ignored-assert") insist<<<1, 1>>>(0);
  if (name == "ignored-launch") insist<<<1, 2048>>>(1);
  if (name == "survived-overrun") store_wide<<<1, 1>>>(fresh<char>(), 64);
  if (name == "nan-to-count") count_small<<<1, 64>>>(shares(), out), expect_count(out, 64);
  if (name == "nan-to-no-count") count_small<<<1, 64>>>(shares(0), out), expect_count(out, 64);
  if (name == "nan-to-mismatch") count_mismatches();
  if (name == "nan-to-index") {
    int* slots = zeros();
    find_slot<<<1, 64>>>(shares(), slots);
    scatter<<<1, 64>>>(slots, out, 1);
    expect_count(out, 7);
  }
  if (name == "nan-handled") count_known<<<1, 64>>>(shares(), out), expect_count(out, 63);
  if (name == "nan-elsewhere") label<<<1, 64>>>(shares(), out), expect_count(out, 4);
  if (name == "slight-race") slight_race();
  if (name == "half-sum") narrow_sum<__half>(300, 0);
  if (name == "half-sum-stalls") narrow_sum<__half>(8000, 0);
  if (name == "half-sum-short") narrow_sum<__half>(300, 12);
  if (name == "bfloat-sum") narrow_sum<__nv_bfloat16>(1000, 0);
  if (name == "bfloat-sum-short") narrow_sum<__nv_bfloat16>(60, 15);
  if (name == "half-inputs") narrow_inputs(0);
  if (name == "half-inputs-short") narrow_inputs(1);
  cudaDeviceSynchronize();
}
