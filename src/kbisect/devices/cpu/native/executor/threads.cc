// Runs threads on the current fiber: one to its end or, of a resumable kernel, many to their next barrier.
#include "checks/checks.h"
#include "executor/async.h"

namespace kb {
namespace {

inline void threads_exit(Block& block, u32 first, u32 count) {
  block.ready.remove_run(first, count);
  block.live.remove_run(first, count);
  block.live_count -= count;
  for (u32 index = first; the_grid.checking && index < first + count; index++)
    checks::thread_ends(block.threads[index]);
  if (KB_UNLIKELY(the_grid.cluster_size > 1) && the_grid.checking && !block.live_count)
    visits::block_ends(block);
}

inline Thread& run_to_end(Thread& t, Block& block, u64 local_memory) {
  t.local_base = t.local_top = local_memory;
  t.fuel = KB_FULL_TANK;
  the_grid.scalar->entry(&t);
  if (KB_UNLIKELY(t.under_way)) finish_operations(t);
  block.contexts[t.index] = nullptr;
  threads_exit(block, t.index, 1);
  if (KB_UNLIKELY(t.exchange || block.warps[t.warp()].in_collective)) collectives_lose_thread(t);
  if (KB_UNLIKELY(block.open_barriers)) barriers_lose_thread(block);
  if (KB_UNLIKELY(the_grid.cluster_size > 1 || block.cluster->arrivals)) cluster_loses_thread(t);
  return t;
}

// A barrier opens only once the last ready thread has arrived, so the books can be kept after the sweep.
Thread& sweep(Thread& t, Block& block) {
  const ScalarForm& kernel = *the_grid.scalar;
  u32 first = t.index, outcomes[1024];
  u32 count = the_grid.order == Order::ascending && !block.has_long_loops ? block.ready.run_from(first) : 1;
  count = kernel.sweep(&t, sizeof t, &block.saved[first * kernel.saved_words], count, outcomes);
  block.contexts[first] = nullptr;
  for (u32 done = 0, alike; done < count; done += alike) {
    u32 outcome = outcomes[done];
    alike = std::find_if(outcomes + done, outcomes + count, [&](u32 other) { return other != outcome; }) -
            outcomes - done;
    if (outcome == KB_OUT_OF_FUEL) {
      block.has_long_loops = true;
    } else if (outcome == KB_EXITED) {
      threads_exit(block, first + done, alike);
      if (block.open_barriers) barriers_lose_thread(block);
    } else {
      threads_arrive(block, first + done, alike, outcome - KB_AT_BARRIER);
    }
  }
  return block.threads[first + count - 1];
}

}  // namespace

Thread& run_from(Thread& t, u64 local_memory) {
  return the_grid.scalar->sweep ? sweep(t, t.home()) : run_to_end(t, t.home(), local_memory);
}

}  // namespace kb
