// Copies and matrix products that go on beside the thread that starts them. The checkers see all their
// accesses at the start, as those of an actor of their own, whose end only a wait makes known.
#pragma once
#include <deque>
#include <functional>

#include "executor/grid.h"
#include "kernel/async.h"

namespace kb {

// Operations that a thread has committed, group by group. Each is known by its epoch.
class Groups {
 public:
  u32 latest = 0;  // Committed or not.
  void commit() { ends_.push_back(latest); }
  // The last operation that is done when only so many groups are not. Zero if that is no news.
  u32 finish_all_but(u32 groups) {
    u32 last = 0;
    for (; ends_.size() > groups; ends_.pop_front()) last = ends_.front();
    return last;
  }

 private:
  std::deque<u32> ends_;
};

// At most 16 aligned bytes. Without a source they are filled.
struct Piece {
  u64 to, from;
  u32 size;
};

struct AsyncCopy {
  u64 to, from;
  u32 size, from_size, operation;
};

struct Landing {
  u32 operation;
  std::function<void()> land;
};

struct UnderWay {
  std::deque<AsyncCopy> copies;
  std::deque<Landing> bulk_copies;
  Groups copy_groups, bulk_reads, bulk_writes, product_groups;
  u32 open_copy = 0;  // The operation that further cp.async join.
};

// What an mbarrier has besides its eight bytes.
struct Phases {
  Knowledge gathering = nullptr, completed = nullptr;
  std::deque<std::function<void()>> due;  // Each lands something, and then tells the mbarrier.
  std::vector<Thread*> sleepers;
};

struct Warpgroup {
  ThreadSet waiting;
  u32 arrivals = 0, site = 0, product = 0;
  kb_fragments_of* fragments[128];
};

struct Machinery {
  std::unordered_map<u64, Phases> mbarriers;
  Warpgroup warpgroups[8];
};

template <class T>
T& made_on_demand(std::shared_ptr<T>& place) {
  return *(place ? place : place = std::make_shared<T>());
}

// Bytes land as late as is legal, so that a missing wait shows, and under other schedules at once.
inline bool lands_at_once() {
  return the_grid.order == Order::descending || (the_grid.order == Order::random && next_random() & 1);
}

// async_copies.cc
struct Actor {
  u32 site;
  u32 reading, writing;  // Two operations, since a wait can be for the reads alone.
  bool is_bulk, reduces;
};
void start_piece(Thread& t, const Actor& actor, Piece piece, const void* value = nullptr);
bool is_copying_the_same(const Thread& t, const Thread& other);
void finish_operations(Thread& t);  // At its exit.

// mbarriers.cc. The mbarrier learns that `queue` has come as far as `operation`.
void complete_later(Thread& t, u32 site, u64 mbarrier, u64 queue, Landing landing, u32 bytes, u32 arrivals);
void expect_arrival(Thread& t, u32 site, u64 mbarrier);
void report_unfinished_phase(const Thread& t);

// warpgroups.cc
void report_warpgroup_deadlock(const Block& block);

}  // namespace kb
