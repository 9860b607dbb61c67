// What the traced form of a kernel (C) and the executor (C++) share to follow junk, which is whatever was
// read from unwritten memory or was made from that.
//
// Every register that a load can reach has a shadow, which is 0 while it holds no junk. Otherwise the top 20
// bits number the read that the junk came from, earlier reads higher, and the next 10 say which bits are
// junk.
#pragma once
#include "abi.h"

#ifndef KB_TRACED
#define KB_TRACED 0
#endif

enum kb_shadow_flags {
  KB_MAY_BE_COPIED = 1,  // It is unchanged since its read, and was global memory or may be padding.
  KB_IS_EXACT = 2,       // Without it, every bit above the lowest that is named is junk too.
};
#define KB_READ_SHIFT 12
#define KB_EITHER(a, b) ((a) > (b) ? (a) : (b))
#define KB_SPOILED(shadow) ((shadow) & -1u << KB_READ_SHIFT)
#define KB_CARRIED(shadow) ((shadow) & ~3u)
#define KB_CONVERTED(shadow) ((shadow) & (-1u << KB_READ_SHIFT | KB_MAY_BE_COPIED))

// The shadow of one part of what the latest access or collective gave, which is at most 32 bytes.
#define KB_GIVEN(size, index) kb_given[32 / (size) + (index)]

// How a collective makes one result from the offers of all lanes.
enum kb_gathering { KB_FROM_EACH, KB_BALLOT, KB_IF_ANY, KB_IF_ALL };

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
extern u32 kb_has_junk;  // Has this launch read any?
extern const u32* kb_given;

u64 kb_junk_bits(u32 shadow);
u32 kb_shadow(u32 one_source, u32 other_source, u64 junk_bits);
u32 kb_shadow_of_and(u32 a_shadow, u64 a, u32 b_shadow, u64 b);
u64 kb_whole_lanes(u64 bits, u32 lane_bits);

void kb_use(kb_thread* t, u32 site, u32 shadow);
// `count` shadows follow, each of `size` bytes. This one comes after the store itself.
void kb_store_junk(kb_thread* t, u32 site, u64 address, u32 size, u32 count, ...);
// The arguments and results of calls, which are in the host's memory.
void kb_pass(kb_thread* t, const void* bytes, u32 size, u32 count, ...);
void kb_pass_on(kb_thread* t, const void* to, const void* from, u32 size);
void kb_receive(kb_thread* t, const void* bytes, u32 size);
void kb_use_passed(kb_thread* t, u32 site, const void* bytes, u32 size);

// A lane offers shadows before a collective, at offsets in bytes. After it, it sees the offers of all.
#define KB_OFFER_SIZE 96
void kb_offer(kb_thread* t, u32 offset, u32 size, u32 count, ...);
void kb_offer_given(kb_thread* t, u32 offset, u32 size);
int kb_was_offered_junk(kb_thread* t);
u32 kb_offered(kb_thread* t, u32 lane, u32 offset, u32 size);
void kb_give_offered(kb_thread* t, u32 to, u32 lane, u32 offset, u32 size);
void kb_give(u32 to, u32 size, u32 shadow);
u32 kb_gathered(kb_thread* t, enum kb_gathering how);
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#define KB_MAY_HOLD_JUNK (KB_TRACED && KB_UNLIKELY(kb_has_junk))
