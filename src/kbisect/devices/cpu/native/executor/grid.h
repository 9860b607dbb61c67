// The state of the one launch that is running.
#pragma once
#include <algorithm>
#include <array>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "checks/knowledge.h"
#include "core/modules.h"
#include "core/streams.h"
#include "executor/launch.h"

namespace kb {

enum Fault {
  kIllegalAddress = 700,
  kAssertFailed = 710,
  kIllegalInstruction = 715,
  kMisaligned = 716,
  kLaunchFailure = 719
};

class ThreadSet {
 public:
  bool empty() const { return !warps_; }
  u32 lanes(u32 warp) const { return lanes_[warp]; }
  u32 warps() const { return warps_; }
  bool has(u32 thread) const { return lanes_[thread / 32] >> thread % 32 & 1; }
  void add(u32 thread) { add_lanes(thread / 32, 1u << thread % 32); }
  void add_lanes(u32 warp, u32 lanes) {
    lanes_[warp] |= lanes;
    warps_ |= static_cast<u32>(lanes != 0) << warp;
  }
  void remove(u32 thread) {
    if (!(lanes_[thread / 32] &= ~(1u << thread % 32))) warps_ &= ~(1u << thread / 32);
  }
  template <class Visit>
  static void each_warp(u32 first, u32 count, Visit visit) {
    for (u32 end = first + count, part; first < end; first += part) {
      part = std::min(end - first, 32 - first % 32);
      visit(first / 32, -1u >> (32 - part) << first % 32);
    }
  }
  void add_run(u32 first, u32 count) {
    each_warp(first, count, [&](u32 warp, u32 lanes) { add_lanes(warp, lanes); });
  }
  void remove_run(u32 first, u32 count) {
    each_warp(first, count, [&](u32 warp, u32 lanes) {
      if (!(lanes_[warp] &= ~lanes)) warps_ &= ~(1u << warp);
    });
  }
  // How many members follow one another from `first` on.
  u32 run_from(u32 first) const {
    u32 end = first;
    while (end < 1024 && has(end)) end += __builtin_ctzll(~static_cast<u64>(lanes_[end / 32] >> end % 32));
    return end - first;
  }
  void take_all(ThreadSet& from) {
    for (; from.warps_; from.warps_ &= from.warps_ - 1) {
      u32 warp = __builtin_ctz(from.warps_);
      add_lanes(warp, std::exchange(from.lanes_[warp], 0));
    }
  }
  u32 first() const {
    u32 warp = __builtin_ctz(warps_);
    return warp * 32 + __builtin_ctz(lanes_[warp]);
  }
  u32 last() const {
    u32 warp = 31 - __builtin_clz(warps_);
    return warp * 32 + 31 - __builtin_clz(lanes_[warp]);
  }

