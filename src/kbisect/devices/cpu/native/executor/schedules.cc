// Where each schedule switches threads beyond the points at which they must wait.
#include <cinttypes>
#include <cstdio>

#include "executor/grid.h"

namespace kb {
namespace {

// Holds the first access of a reported pair back until the second has happened.
struct Swap {
  struct Side {
    u64 block;
    u32 thread, site;
    bool is(const Thread& t, Access access) const {
      return t.index == thread && access.site() == site && t.home().id == block;
    }
  } first, second;
  u64 work, address;
  Thread* held;
  bool done, block_offered;
} forced_swap;

u64 random_state;

void force_swap(Thread& t, u64 address, Access access) {
  Swap& swap = forced_swap;
  if (is_shared(address)) address %= KB_SHARED_WINDOW;
  if (swap.done || swap.address - address >= access.size()) return;
  if (swap.second.is(t, access)) {
    swap.done = true;
    release_held_thread();
  } else if (swap.first.is(t, access)) {
    swap.held = &t;
    t.home().ready.remove(t.index);
    switch_away(t);
  }
}

}  // namespace

u64 next_random() { return scramble(random_state++); }

void choose_schedule(const std::string& name) {
  Swap& swap = forced_swap = {};
  bool swaps = sscanf(name.c_str(), "swap:%" SCNu64 ":%" SCNx64 ":%" SCNu64 ".%u.%u:%" SCNu64 ".%u.%u",
                      &swap.work, &swap.address, &swap.first.block, &swap.first.thread, &swap.first.site,
                      &swap.second.block, &swap.second.thread, &swap.second.site) == 8;
  Order order = name == "descending"                      ? Order::descending
                : name == "random"                        ? Order::random
                : name == "lockstep"                      ? Order::lockstep
                : swaps && swap.work == the_grid.work->id ? Order::swap
                                                          : Order::ascending;
  the_grid.order = order;
  the_grid.switches_at_accesses = order != Order::ascending && order != Order::descending;
  random_state = scramble(settings().seed) ^ the_grid.work->id << 40;
}

void before_access(Thread& t, u64 address, Access access) {
  if (the_grid.order == Order::lockstep)
    kb_converge(&t, access.site());
  else if (the_grid.order == Order::swap)
    force_swap(t, address, access);
  else if (next_random() % 3 == 0)
    switch_away(t);
}

bool take_block_for_swap(u64& id) {
  id = forced_swap.second.block;
  return forced_swap.held && !std::exchange(forced_swap.block_offered, true);
}

bool release_held_thread() {
  Thread* held = std::exchange(forced_swap.held, nullptr);
  if (!held) return false;
  held->home().ready.add(held->index);
  forced_swap.done = true;
  return true;
}

}  // namespace kb
