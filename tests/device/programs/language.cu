// The same source on the host and on the device: calls, pointers to functions, variables and the maths
// library.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>

#include "check.h"

#define BOTH __host__ __device__

__constant__ float weights[4];
__device__ int counter = 5;
__device__ int* pointer = &counter;
__managed__ int shared_with_host = 7;

struct Shape {
  BOTH virtual double area() const = 0;
};
struct Square : Shape {
  double side;
  BOTH Square(double side) : side(side) {}
  BOTH double area() const override { return side * side; }
};
struct Wide {
  char tag;
  double values[5];
};

BOTH __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
BOTH __noinline__ Wide rotated(Wide w, int by) {
  Wide out = w;
  for (int i = 0; i < 5; i++) out.values[i] = w.values[(i + by) % 5];
  return out;
}
BOTH __noinline__ double area_of(const Shape& shape) { return shape.area(); }
BOTH __noinline__ double twice(double x) { return 2 * x; }
BOTH __noinline__ double negated(double x) { return -x; }

constexpr int kResults = 24;

BOTH void compute(int i, Wide w, double* out) {
  double x = 0.37 * i + 0.1, (*functions[])(double) = {twice, negated};
  float f = x;
  unsigned __int128 wide = (unsigned __int128)(i * 0x9e3779b97f4a7c15ull) * 0xbf58476d1ce4e5b9ull;
  double results[kResults] = {double(fibonacci(i % 12)),
                              rotated(w, i).values[i % 3],
                              area_of(Square(x)),
                              functions[i % 2](x),
                              sin(x * 1e7),
                              exp(x),
                              log(x),
                              pow(x, 1.7),
                              erf(x / 9),
                              atan2(x, 3.0),
                              lgamma(x + 3),
                              fmod(x * 100, 7.0),
                              cosf(f * 1e6f),
                              expf(f),
                              logf(f + 2),
                              tanhf(f),
                              powf(f, 2.5f),
                              cbrtf(f),
                              rintf(f),
                              double(wide % 1000003),
                              __half2float(__float2half(f) * __float2half(1.5f)),
                              __bfloat162float(__float2bfloat16(f) + __float2bfloat16(3.f)),
                              hypot(x, 2.0),
                              ldexp(x, i)};
  for (int k = 0; k < kResults; k++) out[k] = results[k];
}

__global__ void on_device(Wide w, double* out) { compute(threadIdx.x, w, out + threadIdx.x * kResults); }

__global__ void variables(float4* out) {
  int* heap = (int*)malloc(8);
  heap[1] = *pointer + shared_with_host++;
  *out = make_float4(weights[2], heap[1], 0, 0);
  printf("%d %s %.2f %lld %c\n", heap[1], "text", weights[2], 1ll << 40, 'x');
  free(heap);
}

int main() {
  Wide w{'w', {1, 2, 3, 4, 5}};
  double *got = managed<double>(40 * kResults), want[kResults];
  on_device<<<1, 40>>>(w, got);
  finish();
  for (int i = 0; i < 40; i++) {
    compute(i, w, want);
    for (int k = 0; k < kResults; k++)
      CHECK(std::fabs(got[i * kResults + k] - want[k]) <= 1e-6 * (1 + std::fabs(want[k])));
  }
  float host_weights[] = {1, 2, 3.5, 4};
  cudaMemcpyToSymbol(weights, host_weights, sizeof host_weights);
  float4* out = managed<float4>(1);
  variables<<<1, 1>>>(out);
  finish();
  CHECK(out->x == 3.5f && out->y == 12 && shared_with_host == 8);
  std::puts("right");
}
