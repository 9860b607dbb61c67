// Every kernel reads memory that nothing wrote. A faulty one uses the value, and its sound twin does not.
// Each runs as one warp. `fresh` is unwritten but for its first four ints, and so is what `box()` returns.
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include <cassert>
#include <cstdio>
#include <vector>

using Kernel = void (*)(int*, int*, int);
std::vector<Kernel> kernels;

// `four` is 4, which the compiler must not know.
#define KERNEL(name)                                    \
  __global__ void name(int* out, int* fresh, int four); \
  int name##_listed = (kernels.push_back(name), 0);     \
  __global__ void name(int* out, int* fresh, int four)
#define TWINS(name)                                                \
  template <bool faulty>                                           \
  __device__ __forceinline__ void name(int*, int*, int);           \
  KERNEL(faulty_##name) { name<true>(out, fresh, four); }          \
  KERNEL(sound_##name) { name<false>(out, fresh, four); }          \
  template <bool faulty>                                           \
  __device__ __forceinline__ void name(int* out, int* fresh, int four)
#define LANE static_cast<int>(threadIdx.x)

__device__ __forceinline__ volatile int* box() {
  __shared__ __align__(32) int slots[256];
  if (LANE < 4) slots[LANE] = LANE;
  __syncwarp();
  return slots;
}

// What the compiler cannot see through.
__device__ __forceinline__ int opaque(int value) {
  asm volatile("mov.b32 %0, %0;" : "+r"(value));
  return value;
}

TWINS(stored) {
  int doubled = opaque(2 * box()[LANE]);
  if (LANE < four + faulty) out[LANE] = doubled;
}
TWINS(computed_from_global) {
  int doubled = opaque(3 * fresh[LANE]);
  if (LANE < four + faulty) out[LANE] = doubled;
}
TWINS(branch) {
  int value = box()[LANE];
  if (LANE < four + faulty && value > 1) out[LANE] = 1;
}
TWINS(address) {
  int index = box()[LANE] & 3;
  if (LANE < four + faulty) (void)static_cast<volatile int*>(fresh)[index];
}
TWINS(loop_bound) {
  int count = box()[LANE] & 3;
  for (int i = 0; LANE < four + faulty && i < count; i++) __nanosleep(1);
}
TWINS(printed) {
  int value = box()[LANE];
  if (LANE == four - !faulty) printf("%d\n", value);
}
TWINS(asserted) {
  int value = box()[LANE];
  if (LANE < four + faulty) assert(value != -1);
}
TWINS(selected) {
  int chosen;
  asm("{ .reg .pred p; setp.lt.s32 p, %2, %3; selp.b32 %0, %1, 7, p; }"
      : "=r"(chosen)
      : "r"(box()[LANE]), "r"(LANE), "r"(four + faulty));
  out[LANE] = chosen;
}
TWINS(guard_of_a_move) {
  int chosen = 1;
  asm volatile("{ .reg .pred p; setp.lt.s32 p, %1, 0; @p mov.b32 %0, 2; }" : "+r"(chosen) : "r"(box()[LANE]));
  if (LANE < four + faulty) out[LANE] = chosen;
}
TWINS(branch_that_only_chooses) {
  int chosen = 1;
  asm volatile("{ .reg .pred p; setp.gt.s32 p, %1, 1; @p bra over; mov.b32 %0, 2; over: }"
               : "+r"(chosen)
               : "r"(box()[LANE]));
  if (LANE < four + faulty) out[LANE] = chosen;
}
TWINS(both_conditions) {
  asm volatile(
      "{ .reg .pred p, q; setp.gt.s32 p, %1, 1; setp.lt.s32 q, %2, %3; and.pred p, p, q; @p st.b32 [%0], 1; }" ::
          "l"(out + LANE),
      "r"(box()[LANE]), "r"(LANE), "r"(four + faulty));
}
TWINS(either_condition) {
  asm volatile("{ .reg .pred p, q; setp.ge.s32 q, %2, %3; setp.gt.or.s32 p, %1, 1, q; @p st.b32 [%0], 1; }" ::"l"(
                   out + LANE),
               "r"(box()[LANE]), "r"(LANE), "r"(four + faulty));
}
TWINS(masked) { out[LANE] = box()[LANE] & opaque(-(LANE < four + faulty)); }
TWINS(times_zero) { out[LANE] = box()[LANE] * opaque(LANE < four + faulty); }
TWINS(carried) {
  unsigned high;
  asm volatile("{ .reg .b32 low; add.cc.u32 low, %1, 1; addc.u32 %0, 0, 0; }" : "=r"(high) : "r"(box()[LANE]));
  if (LANE < four + faulty) out[LANE] = high;
}
TWINS(bit_field) {
  volatile int* slots = box();
  slots[4 + LANE] = (slots[4 + LANE] & ~7) | (LANE & 7);
  out[LANE] = slots[4 + LANE] & opaque(faulty ? 15 : 7);
}
TWINS(global_bit_field) {
  volatile int* word = fresh + 4 + LANE;
  *word = (*word & ~7) | (LANE & 7);
  *word = (*word & ~0x38) | (LANE & 0x38);
  out[LANE] = *word & opaque(faulty ? 0x13f : 0x3f);
}
TWINS(packed) {
  long long both = static_cast<long long>(box()[4]) << 32 | static_cast<unsigned>(four);
  asm volatile("mov.b64 %0, %0;" : "+l"(both));
  out[LANE] = both >> opaque(faulty);
}
TWINS(signed_byte) {
  int wide = opaque(reinterpret_cast<volatile signed char*>(box())[faulty ? 16 : 15]);
  out[LANE] = wide >> 16;
}
TWINS(halves) {
  volatile int* slots = box();
  reinterpret_cast<volatile short*>(slots + 4 + LANE)[0] = 0x3c00;
  int word = slots[4 + LANE];
  __half2 pair = reinterpret_cast<__half2&>(word), sum = __hadd2(pair, pair);
  out[LANE] = faulty ? __high2float(sum) : __low2float(sum);
}
TWINS(vector) {
  fresh[4 + 4 * LANE] = fresh[5 + 4 * LANE] = fresh[6 + 4 * LANE] = 1;
  int4 all = __ldcg(reinterpret_cast<int4*>(fresh) + 1 + LANE);
  out[LANE] = all.x + all.y + (faulty ? all.w : all.z);
}
TWINS(dot_product) {
  volatile int* slots = box();
  reinterpret_cast<volatile char*>(slots + 4 + LANE)[0] = 1;
  out[LANE] = __dp4a(slots[4 + LANE], opaque(faulty ? 0x101 : 1), 0);
}
TWINS(padded_struct) {
  struct __align__(8) Padded {
    int key;
    char flag;
  };
  auto* all = reinterpret_cast<volatile Padded*>(box() + 4);
  if (!faulty || LANE) all[LANE].key = all[LANE].flag = 1;
  reinterpret_cast<long long*>(out)[LANE] = reinterpret_cast<volatile long long*>(all)[LANE];
}
TWINS(scan) {
  int sum = box()[LANE];
  for (int step = 1; step < 32; step *= 2)
    if (int below = __shfl_up_sync(~0u, sum, step); LANE >= step) sum += below;
  if (LANE < four + faulty) out[LANE] = sum;
}
TWINS(broadcast) { out[LANE] = __shfl_sync(~0u, box()[LANE], four - !faulty); }
TWINS(ballot) { out[LANE] = __ballot_sync(~0u, box()[LANE] > 1) & opaque(faulty ? 31 : 15); }
TWINS(any) { out[LANE] = __any_sync(~0u, box()[LANE] == four - !faulty); }
TWINS(reduced) {
  int value = box()[LANE];
  if (LANE < four + faulty) out[LANE] = __reduce_add_sync(faulty ? 31 : 15, value);
}
TWINS(through_shared) {
  volatile int* slots = box();
  slots[64 + LANE] = slots[LANE] + 1;
  __syncthreads();
  out[LANE] = slots[64 + LANE % (four + faulty)];
}
TWINS(overwritten) {
  volatile int* slots = box();
  slots[64 + LANE] = slots[LANE] + 1;
  if (LANE >= four + faulty) slots[64 + LANE] = 0;
  out[LANE] = slots[64 + LANE];
}
TWINS(across_a_barrier) {
  int value = opaque(fresh[LANE] + 1);
  __syncthreads();
  if (LANE < four + faulty) out[LANE] = value;
}
TWINS(across_a_long_loop) {
  int value = opaque(fresh[LANE] + 1);
#pragma unroll 1
  for (int i = 0; i < four * 10000; i++) value = opaque(value);
  if (LANE < four + faulty) out[LANE] = value;
}
TWINS(through_local) {
  volatile int *slots = box(), own[8];
  for (int i = 0; i < 2 * four; i++) own[i] = slots[i];
  out[LANE] = own[LANE % (four + faulty)];
}
struct Pair {
  int first, second;
};
__device__ __noinline__ Pair swapped(Pair pair) { return {pair.second + 1, pair.first + 1}; }
TWINS(through_a_call) {
  volatile int* slots = box();
  Pair pair = swapped({slots[LANE % four], slots[four]});
  out[LANE] = faulty ? pair.first : pair.second;
}
struct Row {
  int items[8];
};
__device__ __noinline__ int item(Row row, int index) { return row.items[index]; }
TWINS(indexed_argument) {
  volatile int* slots = box();
  Row row;
  for (int i = 0; i < 8; i++) row.items[i] = slots[i];
  out[LANE] = item(row, four - !faulty);
}
TWINS(counted_in_shared) {
  volatile int* slots = box();
  atomicAdd(const_cast<int*>(slots) + LANE, 1);
  if (LANE < four + faulty) out[LANE] = slots[LANE];
}
TWINS(counted_in_global) { faulty ? atomicAdd(fresh + four, 1) : atomicExch(fresh + four, 1); }
TWINS(copied_async) {
  volatile int* slots = box();
  __pipeline_memcpy_async(const_cast<int*>(slots) + 64 + LANE, fresh + LANE, 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  if (LANE < four + faulty) out[LANE] = slots[64 + LANE] + 1;
}

// A 16 by 16 matrix of halves, of which 8 rows are written.
__device__ __forceinline__ half* half_written() {
  __shared__ __align__(32) half matrix[256];
  for (int i = LANE; i < 128; i += 32) matrix[i] = 1;
  __syncwarp();
  return matrix;
}
TWINS(wmma_padding) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) float product[256];
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  half* matrix = half_written();
  load_matrix_sync(a, matrix, 16);
  load_matrix_sync(b, matrix, 16);
  fill_fragment(c, 0);
  mma_sync(c, a, b, c);
  store_matrix_sync(product, c, 16, mem_row_major);
  out[LANE] = product[LANE % 8 * 16 + LANE / 4 + faulty];
}
TWINS(mma_padding) {
  unsigned a[4], row = __cvta_generic_to_shared(half_written() + LANE % 16 * 16 + LANE / 16 * 8);
  float d[4] = {};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(row));
  for (int turn = 0; turn < 2; turn++)
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%4, %6}, "
        "{%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(turn ? a[0] : a[1]), "r"(a[2]), "r"(turn ? a[2] : a[3]));
  out[LANE] = d[0] + d[1 + faulty];
}

// The first reads of this line are thrown away.
KERNEL(faulty_in_one_thread) {
  int value = opaque(fresh[LANE] + 1);
  if (LANE == 5 * four) out[0] = value;
}

KERNEL(copy_plain) { out[LANE] = fresh[LANE]; }
KERNEL(copy_converted) { reinterpret_cast<float*>(out)[LANE] = fresh[LANE]; }
KERNEL(copy_through_shared) {
  volatile int* slots = box();
  slots[64 + LANE] = fresh[LANE];
  __syncwarp();
  out[LANE] = slots[95 - LANE];
}
TWINS(after_a_copy) {
  static_cast<volatile int*>(out)[64 + LANE] = fresh[LANE];
  if (LANE < four + faulty) out[LANE] = static_cast<volatile int*>(out)[64 + LANE] + 1;
}

int main() {
  for (Kernel kernel : kernels) {
    int *out, *fresh;
    cudaMalloc(&out, 1024);
    cudaMalloc(&fresh, 1024);
    cudaMemset(out, 0, 1024);
    cudaMemset(fresh, 0, 16);
    kernel<<<1, 32>>>(out, fresh, 4);
  }
  return cudaDeviceSynchronize();
}
