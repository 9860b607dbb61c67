// Happens-before. Time is cut into epochs, each owned by one block; a new one starts at every
// synchronisation. An asynchronous operation has an epoch to itself.
#pragma once
#include <algorithm>

#include "executor/grid.h"

namespace kb::order {

struct Timeline {
  u32 now;                  // The newest epoch.
  u32 work_start;           // The first epoch of the running work.
  u32 settled_below;        // Everything older is ordered before the running work.
  u32 oldest_that_matters;  // To this work or to any that may follow on another stream.
  bool has_knowledge, has_operations;
};
extern Timeline timeline;

inline bool has_unordered_work() { return timeline.settled_below < timeline.work_start; }
inline u32 epoch_of(const Thread& t) { return std::max(t.epoch, t.home().barrier_epoch); }

void work_begins(const Work& work);
void cluster_begins(Cluster& cluster, bool is_alone);
void barrier_opens(Block& block, const Barrier& barrier);
void lanes_meet(Block& block, u32 warp, u32 lanes);
void lanes_exchange(Block& block, u32 warp, u32 lanes);
void fence(Thread& t, kb_scope scope);
void publish(Thread& t, u64 address);
void acquire(Thread& t, u64 address);

// What an arrival passes on. A relaxed one passes on only what fences have released.
Knowledge release(Thread& t, bool is_relaxed);
void learn(Thread& t, Knowledge known);
bool knows_of(const Thread& t, const Block& other);  // That it has started.

// The operations of a queue end in their order, so that knowledge of one's end covers all before it.
enum class Queue : u64 { copies = 1, bulk_reads, bulk_writes, products, mbarrier };
inline u64 queue_of(Queue kind, const Block& block, u32 index) {
  return static_cast<u64>(kind) << 59 | block.id << 15 | index;
}
// Returns its epoch, or without checks a rising number. `cargo` is a digest of what it stores where.
u32 issue(Thread& t, u32 site, u64 queue, u64 cargo = 0);
Knowledge end_of(u64 queue, u32 operation);
void has_waited(Thread& t, u64 queue, u32 operation);
bool is_operation(u32 epoch);
u32 site_of_operation(u32 epoch);
bool store_the_same(u32 epoch, u32 other);

// Bulk copies and wgmma reach memory through the async proxy, which sees a thread's write only after a fence.
void proxy_fence(Thread& t);
bool is_fenced(u32 epoch, u32 thread);

struct PastWork {
  u32 first_epoch, stream;
  u64 tick, id;
  s64 kernel;  // Negative for a copy or a library call.
  bool names_system_scope = false;
  u32 first_system_fence = -1u;  // Its epoch.
};
void launch_begins();
const PastWork& work_at(u32 epoch);
u64 block_at(u32 epoch);  // Within the running launch.
bool precedes_work(u32 epoch, const Work& work);
bool precedes_slowly(u32 epoch, u32 thread, const Thread& t);

// Did what `thread` did in `epoch` happen before what `t` does now?
inline bool precedes(u32 epoch, u32 thread, const Thread& t) {
  const Block& block = t.home();
  if (epoch >= block.run_start && epoch <= block.run_end && !KB_UNLIKELY(timeline.has_operations)) {
    if (epoch < block.barrier_epoch || thread == t.index) return true;
    if (block.run_end == block.barrier_epoch && !timeline.has_knowledge) return false;
  }
  return precedes_slowly(epoch, thread, t);
}

}  // namespace kb::order
