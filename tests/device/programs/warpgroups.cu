// wgmma with each type and layout, and mma on 8-bit floats, against plain loops.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "hopper.h"

constexpr int kN = 16;

// Small enough to be exact in every type.
__host__ __device__ int a_at(int row, int k) { return (row * 5 + k * 3) % 7 - 3; }
__host__ __device__ int b_at(int column, int k) { return (column * 3 + k * k) % 5 - 2; }

// PTX ISA, "Canonical Layouts". `span` is the swizzle's, or 16. The result counts bytes.
constexpr int kLeading = 2048, kStride = 1024;
__device__ int offset_of(int row, int k, int size, int span, bool is_transposed) {
  int run = span / size, plain;
  if (!is_transposed)
    plain = row % 8 * span + row / 8 * kStride + k % run * size + k / run * 256;
  else if (span == 16)
    plain = row % run * size + row / run * kStride + k % 8 * span + k / 8 * 256;
  else
    plain = row % run * size + row / run * kLeading + k % 8 * span + k / 8 * kStride;
  return plain ^ (plain / 128 % (span / 16) * 16);
}

enum Form { kHalf, kTransposed, kHeld, kIntoHalves, kBfloat, kTf32, kFp8, kInt8 };

#define D8(kind) kind(d[0]), kind(d[1]), kind(d[2]), kind(d[3]), kind(d[4]), kind(d[5]), kind(d[6]), kind(d[7])
#define WGMMA(types, tail)                                                                              \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %10, 0; wgmma.mma_async.sync.aligned.m64n16" types         \
               " {%0, %1, %2, %3, %4, %5, %6, %7}, " tail "; }"                                          \
               : D8("+r")                                                                               \
               : "l"(a), "l"(b), "r"(adds), "r"(held[0]), "r"(held[1]), "r"(held[2]), "r"(held[3])       \
               : "memory")

template <class T, Form form>
__global__ void multiply(int span, float* out) {
  __shared__ alignas(1024) char left[16384], right[4096];
  constexpr int kK = 32 / sizeof(T);
  bool flips = form == kTransposed;
  for (int i = threadIdx.x; i < 64 * kK; i += 128) {
    *reinterpret_cast<T*>(left + offset_of(i / kK, i % kK, sizeof(T), span, flips)) = T(float(a_at(i / kK, i % kK)));
    if (i < kN * kK)
      *reinterpret_cast<T*>(right + offset_of(i / kK, i % kK, sizeof(T), span, flips)) = T(float(b_at(i / kK, i % kK)));
  }
  fence_proxy();
  __syncthreads();
  int mode = span == 128 ? 1 : span == 64 ? 2 : span == 32 ? 3 : 0, leading = flips && mode ? kLeading : 256;
  uint64_t a = descriptor(left, leading, kStride, mode), b = descriptor(right, leading, kStride, mode);
  int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  uint32_t d[8], held[4];
  for (int i = 0; i < 8; i++) d[i] = 0x3c003c00;
  for (int i = 0; i < 4; i++) {
    __half2 pair(float(a_at(row + i % 2 * 8, column + i / 2 * 8)), float(a_at(row + i % 2 * 8, column + i / 2 * 8 + 1)));
    held[i] = *reinterpret_cast<uint32_t*>(&pair);
  }
  PTX("wgmma.fence.sync.aligned;");
#pragma unroll
  for (int adds = 0; adds < 2; adds++) {
    if (form == kHalf) WGMMA("k16.f32.f16.f16", "%8, %9, p, -1, -1, 0, 0");
    if (form == kTransposed) WGMMA("k16.f32.f16.f16", "%8, %9, p, 1, 1, 1, 1");
    if (form == kHeld) WGMMA("k16.f32.f16.f16", "{%11, %12, %13, %14}, %9, p, -1, 1, 0");
    if (form == kBfloat) WGMMA("k16.f32.bf16.bf16", "%8, %9, p, 1, 1, 0, 0");
    if (form == kTf32) WGMMA("k8.f32.tf32.tf32", "%8, %9, p, 1, 1");
    if (form == kFp8) WGMMA("k32.f32.e4m3.e4m3", "%8, %9, p, 1, 1");
    if (form == kInt8) WGMMA("k32.s32.s8.s8", "%8, %9, p");
    if (form == kIntoHalves)
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %6, 0; "
                   "wgmma.mma_async.sync.aligned.m64n16k16.f16.f16.f16 {%0, %1, %2, %3}, %4, %5, p, 1, 1, 0, 0; }"
                   : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
                   : "l"(a), "l"(b), "r"(adds)
                   : "memory");
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : D8("+r") : : "memory");
  for (int i = 0; i < 8; i++)
    out[(row + i / 2 % 2 * 8) * kN + column + i % 2 + i / 4 * 8] =
        form == kInt8         ? int(d[i])
        : form == kIntoHalves ? __half2float(__ushort_as_half(d[i / 2] >> i % 2 * 16))
                              : __uint_as_float(d[i]);
}

int product_at(int row, int column, int depth) {
  int sum = 0;
  for (int k = 0; k < depth; k++) sum += a_at(row, k) * b_at(column, k);
  return sum;
}

template <class T, Form form>
void test(float* out, std::initializer_list<int> spans) {
  for (int span : spans) {
    multiply<T, form><<<1, 128>>>(span, out);
    finish();
    for (int i = 0; i < 64 * kN; i++)
      CHECK(out[i] == (form == kHeld ? -2 : 2) * product_at(i / kN, i % kN, 32 / sizeof(T)));
  }
}

__global__ void multiply_in_one_warp(float* out) {
  int row = threadIdx.x / 4, first = threadIdx.x % 4 * 4;
  uint32_t a[4] = {}, b[2] = {};
  for (int i = 0; i < 16; i++)
    a[i / 4] |= __nv_fp8_e4m3(float(a_at(row + i / 4 % 2 * 8, first + i % 4 + i / 8 * 16))).__x << i % 4 * 8;
  for (int i = 0; i < 8; i++) b[i / 4] |= __nv_fp8_e5m2(float(b_at(row, first + i % 4 + i / 4 * 16))).__x << i % 4 * 8;
  float d[4] = {};
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  for (int i = 0; i < 4; i++) out[(row + i / 2 * 8) * 8 + threadIdx.x % 4 * 2 + i % 2] = d[i];
}

int main() {
  need_hopper();
  float* out = managed<float>(64 * kN);
  test<__half, kHalf>(out, {16, 32, 64, 128});
  test<__half, kTransposed>(out, {16, 32, 64, 128});
  test<__half, kHeld>(out, {128});
  test<__half, kIntoHalves>(out, {64});
  test<__nv_bfloat16, kBfloat>(out, {128});
  test<float, kTf32>(out, {16, 128});
  test<__nv_fp8_e4m3, kFp8>(out, {16, 128});
  test<int8_t, kInt8>(out, {32});
  multiply_in_one_warp<<<1, 32>>>(out);
  finish();
  for (int i = 0; i < 16 * 8; i++) CHECK(out[i] == product_at(i / 8, i % 8, 32));
  std::puts("right");
}
