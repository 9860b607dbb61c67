// Device-wide algorithms, whose blocks spin on one another, against the standard library.
#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cub/device/device_histogram.cuh>
#include <cub/device/device_run_length_encode.cuh>
#include <numeric>
#include <vector>

#include "check.h"

struct IsOdd {
  __host__ __device__ bool operator()(int x) const { return x & 1; }
};

int main() {
  std::vector<int> data(30000), want(data.size());
  unsigned state = 1;
  for (int& x : data) x = (state = state * 1664525u + 1013904223u) >> 20;
  thrust::device_vector<int> in = data, out(data.size());
  auto matches = [&](size_t count) {
    std::vector<int> got(count);
    thrust::copy_n(out.begin(), count, got.begin());
    return std::equal(got.begin(), got.end(), want.begin());
  };

  CHECK(thrust::reduce(in.begin(), in.end()) == std::accumulate(data.begin(), data.end(), 0));
  thrust::inclusive_scan(in.begin(), in.end(), out.begin());
  std::partial_sum(data.begin(), data.end(), want.begin());
  CHECK(matches(data.size()));
  long odd = thrust::copy_if(in.begin(), in.end(), out.begin(), IsOdd()) - out.begin();
  CHECK(odd == std::copy_if(data.begin(), data.end(), want.begin(), IsOdd()) - want.begin() && matches(odd));
  out = in, want = data;
  thrust::sort(out.begin(), out.end());
  std::sort(want.begin(), want.end());
  CHECK(matches(data.size()));

  size_t bytes = 0;
  auto histogram = [&](void* scratch) {
    cub::DeviceHistogram::HistogramEven(scratch, bytes, in.data().get(), out.data().get(), 17, 0, 4096,
                                        (int)data.size());
  };
  histogram(nullptr);
  void* scratch;
  cudaMalloc(&scratch, bytes);
  histogram(scratch);
  want.assign(16, 0);
  for (int x : data) want[x / 256]++;
  CHECK(matches(16));

  // Its threads throw what they do not need into one slot of shared memory.
  in = std::vector<int>{1, 2, 2, 3, 4, 4, 4, 5};
  auto long_runs = [&](void* scratch) {
    int* results = out.data().get();
    cub::DeviceRunLengthEncode::NonTrivialRuns(scratch, bytes, in.data().get(), results, results + 2,
                                               results + 4, 8);
  };
  long_runs(nullptr);
  cudaMalloc(&scratch, bytes);
  long_runs(scratch);
  want = {1, 4, 2, 3, 2};
  CHECK(matches(5));
  std::puts("right");
}
