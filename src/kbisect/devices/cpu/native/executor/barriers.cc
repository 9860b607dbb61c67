// Block barriers. A thread that has exited counts as having arrived.
#include "checks/checks.h"
#include "executor/async.h"

namespace kb {
namespace {

bool is_complete(const Block& block, const Barrier& barrier) {
  if (barrier.arrivals >= block.live_count) return true;
  if (!barrier.count) return false;
  u32 arrived = 0;
  each_bit(barrier.waiting.warps() | barrier.passing.warps(), [&](u32 warp) {
    if (!(block.live.lanes(warp) & ~barrier.waiting.lanes(warp) & ~barrier.passing.lanes(warp)))
      arrived += 32;
  });
  return arrived >= barrier.count;
}

__attribute__((noinline)) void open_barrier(Block& block, Barrier& barrier) {
  if (the_grid.checking) checks::barrier_opens(block, barrier);
  if (barrier.voting)
    each_thread(barrier.waiting,
                [&](u32 index) { block.threads[index].answer = barrier.votes | barrier.arrivals << 16; });
  block.ready.take_all(barrier.waiting);
  if (!barrier.passing.empty()) barrier.passing = {};
  barrier.arrivals = barrier.votes = barrier.count = 0;
  barrier.voting = false;
  block.open_barriers--;
}

inline void arrive(Thread& t, Block& block, Barrier& barrier, u32 site, bool aligned) {
  if (KB_UNLIKELY(!barrier.arrivals++)) {
    barrier.site = site;
    barrier.first_thread = t.index;
    block.open_barriers++;
  } else if (KB_UNLIKELY(barrier.site != site) && aligned && the_grid.checking) {
    checks::barriers_differ(t, site, barrier);
  }
}

void report_deadlock(const Block& block) {
  for (const Barrier& barrier : block.barriers) {
    if (barrier.waiting.empty()) continue;
    emit(messages::Deadlock{.kind = "deadlock",
                            .access = checks::describe(block.threads[barrier.waiting.first()], barrier.site),
                            .arrived = barrier.arrivals,
                            .expected = barrier.count ? barrier.count : block.live_count});
  }
}

}  // namespace

void threads_arrive(Block& block, u32 first, u32 count, u32 site) {
  Barrier& barrier = block.barriers[0];
  arrive(block.threads[first], block, barrier, site, true);
  barrier.arrivals += count - 1;
  barrier.waiting.add_run(first, count);
  block.ready.remove_run(first, count);
  if (KB_UNLIKELY(barrier.arrivals == block.live_count)) open_barrier(block, barrier);
}

void barriers_lose_thread(Block& block) {
  for (Barrier& barrier : block.barriers)
    if (barrier.arrivals && is_complete(block, barrier)) open_barrier(block, barrier);
}

// Nothing can run. A wrong mask is reported and the run goes on; barriers stay shut, as on a
// GPU.
void break_deadlock(const Cluster& cluster) {
  for (Block* block : cluster.blocks)
    if (break_collective(*block)) return;
  for (const Block* block : cluster.blocks) report_deadlock(*block), report_warpgroup_deadlock(*block);
  report_cluster_deadlock(cluster);
  stop_for_good(1);
}

}  // namespace kb

__attribute__((flatten)) void kb_sync_block(kb_thread* thread, u32 site) {
  using namespace kb;
  Thread& t = thread_of(thread);
  threads_arrive(t.home(), t.index, 1, site);
  switch_away(t);
}

u32 kb_barrier(kb_thread* thread, u32 site, u32 id, u32 count, u32 flags, u32 predicate) {
  using namespace kb;
  Thread& t = thread_of(thread);
  Block& block = t.home();
  // Counted barriers count whole warps, so no lane may arrive twice before its neighbours have once.
  if (count) kb_collective(thread, site, KB_COUNTED_BARRIER, -1u, nullptr, 0);
  Barrier& barrier = block.barriers[id % 16];
  arrive(t, block, barrier, site, !count && (flags & KB_ALIGNED));
  barrier.count = count;
  barrier.votes += predicate;
  barrier.voting = true;
  if (flags & KB_ARRIVE_ONLY) {
    barrier.passing.add(t.index);
    if (the_grid.checking) order::fence(t, KB_BLOCK);
  } else {
    barrier.waiting.add(t.index);
    block.ready.remove(t.index);
  }
  if (is_complete(block, barrier)) open_barrier(block, barrier);
  switch_away(t);
  return t.answer;
}
