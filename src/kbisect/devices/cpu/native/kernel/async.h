// What a translated kernel (C) and the executor (C++) share for mbarriers, and for the copies and matrix
// products that go on beside the thread that starts them.
#pragma once
#include "abi.h"

enum kb_arrival_flags { KB_DROPS = 1, KB_RELAXED = 2 };

// In the order of tensormap.replace.
enum kb_tensor_type {
  KB_TENSOR_U8,
  KB_TENSOR_U16,
  KB_TENSOR_U32,
  KB_TENSOR_S32,
  KB_TENSOR_U64,
  KB_TENSOR_S64,
  KB_TENSOR_F16,
  KB_TENSOR_F32,
  KB_TENSOR_F32_FTZ,
  KB_TENSOR_F64,
  KB_TENSOR_BF16,
  KB_TENSOR_TF32,
  KB_TENSOR_TF32_FTZ,
  KB_TENSOR_TYPES
};

static inline u32 kb_tensor_element_size(u32 type) {
  static const u8 sizes[KB_TENSOR_TYPES] = {1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4};
  return sizes[type];
}

// A CUtensorMap, whose layout is opaque to programs. The fields are named as in tensormap.replace.
typedef struct {
  u64 global_address;
  u64 unused;  // CUTLASS clears a bit of it.
  u64 global_stride[4];
  u32 global_dim[5], box_dim[5];
  u8 element_stride[5];
  u8 rank;  // Less one.
  u8 elemtype, interleave_layout, swizzle_mode, fill_mode;
} kb_tensor_map;

// Within each `span` bytes, the 16-byte chunks change places by the 128-byte row that they are in.
static inline u64 kb_swizzled(u64 address, u32 span) { return address ^ (address >> 3 & (span - 16)); }

enum kb_reduction { KB_REPLACE, KB_ADD, KB_MIN, KB_MAX, KB_INC, KB_DEC, KB_AND, KB_OR, KB_XOR };

typedef struct {
  u64 mbarrier;  // Zero for one that joins the thread's bulk group.
  u32 blocks;    // The ranks of those that get a multicast, as a mask. Else zero.
  enum kb_reduction reduction;
  void (*reduce)(enum kb_reduction reduction, enum kb_tensor_type type, void* place, const void* value);
} kb_delivery;

// One thread's registers in a wgmma. Only the traced form has shadows.
typedef struct {
  u32* d;
  const u32* a;
  u32* shadows;  // Those of `d`, then those of `a`.
} kb_fragments_of;

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
void kb_mbarrier_init(kb_thread* t, u32 site, u64 address, u32 count);
u64 kb_mbarrier_arrive(kb_thread* t, u32 site, u64 address, u32 count, u32 bytes, u32 flags);
void kb_mbarrier_expect(kb_thread* t, u32 site, u64 address, s32 bytes);
u32 kb_mbarrier_test(kb_thread* t, u32 site, u64 address, u32 parity);

void kb_copy_async(kb_thread* t, u32 site, u64 to, u64 from, u32 size, u32 from_size);
void kb_copy_commit(kb_thread* t);
void kb_copy_wait(kb_thread* t, u32 groups_left);
void kb_copies_arrive(kb_thread* t, u32 site, u64 mbarrier, int is_counted);

void kb_copy_bulk(kb_thread* t, u32 site, kb_delivery how, u64 to, u64 from, u32 size, u32 type);
void kb_copy_tensor(kb_thread* t, u32 site, kb_delivery how, u64 map, const s32* corner, u32 rank,
                    u64 shared);
void kb_store_async(kb_thread* t, u32 site, kb_delivery how, u64 to, const void* value, u32 size, u32 type);
void kb_bulk_commit(kb_thread* t);
void kb_bulk_wait(kb_thread* t, u32 groups_left, int only_reads);
void kb_proxy_fence(kb_thread* t);

// The last of the four warps' threads to come gets the registers of all, and makes the product.
kb_fragments_of* const* kb_product_begins(kb_thread* t, u32 site, kb_fragments_of* own);
const void* kb_product_reads(kb_thread* t, u32 site, u32 warp, u32 offset);  // 16 bytes of shared memory.
void kb_product_commit(kb_thread* t);
void kb_product_wait(kb_thread* t, u32 groups_left);
void kb_result_is_early(kb_thread* t, u32 site, u32 product);
extern u32* kb_lent_shadows;  // For the wgmma that is about to begin.
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
