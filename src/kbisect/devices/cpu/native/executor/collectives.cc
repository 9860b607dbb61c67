// Lanes of a warp meeting: by a mask, or by having come to the same instruction.
#include <cstring>

#include "checks/checks.h"
#include "executor/grid.h"

namespace kb {
namespace {

constexpr u32 kUndefined = 0x42f74101;

std::vector<Exchange*>& spare_exchanges() { return immortal<std::vector<Exchange*>>(); }

void drop_exchange(Thread& t) {
  Exchange* exchange = std::exchange(t.exchange, nullptr);
  if (exchange && !--exchange->readers) spare_exchanges().push_back(exchange);
}

// PTX ISA, shfl.sync and its kin: lanes wait for the same instruction, qualifiers and mask.
u32 lanes_waiting_with(const Thread& t) {
  const Block& block = t.home();
  u32 lanes = 0;
  each_bit(block.warps[t.warp()].in_collective & t.wait_mask, [&](u32 lane) {
    const Thread& other = block.threads[t.warp() * 32 + lane];
    lanes |= static_cast<u32>(other.wait_mask == t.wait_mask && other.wait_operation == t.wait_operation)
             << lane;
  });
  return lanes;
}

void complete_collective(const Thread& one, u32 lanes) {
  Block& block = one.home();
  u32 warp = one.warp();
  auto& spare = spare_exchanges();
  if (spare.empty()) spare.push_back(new Exchange());
  Exchange* exchange = spare.back();
  spare.pop_back();
  exchange->lanes = lanes;
  exchange->readers = __builtin_popcount(lanes);
  each_bit(lanes, [&](u32 lane) {
    Thread& t = block.threads[warp * 32 + lane];
    for (u32 i = 0; i < t.offered_count; i++) exchange->words[lane][i] = t.offered[i];
    t.exchange = exchange;
  });
  block.warps[warp].in_collective &= ~lanes;
  block.ready.add_lanes(warp, lanes);
  if (the_grid.checking) checks::collective_completes(block, warp, lanes, one.wait_operation);
}

void complete_if_all_came(const Thread& t) {
  u32 needed = t.wait_mask & t.home().live.lanes(t.warp());
  if (needed & ~t.home().warps[t.warp()].in_collective) return;
  if (lanes_waiting_with(t) == needed) complete_collective(t, needed);
}

}  // namespace

void collectives_lose_thread(Thread& t) {
  drop_exchange(t);
  Block& block = t.home();
  each_bit(block.warps[t.warp()].in_collective, [&](u32 lane) {
    if (block.warps[t.warp()].in_collective >> lane & 1)
      complete_if_all_came(block.threads[t.warp() * 32 + lane]);
  });
}

bool break_collective(Block& block) {
  for (u32 warp = 0; warp < 32; warp++) {
    if (!block.warps[warp].in_collective) continue;
    // The wrong mask is at the earliest instruction: the lanes further on have gone past it.
    const Thread* first = nullptr;
    each_bit(block.warps[warp].in_collective, [&](u32 lane) {
      const Thread& t = block.threads[warp * 32 + lane];
      if (!first || t.wait_site < first->wait_site) first = &t;
    });
    u32 lanes = lanes_waiting_with(*first);
    u32 missing = first->wait_mask & block.live.lanes(warp) & ~lanes;
    checks::lanes_missing(*first, missing);
    complete_collective(*first, lanes);
    // It has met another operation, so its result is undefined. The other schedules show who relies on it.
    if ((missing & block.warps[warp].in_collective) && the_grid.order != Order::ascending)
      for (auto& words : first->exchange->words) std::fill(std::begin(words), std::end(words), kUndefined);
    return true;
  }
  return false;
}

// The lanes at the earliest instruction go on together, which is how a warp reconverges.
void release_converged(Block& block, u32 warp) {
  u32 site = -1u, lanes = 0;
  each_bit(block.warps[warp].converging, [&](u32 lane) {
    u32 here = block.threads[warp * 32 + lane].wait_site;
    if (here < site) site = here, lanes = 0;
    if (here == site) lanes |= 1u << lane;
  });
  each_bit(lanes, [&](u32 lane) { block.threads[warp * 32 + lane].answer = lanes; });
  block.warps[warp].converging &= ~lanes;
  block.converging_count -= __builtin_popcount(lanes);
  block.ready.add_lanes(warp, lanes);
}

}  // namespace kb

const kb_exchange* kb_collective(kb_thread* thread, u32 site, u32 operation, u32 mask, const u32* words,
                                 u32 count) {
  using namespace kb;
  Thread& t = thread_of(thread);
  Block& block = t.home();
  drop_exchange(t);
  if (KB_UNLIKELY(!(mask & t.lane_bit()))) {
    checks::lane_outside_mask(t, site, mask);
    mask = t.lane_bit();
  }
  t.wait_site = site;
  t.wait_operation = operation;
  t.wait_mask = mask;
  t.offered = words;
  t.offered_count = count;
  block.warps[t.warp()].in_collective |= t.lane_bit();
  block.ready.remove(t.index);
  complete_if_all_came(t);
  switch_away(t);
  shadows::give_nothing();
  return t.exchange;
}

// The value is undefined. Zero is harmless to most programs; the other schedules show who relies on that.
u32 kb_absent_lane(kb_thread* thread, u32 site, u32 lane) {
  using namespace kb;
  checks::lane_absent(thread_of(thread), site, lane);
  return the_grid.order == Order::ascending ? 0 : kUndefined;
}

u32 kb_converge(kb_thread* thread, u32 site) {
  using namespace kb;
  Thread& t = thread_of(thread);
  Block& block = t.home();
  t.wait_site = site;
  block.warps[t.warp()].converging |= t.lane_bit();
  block.converging_count++;
  block.ready.remove(t.index);
  switch_away(t);
  return t.answer;
}
