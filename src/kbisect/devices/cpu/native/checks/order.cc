#include "checks/order.h"

#include <unordered_map>

#include "checks/summaries.h"

namespace kb::order {

Timeline timeline;

namespace {

using knowledge::join;

constexpr u32 kLastEpoch = (1u << 31) - 1;
constexpr size_t kMaxPastWork = 1 << 20;
constexpr u32 kMaxUnorderedStreams = 32;  // With more than these, nothing is taken to be settled.

// Knowledge is about a thread, a warp or a whole block.
u64 thread_party(u64 block, u32 thread) { return block << 11 | thread; }
u64 warp_party(u64 block, u32 warp) { return block << 11 | 1024 | warp; }
u64 block_party(u64 block) { return block << 11 | 2047; }

struct Run {
  u32 first_epoch;
  u64 block;
};

// What fences have released through one flag or counter.
struct Published {
  Knowledge to_device = nullptr, to_block = nullptr;
  u64 block = 0;
};

struct History {
  std::vector<PastWork> work;
  std::vector<std::vector<u32>> first_epochs;  // By stream and tick.
  std::vector<Run> runs;
  std::unordered_map<u64, Published> flags;
};

History& history() { return immortal<History>(); }

u32 new_epoch(Block& block) {
  if (timeline.now == kLastEpoch)
    refuse("one launch synchronises more often than the race checker can count");
  if (block.run_end != timeline.now++) {
    block.run_start = timeline.now;
    history().runs.push_back({timeline.now, block.id});
  }
  return block.run_end = timeline.now;
}

u32 met_lane_at(const Thread& t, u32 lane) {
  const Warp& warp = t.home().warps[t.warp()];
  return std::max(warp.epoch, warp.lane_epochs.empty() ? 0 : warp.lane_epochs[t.index % 32][lane]);
}

// Everything that has happened before this point of the thread.
Knowledge snapshot(Thread& t) {
  Block& block = t.home();
  const Warp& warp = block.warps[t.warp()];
  t.epoch = new_epoch(block);
  Knowledge own = join(knowledge::fact(block_party(block.id), block.barrier_epoch),
                       knowledge::fact(thread_party(block.id, t.index), t.epoch));
  if (warp.epoch > block.barrier_epoch)
    own = join(own, knowledge::fact(warp_party(block.id, t.warp()), warp.epoch));
  for (u32 lane = 0; lane < warp.lane_epochs.size(); lane++)
    if (u32 met = met_lane_at(t, lane); met > std::max(warp.epoch, block.barrier_epoch))
      own = join(own, knowledge::fact(thread_party(block.id, t.warp() * 32 + lane), met));
  timeline.has_knowledge = true;
  return join(join(t.known, block.known), own);
}

void absorb(Released& into, const Released& other) {
  into = {join(into.block, other.block), join(into.device, other.device)};
}

void part_of_block_meets(Block& block, const Barrier& barrier) {
  Knowledge all = nullptr;
  each_thread(barrier.passing, [&](u32 index) { all = join(all, block.threads[index].released.block); });
  each_thread(barrier.waiting, [&](u32 index) { all = join(all, snapshot(block.threads[index])); });
  each_thread(barrier.waiting, [&](u32 index) { block.threads[index].known = all; });
}

}  // namespace

void work_begins(const Work& work) {
  History& past = history();
  if (timeline.now > kLastEpoch / 2 || past.work.size() == kMaxPastWork) {
    forget_shadow();
    summaries::forget_all();
    timeline.now = 0;
    past.work.clear();
    for (auto& epochs : past.first_epochs) std::fill(epochs.begin(), epochs.end(), 1);
  }
  timeline.settled_below = timeline.work_start = ++timeline.now;
  past.first_epochs.resize(all_streams().size());
  u32 unordered = 0;
  bool are_few = finished_work().each_ahead_of(work.clock, [&](u32 stream) {
    timeline.settled_below = std::min(timeline.settled_below, past.first_epochs[stream][work.clock[stream]]);
    return ++unordered <= kMaxUnorderedStreams;
  });
  if (!are_few) timeline.settled_below = 1;
  timeline.oldest_that_matters = streams_can_overlap() ? 1 : timeline.settled_below;
  past.first_epochs[work.stream->id].push_back(timeline.now);
  past.work.push_back({timeline.now, work.stream->id, work.clock[work.stream->id], work.id, -1});
  if (has_unordered_work()) summaries::record_all();
}

void launch_begins() {
  History& past = history();
  past.work.back().kernel = the_grid.kernel->id;
  past.work.back().names_system_scope = the_grid.kernel->host_reach & KB_SYSTEM_SCOPE;
  past.runs.clear();
  past.flags = {};
  knowledge::forget_all();
  timeline.has_knowledge = false;
}

void block_begins(Block& block) {
  block.run_end = 0;
  block.first_epoch = block.barrier_epoch = new_epoch(block);
  block.known = nullptr;
  block.released = {};
  for (Warp& warp : block.warps) warp.epoch = 0, warp.lane_epochs.clear();
  for (Thread& t : block.threads) t.epoch = t.last_exchange = 0, t.known = nullptr, t.released = {};
}

void barrier_opens(Block& block, const Barrier& barrier) {
  if (!barrier.passing.empty() || barrier.arrivals < block.live_count)
    return part_of_block_meets(block, barrier);
  block.barrier_epoch = new_epoch(block);
  if (!timeline.has_knowledge) return;
  for (Thread& t : block.threads) {
    block.known = join(block.known, std::exchange(t.known, nullptr));
    absorb(block.released, std::exchange(t.released, {}));
  }
}

void lanes_meet(Block& block, u32 warp_index, u32 lanes) {
  Warp& warp = block.warps[warp_index];
  Thread* threads = &block.threads[warp_index * 32];
  u32 epoch = new_epoch(block);
  each_bit(lanes, [&](u32 lane) { threads[lane].epoch = epoch; });
  if (lanes == block.live.lanes(warp_index)) {
    warp.epoch = epoch;
  } else {
    warp.lane_epochs.resize(32);
    std::array<u32, 32> merged{};
    each_bit(lanes, [&](u32 lane) {
      for (u32 other = 0; other < 32; other++)
        merged[other] = std::max(merged[other], warp.lane_epochs[lane][other]);
      merged[lane] = epoch;
    });
    each_bit(lanes, [&](u32 lane) { warp.lane_epochs[lane] = merged; });
  }
  if (!timeline.has_knowledge) return;
  Knowledge known = nullptr;
  Released released;
  each_bit(lanes, [&](u32 lane) {
    known = join(known, threads[lane].known), absorb(released, threads[lane].released);
  });
  each_bit(lanes, [&](u32 lane) { threads[lane].known = known, threads[lane].released = released; });
}

// CUDA C++ Programming Guide, "Warp Shuffle Functions": they, votes and matches order no memory.
void lanes_exchange(Block& block, u32 warp, u32 lanes) {
  u32 epoch = new_epoch(block);
  each_bit(lanes, [&](u32 lane) {
    Thread& t = block.threads[warp * 32 + lane];
    t.epoch = t.last_exchange = epoch;
  });
}

void fence(Thread& t, kb_scope scope) {
  t.released.block = snapshot(t);
  if (scope != KB_BLOCK) t.released.device = t.released.block;
  u32& first = history().work.back().first_system_fence;
  if (scope == KB_SYSTEM) first = std::min(first, t.epoch);
}

void publish(Thread& t, u64 address) {
  Released released = t.released;
  absorb(released, t.home().released);
  if (!released.block) return;
  Published& flag = history().flags[address & ~3ull];
  if (std::exchange(flag.block, t.home().id) != t.home().id) flag.to_block = nullptr;
  flag.to_device = join(flag.to_device, released.device);
  if (released.block != released.device) flag.to_block = join(flag.to_block, released.block);
}

// No fence is asked of the reader: NVIDIA's own samples have none.
void acquire(Thread& t, u64 address) {
  auto flag = history().flags.find(address & ~3ull);
  if (flag == history().flags.end()) return;
  t.known = join(t.known, flag->second.to_device);
  if (flag->second.block == t.home().id) t.known = join(t.known, flag->second.to_block);
}

template <class Entries>
static const auto& entry_at(const Entries& entries, u32 epoch) {
  return *std::prev(std::upper_bound(entries.begin(), entries.end(), epoch,
                                     [](u32 at, const auto& entry) { return at < entry.first_epoch; }));
}

const PastWork& work_at(u32 epoch) { return entry_at(history().work, epoch); }
u64 block_at(u32 epoch) { return entry_at(history().runs, epoch).block; }

bool precedes_work(u32 epoch, const Work& work) {
  const PastWork& earlier = work_at(epoch);
  return ticks(work.clock, earlier.stream) >= earlier.tick;
}

bool precedes_slowly(u32 epoch, u32 thread, const Thread& t) {
  if (epoch <= timeline.work_start) return precedes_work(epoch, *the_grid.work);
  const Block& block = t.home();
  if (epoch < block.first_epoch && !timeline.has_knowledge) return false;
  u64 owner = epoch >= block.run_start && epoch <= block.run_end ? block.id : block_at(epoch);
  if (owner == block.id) {
    if (epoch < block.barrier_epoch || thread == t.index) return true;
    if (thread / 32 == t.warp() && epoch < met_lane_at(t, thread % 32)) return true;
  }
  for (Knowledge known : {t.known, block.known})
    for (u64 party : {block_party(owner), warp_party(owner, thread / 32), thread_party(owner, thread)})
      if (epoch < knowledge::epoch_of(known, party)) return true;
  return false;
}

}  // namespace kb::order
