// Tensor-core instructions against a plain loop.
#include <cuda_bf16.h>
#include <mma.h>

#include "check.h"

using namespace nvcuda;

template <class In, class Fragment, class Out, int M, int N, int K, class LayoutB>
__global__ void by_wmma(const In* a, const In* b, Out* c) {
  wmma::fragment<wmma::matrix_a, M, N, K, Fragment, wmma::row_major> fa;
  wmma::fragment<wmma::matrix_b, M, N, K, Fragment, LayoutB> fb;
  wmma::fragment<wmma::accumulator, M, N, K, Out> fc;
  wmma::fill_fragment(fc, Out(1));
  wmma::load_matrix_sync(fa, a, 32);
  wmma::load_matrix_sync(fb, b, 32);
  wmma::mma_sync(fc, fa, fb, fc);
  wmma::store_matrix_sync(c, fc, 32, wmma::mem_row_major);
}

// The fragment layouts are those of the PTX manual's figures for m16n8k16.
__global__ void by_mma(const half* a, const half* b, float* c) {
  __shared__ alignas(16) half sa[32 * 32], sb[32 * 32];
  int lane = threadIdx.x;
  for (int i = lane; i < 32 * 32; i += 32) sa[i] = a[i], sb[i] = b[i];
  __syncwarp();
  unsigned x[4], y[2];
  unsigned at = __cvta_generic_to_shared(sa + lane % 16 * 32 + lane / 16 * 8);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
               : "r"(at));
  at = __cvta_generic_to_shared(sb + lane % 16 * 32);
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
               : "=r"(y[0]), "=r"(y[1])
               : "r"(at));
  float d[4] = {1, 1, 1, 1};
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
  for (int i = 0; i < 4; i++) c[(lane / 4 + i / 2 * 8) * 32 + lane % 4 * 2 + i % 2] = d[i];
}

template <class In, class Out>
void compare(void (*kernel)(const In*, const In*, Out*), int m, int n, int k, bool b_by_columns) {
  In *a = managed<In>(1024), *b = managed<In>(1024);
  Out* c = managed<Out>(1024);
  for (int i = 0; i < 1024; i++) a[i] = In(float(i * 7 % 11 - 5)), b[i] = In(float(i * 5 % 13 - 6));
  kernel<<<1, 32>>>(a, b, c);
  finish();
  for (int row = 0; row < m; row++)
    for (int column = 0; column < n; column++) {
      float want = 1;
      for (int i = 0; i < k; i++)
        want += float(a[row * 32 + i]) * float(b[b_by_columns ? column * 32 + i : i * 32 + column]);
      CHECK(float(c[row * 32 + column]) == want);
    }
}

int main() {
  compare(by_wmma<half, half, float, 16, 16, 16, wmma::row_major>, 16, 16, 16, false);
  compare(by_wmma<half, half, half, 32, 8, 16, wmma::col_major>, 32, 8, 16, true);
  compare(by_wmma<nv_bfloat16, nv_bfloat16, float, 8, 32, 16, wmma::col_major>, 8, 32, 16, true);
  compare(by_wmma<signed char, signed char, int, 16, 16, 16, wmma::col_major>, 16, 16, 16, true);
  compare(by_wmma<float, wmma::precision::tf32, float, 16, 16, 8, wmma::row_major>, 16, 16, 8, false);
  compare(by_wmma<double, double, double, 8, 8, 4, wmma::col_major>, 8, 8, 4, true);
  compare(by_mma, 16, 8, 16, false);
  std::puts("right");
}