 private:
  u32 warps_ = 0, lanes_[32] = {};
};

template <class Visit>
void each_bit(u32 bits, Visit visit) {
  for (; bits; bits &= bits - 1) visit(static_cast<u32>(__builtin_ctz(bits)));
}

template <class Visit>
void each_thread(const ThreadSet& set, Visit visit) {
  each_bit(set.warps(),
           [&](u32 warp) { each_bit(set.lanes(warp), [&](u32 lane) { visit(warp * 32 + lane); }); });
}

struct Exchange : kb_exchange {
  u32 readers;
};

// What the search for a hang remembers of a thread's loop.
struct LoopHistory {
  u64 state = 0, memory_version = 0;
  u32 visits = 0, site = 0, flags = 0;
  s32 fuel_seen = 0;
  bool repeats = false, ran = false;
  bool missed_a_phase = false;  // Of an mbarrier, in this round.
};

// What a thread has made visible with a fence, to its block and to the whole device.
struct Released {
  Knowledge block = nullptr, device = nullptr;
};

struct Block;
struct Thread;
struct UnderWay;   // async.h
struct Machinery;  // async.h

struct Load {
  u64 address;
  u32 size, site;
};

struct Thread : kb_thread {
  u32 epoch = 0, last_exchange = 0, last_access = 0, last_access_epoch = 0;
  u32 wait_site = 0, wait_operation = 0, wait_mask = 0, offered_count = 0, answer = 0, cluster_phase = 0;
  const u32* offered = nullptr;
  Exchange* exchange = nullptr;
  u64 polled = 0;
  bool is_asleep = false;
  u64 awaited = 0;  // The mbarrier whose phase it has found unfinished.
  Knowledge known = nullptr;
  Released released;
  LoopHistory loop;
  std::shared_ptr<UnderWay> under_way;
  std::vector<Load> loads;  // The latest, if it may have twins.
  Block& home() const;
  u32 warp() const { return index / 32; }
  u32 lane_bit() const { return 1u << index % 32; }
};

struct Barrier {
  u32 arrivals = 0, site = 0, first_thread = 0, count = 0, votes = 0;
  bool voting = false;
  ThreadSet waiting, passing;
};

struct Warp {
  u32 in_collective = 0, converging = 0;
  u32 epoch = 0;                                 // Of the last collective that every live lane joined.
  std::vector<std::array<u32, 32>> lane_epochs;  // Of partial ones: [lane][other lane].
};

// Blocks that come and go as one, and can reach one another's shared memory.
struct Cluster {
  std::vector<Block*> blocks;  // By rank.
  u32 first_epoch = 0;
  u32 phase = 0, arrivals = 0;  // Of its barrier, with only the threads that are still live.
  Knowledge gathering = nullptr, completed = nullptr;
  std::vector<Thread*> waiting;
};

struct Block : kb_block {
  Cluster* cluster = nullptr;
  Cluster led;  // That of a block of rank zero.
  std::shared_ptr<Machinery> machinery;
  ThreadSet ready, live, parked;
  u32 live_count = 0, converging_count = 0, open_barriers = 0;
  std::vector<void*> contexts;  // Null until the thread starts.
  std::vector<Thread> threads;
  std::vector<u64> saved;       // The registers of a resumable kernel's waiting threads.
  bool has_long_loops = false;  // A thread has run out of fuel, and may hold a fiber.
  Barrier barriers[16];
  Warp warps[32];
  u64 id = 0;
  u32 first_epoch = 0, barrier_epoch = 0, run_start = 0, run_end = 0;
  Knowledge known = nullptr;
  Released released;
  std::vector<u32> just_exited;
  std::unordered_set<u64> updates;  // What its threads have loaded and then stored, if they may have twins.
};

inline Block& Thread::home() const { return *static_cast<Block*>(block); }

enum class Order { ascending, descending, random, lockstep, swap };

struct Grid : kb_grid {
  const Kernel* kernel;
  const ScalarForm* scalar;
  const Work* work;
  Order order;
  bool checking, switches_at_accesses;
  u32 block_size;
  u32 cluster_size;
  u64 block_count;
  Thread* current;
  Block* current_block;
};

extern Grid the_grid;

inline Thread& thread_of(kb_thread* t) { return *static_cast<Thread*>(t); }
inline bool is_shared(u64 address) { return address - kSharedStart < kSharedEnd - kSharedStart; }
inline bool is_local(u64 address) { return address >= kParameters && address < kLocalEnd; }

struct Access {
  u32 bits;
  u32 site() const { return bits & 0xffff; }
  u32 size() const { return bits >> 16 & 0xff; }
  u32 kind() const { return bits >> 24 & 7; }
  bool observes() const { return bits >> 24 & KB_OBSERVES; }
  bool may_signal() const { return kind() > KB_WRITE && !(bits >> 24 & KB_IS_NO_FLAG); }
  bool writes() const { return kind() & 1; }
};

// accesses.cc. Where the checkers keep an address. The launch ends if it cannot be used.
u64 checked_address(Thread& t, u64 address, Access access);

// scheduler.cc
void run_grid(const Kernel& kernel, const Shape& shape, const std::string& parameters, const Work& work);
void switch_away(Thread& t);  // Returns when `t` is ready and chosen again.
[[noreturn]] void abandon_launch(int fault);
[[noreturn]] void stop_for_good(int status);
const std::vector<Block*>& resident_blocks();

// threads.cc
Thread& run_from(Thread& t, u64 local_memory);  // Returns the last thread that it ran.

// schedules.cc
void choose_schedule(const std::string& name);
u64 next_random();
void before_access(Thread& t, u64 address, Access access);
bool take_block_for_swap(u64& id);
bool release_held_thread();

// barriers.cc, collectives.cc
void threads_arrive(Block& block, u32 first, u32 count, u32 site);
void barriers_lose_thread(Block& block);
void collectives_lose_thread(Thread& t);
void release_converged(Block& block, u32 warp);
void break_deadlock(const Cluster& cluster);
bool break_collective(Block& block);

// clusters.cc
u64 block_of_cluster(u64 cluster, u32 rank);
u64 cluster_of_block(u64 block);
void form_cluster(Block* const* blocks);
Block* peer_holding(const Thread& t, u64 address);  // Which may be its own block.
void cluster_loses_thread(Thread& t);
void report_cluster_deadlock(const Cluster& cluster);

// progress.cc
enum class Round { moving, waiting, endless };
void begin_progress();
Round judge_round();
[[noreturn]] void report_hang(bool blocks_left);

}  // namespace kb
