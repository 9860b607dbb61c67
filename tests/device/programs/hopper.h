// sm_90's instructions, spelt as the PTX manual has them.
#pragma once
#include <cstdint>

#include "check.h"

#define PTX(text, ...) asm volatile(text : : __VA_ARGS__ : "memory")

__device__ inline uint32_t at(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ inline uint32_t in_block(const void* shared, uint32_t rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(at(shared)), "r"(rank));
  return address;
}

__device__ inline void sync_cluster() { PTX("barrier.cluster.arrive; barrier.cluster.wait;"); }
__device__ inline void fence_proxy() { PTX("fence.proxy.async;"); }

struct Mbarrier {
  uint64_t word;
  __device__ void init(int count) { PTX("mbarrier.init.shared.b64 [%0], %1; fence.proxy.async;", "r"(at(this)), "r"(count)); }
  __device__ void arrive() { PTX("mbarrier.arrive.shared.b64 _, [%0];", "r"(at(this))); }
  __device__ void arrive_and_expect(int bytes) {
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(at(this)), "r"(bytes));
  }
  __device__ bool has_ended(int parity) {
    uint32_t answer;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(answer)
                 : "r"(at(this)), "r"(parity)
                 : "memory");
    return answer;
  }
  __device__ void wait(int parity) {
    while (!has_ended(parity)) {
    }
  }
};

#define LOAD_BULK(to, from, bytes, mbarrier)                                                 \
  PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];", \
      "r"(at(to)), "l"(from), "r"(int(bytes)), "r"(at(&mbarrier)))
#define STORE_BULK(to, from, bytes)                                                            \
  PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;", \
      "l"(to), "r"(at(from)), "r"(int(bytes)))

__device__ inline uint64_t descriptor(const void* start, uint64_t leading, uint64_t stride, uint64_t swizzle) {
  return at(start) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | swizzle << 62;
}

inline void need_hopper() {
  int major;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  if (major != 9) std::exit(77);
}
