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

struct Operation {
  u64 queue;  // Zero for an epoch that is a thread's.
  u32 site;
  u64 cargo;
};

// Neighbouring words and neighbouring threads ask the same.
struct Answer {
  u32 operation;
  Knowledge known, known_to_block;
  bool has_ended;
};

struct End {
  u64 queue;
  u32 operation;
  Knowledge fact;
};

struct Lesson {
  Knowledge before, news, after;
};

struct History {
  std::vector<Operation> operations;  // By epoch, from the start of the launch.
  Knowledge fenced = nullptr;
  Answer answers[16] = {};
  Lesson lesson = {};
  End latest_end = {};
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

bool covers(Knowledge known, u64 block, u32 thread, u32 epoch) {
  for (u64 party : {block_party(block), warp_party(block, thread / 32), thread_party(block, thread)})
    if (epoch < knowledge::epoch_of(known, party)) return true;
  return false;
}

bool has_ended(u32 operation, const Thread& t) {
  Answer& answer = history().answers[operation % 16];
  Knowledge to_block = t.home().known;
  if (answer.operation != operation || answer.known != t.known || answer.known_to_block != to_block) {
    u64 queue = history().operations[operation - timeline.work_start].queue;
    u32 ended = std::max(knowledge::epoch_of(t.known, queue), knowledge::epoch_of(to_block, queue));
    answer = {operation, t.known, to_block, operation <= ended};
  }
  return answer.has_ended;
}

void forget_knowledge() {
  History& past = history();
  knowledge::forget_all();
  past.fenced = nullptr;
  std::fill(std::begin(past.answers), std::end(past.answers), Answer{});
  past.lesson = {}, past.latest_end = {};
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
  timeline.has_operations = false;
  past.first_epochs.resize(all_streams().size());
  u32 unordered = 0;
  bool are_few = finished_work().each_ahead_of(work.clock, [&](u32 stream) {
    timeline.settled_below = std::min(timeline.settled_below, past.first_epochs[stream][work.clock[stream]]);
    return ++unordered <= kMaxUnorderedStreams;
  });
  if (!are_few) timeline.settled_below = 1;
  timeline.oldest_that_matters = streams_can_overlap() ? 1 : timeline.settled_below;
  // Launches from a kernel have the tick of their parent.
  if (auto& epochs = past.first_epochs[work.stream->id]; epochs.size() < work.clock[work.stream->id])
    epochs.push_back(timeline.now);
  past.work.push_back({timeline.now, work.stream->id, work.clock[work.stream->id], work.id, -1});
  if (has_unordered_work()) summaries::record_all();
}

void launch_begins() {
  History& past = history();
  past.work.back().kernel = the_grid.kernel->id;
  past.work.back().names_system_scope = the_grid.kernel->host_reach & KB_SYSTEM_SCOPE;
  past.runs.clear();
  past.flags = {};
  past.operations.clear();
  if (timeline.has_knowledge) forget_knowledge();
}

void cluster_begins(Cluster& cluster, bool is_alone) {
  // Only a flag could pass it on.
  if (timeline.has_knowledge && is_alone && history().flags.empty()) forget_knowledge();
  for (Block* block : cluster.blocks) block_begins(*block);
  cluster.first_epoch = cluster.blocks[0]->first_epoch;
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

// CUDA C++ Programming Guide, "Warp Shuffle Functions": they, votes and matches order no memory. But one lane
// may acquire for all and tell them so by a shuffle, as in cooperative groups.
void lanes_exchange(Block& block, u32 warp, u32 lanes) {
  u32 epoch = new_epoch(block);
  each_bit(lanes, [&](u32 lane) {
    Thread& t = block.threads[warp * 32 + lane];
    t.epoch = t.last_exchange = epoch;
  });
  if (!timeline.has_knowledge) return;
  Knowledge known = nullptr;
  each_bit(lanes, [&](u32 lane) { known = join(known, block.threads[warp * 32 + lane].known); });
  each_bit(lanes, [&](u32 lane) { block.threads[warp * 32 + lane].known = known; });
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

Knowledge release(Thread& t, bool is_relaxed) {
  if (!the_grid.checking) return nullptr;
  if (!is_relaxed) return snapshot(t);
  const Block& block = t.home();
  timeline.has_knowledge = true;
  Knowledge has_started = knowledge::fact(block_party(block.id), block.first_epoch);
  return join(join(t.released.block, block.released.block), has_started);
}

void learn(Thread& t, Knowledge news) {
  Lesson& last = history().lesson;
  if (last.before != t.known || last.news != news) last = {t.known, news, join(t.known, news)};
  t.known = last.after;
}

bool knows_of(const Thread& t, const Block& other) {
  return knowledge::epoch_of(t.known, block_party(other.id)) ||
         knowledge::epoch_of(t.home().known, block_party(other.id));
}

u32 issue(Thread& t, u32 site, u64 queue, u64 cargo) {
  if (!the_grid.checking) return ++timeline.now ?: ++timeline.now;
  u32 epoch = new_epoch(t.home());
  history().operations.resize(epoch - timeline.work_start);
  history().operations.push_back({queue, site, cargo});
  timeline.has_operations = true;
  return epoch;
}

Knowledge end_of(u64 queue, u32 operation) {
  if (!the_grid.checking || !operation) return nullptr;
  History& past = history();
  timeline.has_knowledge = true;
  if (past.latest_end.queue != queue || past.latest_end.operation != operation)
    past.latest_end = {queue, operation, knowledge::fact(queue, operation)};
  return past.latest_end.fact;
}

void has_waited(Thread& t, u64 queue, u32 operation) { learn(t, end_of(queue, operation)); }

bool is_operation(u32 epoch) {
  const auto& all = history().operations;
  return timeline.has_operations && epoch - timeline.work_start < all.size() &&
         all[epoch - timeline.work_start].queue;
}

u32 site_of_operation(u32 epoch) { return history().operations[epoch - timeline.work_start].site; }

bool store_the_same(u32 epoch, u32 other) {
  auto cargo = [](u32 at) {
    return is_operation(at) ? history().operations[at - timeline.work_start].cargo : 0;
  };
  return cargo(epoch) && cargo(epoch) == cargo(other);
}

// PTX ISA, "Causality Order": the fence may be anywhere between the two. Here any that has run counts.
void proxy_fence(Thread& t) { history().fenced = join(history().fenced, snapshot(t)); }

bool is_fenced(u32 epoch, u32 thread) { return covers(history().fenced, block_at(epoch), thread, epoch); }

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
  if (is_operation(epoch)) return has_ended(epoch, t);
  const Block& block = t.home();
  if (epoch < block.first_epoch && !timeline.has_knowledge) return false;
  u64 owner = epoch >= block.run_start && epoch <= block.run_end ? block.id : block_at(epoch);
  if (owner == block.id) {
    if (epoch < block.barrier_epoch || thread == t.index) return true;
    if (thread / 32 == t.warp() && epoch < met_lane_at(t, thread % 32)) return true;
  }
  return covers(t.known, owner, thread, epoch) || covers(block.known, owner, thread, epoch);
}

}  // namespace kb::order
