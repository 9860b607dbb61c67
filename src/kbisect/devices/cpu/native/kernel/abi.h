// What a translated kernel (C) and the executor (C++) share.
#pragma once
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;

// Device addresses lie in one arena that the host cannot touch, as on a GPU. The bytes are KB_STORAGE higher.
#define KB_ARENA 0x200000000000ull
#define KB_ARENA_SIZE (1ull << 38)
#define KB_STORAGE (1ull << 40)
#define KB_SHARED_SPACE (1ull << 31)  // At the start of the arena, with a window for each block.
#define KB_SHARED_WINDOW (1ull << 18)
#define KB_LOCAL_WINDOW (1ull << 19)
#define KB_EXCHANGE_WORDS 16
#define KB_FULL_TANK (1 << 14)
#define KB_UNLIKELY(x) __builtin_expect(!!(x), 0)

// The low bit says that the access writes.
enum kb_access_kind {
  KB_READ,
  KB_WRITE,
  KB_VOLATILE_READ,
  KB_VOLATILE_WRITE,
  KB_ATOMIC_READ,
  KB_ATOMIC_WRITE,
  KB_BLOCK_READ,
  KB_BLOCK_WRITE
};
// Added to the kind of an atomic whose result the thread uses.
#define KB_OBSERVES 8
// Added to that of an atomic which passes nothing on, as one on a flag does.
#define KB_IS_NO_FLAG 16
enum kb_scope { KB_BLOCK, KB_DEVICE, KB_SYSTEM };
// What a kernel has in it that can tell the host something while it runs.
enum kb_host_reach_flags { KB_VOLATILE_STORES = 1, KB_SYSTEM_SCOPE = 2 };
// Lanes meet only in the same operation. Any number from KB_EXCHANGE up is one that passes values alone.
enum kb_operation { KB_SYNC_WARP, KB_COUNTED_BARRIER, KB_MATRIX, KB_EXCHANGE };
enum kb_barrier_flags { KB_ALIGNED = 1, KB_ARRIVE_ONLY = 2 };
// How a thread of a resumable kernel returns. The barrier's site is added to the last.
enum kb_outcome { KB_EXITED, KB_OUT_OF_FUEL, KB_AT_BARRIER };
enum kb_loop_flags { KB_READS_MEMORY = 1, KB_POLLS = 2 };

typedef struct {
  u32 ntid[3], nctaid[3], dynamic_shared;
  u32 cluster[3], has_clusters;  // Without them, each block is a cluster.
  u64 parameters, workspace;
  const u64* variables;
} kb_grid;

typedef struct {
  u32 ctaid[3];
  u64 shared;
} kb_block;

typedef struct {
  kb_block* block;
  u32 index, tid[3];
  s32 fuel;     // Loop iterations until another thread gets a turn.
  u32 changed;  // Non-zero once a store in a loop has changed memory: evidence against a hang.
  u32 carry, calls;
  u64 local_base, local_top;
  const kb_grid* grid;
  u32 product, products_done;  // The latest wgmma that it started, and the latest that it has waited for.
} kb_thread;

// What a routine of the warp executor is given.
typedef struct {
  u8* registers;
  const kb_block* block;
  const kb_grid* grid;
  u64 local_base;
  u32 first_thread, watching;  // Is the birth of a NaN of interest?
  u32 tid[3][32];
} kb_warp;

// What each lane brought to a warp collective.
typedef struct {
  u32 lanes;
  u32 words[32][KB_EXCHANGE_WORDS];
} kb_exchange;

// A site is the number of an instruction in its kernel; the translator keeps its source line.
#define KB_ACCESS(site, size, kind) ((u32)(site) | (u32)(size) << 16 | (u32)(kind) << 24)

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
void* kb_read(kb_thread* t, u64 address, u32 access);
void* kb_write(kb_thread* t, u64 address, u32 access, const void* value);
void* kb_update(kb_thread* t, u64 address, u32 access);
// Returns only for host memory that has been registered.
__attribute__((cold)) void* kb_odd_address(kb_thread* t, u64 address, u32 access);
void kb_fence(kb_thread* t, enum kb_scope scope);
void kb_sync_block(kb_thread* t, u32 site);
// Returns the number of true predicates, with the number of threads in the upper half.
u32 kb_barrier(kb_thread* t, u32 site, u32 id, u32 count, u32 flags, u32 predicate);
const kb_exchange* kb_collective(kb_thread* t, u32 site, u32 operation, u32 mask, const u32* words,
                                 u32 count);
u32 kb_absent_lane(kb_thread* t, u32 site, u32 lane);
u32 kb_converge(kb_thread* t, u32 site);
void kb_out_of_fuel(kb_thread* t, u32 site, u64 state, u32 flags);
void kb_cluster_arrive(kb_thread* t, int releases);
void kb_cluster_wait(kb_thread* t, u32 site);
s32 kb_distance_to_peer(kb_thread* t, u32 rank);  // From this block's shared memory to that block's.
u32 kb_rank_holding(kb_thread* t, u64 address);
void kb_not_finite(kb_thread* t, u32 site, double result, u32 count, double a, double b, double c);
void kb_wraps(kb_thread* t, u32 site, s64 a, s64 b, s64 c);  // a * b + c does not fit.
void kb_uses_index(kb_thread* t, u32 access, u32 first_site, u32 last_site);
void kb_enter(kb_thread* t, u32 site);
u64 kb_clock(void);
u32 kb_printf(kb_thread* t, u32 site, u64 format, u64 arguments);
void kb_assert_failed(kb_thread* t, u32 site, u64 message, u64 file, u32 line, u64 function);
u64 kb_malloc(u64 size);
void kb_free(u64 address);
u64 kb_prepare_child(kb_thread* t, u32 site, u64 kernel, const u32* grid, const u32* block, u32 shared);
u32 kb_launch_child(kb_thread* t, u64 arguments, u64 stream);
u32 kb_transfer_after_launch(kb_thread* t, u64 to, u64 from_or_byte, u64 size, int fills, u64 stream);
u32 kb_last_error(kb_thread* t, int resets);
u64 kb_error_text(u32 error, int as_name);
void kb_set_condition(kb_thread* t, u32 site, u64 handle, u32 value);
__attribute__((noreturn)) void kb_trap(kb_thread* t, u32 site);
// `what` is null if the translator knows it.
__attribute__((noreturn)) void kb_unsupported(kb_thread* t, u32 site, const char* what);
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
