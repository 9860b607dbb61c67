// The executor's events, and which checker subscribes to each.
#pragma once
#include "checks/bounds.h"
#include "checks/findings.h"
#include "checks/footprint.h"
#include "checks/host_guard.h"
#include "checks/initialized.h"
#include "checks/junk.h"
#include "checks/leftovers.h"
#include "checks/lifetimes.h"
#include "checks/offers.h"
#include "checks/order.h"
#include "checks/races.h"
#include "checks/snapshot.h"
#include "checks/twins.h"
#include "checks/visits.h"
#include "checks/wraps.h"

namespace kb::checks {

void barriers_differ(const Thread& t, u32 site, const Barrier& barrier);
void note_exited_threads(Block& block, const Barrier& barrier);
void lanes_missing(const Thread& t, u32 lanes);
void lane_outside_mask(const Thread& t, u32 site, u32 mask);
void lane_absent(const Thread& t, u32 site, u32 lane);
using host_guard::host_catches_up;

inline void work_begins(const Work& work) {
  forget_findings();
  if (settings().checking) order::work_begins(work);
}

inline void work_ends(const Work& work) { footprint::work_ends(work); }

inline void transfer(const Work& work, Span span) {
  span.address = twin_of_registered(span.address, span.extent());
  if (!settings().checking || !in_arena(span.address) || !span.extent()) return;
  if (const Allocation* allocation = allocation_near(span.address))
    lifetimes::use(*allocation, work, {.work = work.id, .kind = span.writes});
  races::transfer(work, span);
  footprint::add(span.address, span.address + span.extent(), span.writes);
  if (span.writes)
    for (u64 row = 0; row < span.rows; row++) initialized::mark(span.address + row * span.pitch, span.width);
}

// Of an operator. Its footprint is one range, however many rows it has.
inline void operand(const Work& work, const std::vector<Span>& spans) {
  if (!settings().checking) return;
  u64 start = -1, end = 0;
  for (const Span& span : spans) {
    if (!span.writes) leftovers::look_for(work, span);
    transfer(work, span);
    start = std::min(start, span.address), end = std::max(end, span.address + span.extent());
  }
  footprint::add(start, end, spans.front().writes);
}

inline void launch_begins() {
  order::launch_begins();
  bounds::launch_begins();
  junk::launch_begins();
  if (the_grid.cluster_size > 1) visits::launch_begins();
}

inline void launch_ends() { bounds::launch_ends(); }

inline void block_begins(Block& block) {
  initialized::forget(block.shared,
                      round_up(the_grid.kernel->dynamic_shared_start + the_grid.dynamic_shared, 8));
  if (u32 offset = the_grid.kernel->reserved_shared)
    initialized::mark(block.shared + offset, kReservedShared);
  junk::block_begins(block);
  block.just_exited.clear();
  if (!the_grid.kernel->is_tiled) return;
  block.updates.clear();
  for (Thread& t : block.threads) t.loads.clear();
}

inline void cluster_begins(Cluster& cluster, bool is_alone) {
  order::cluster_begins(cluster, is_alone);
  for (Block* block : cluster.blocks) block_begins(*block);
}

inline void thread_ends(Thread& t) {
  if (t.last_access_epoch >= t.home().barrier_epoch) t.home().just_exited.push_back(t.index);
}

inline void barrier_opens(Block& block, const Barrier& barrier) {
  note_exited_threads(block, barrier);
  order::barrier_opens(block, barrier);
}

inline void collective_completes(Block& block, u32 warp, u32 lanes, u32 operation) {
  (operation < KB_EXCHANGE ? order::lanes_meet : order::lanes_exchange)(block, warp, lanes);
  if (KB_UNLIKELY(kb_has_junk)) offers::exchange(block, warp, lanes);
}

inline void local_access(Thread& t, u64 address, Access access, bool reads, bool writes) {
  shadows::give_nothing();
  bounds::local_access(t, address, access);
  if (KB_UNLIKELY(kb_has_junk)) junk::local_access(t, address, access, reads, writes);
}

inline __attribute__((always_inline)) void access(Thread& t, u64 address, Access access, bool reads,
                                                  bool writes, const void* value) {
  shadows::give_nothing();
  t.last_access = access.site();
  t.last_access_epoch = t.home().barrier_epoch;
  if (KB_UNLIKELY(snapshot::is_taking)) snapshot::access(t, address, access, reads, writes);
  if (!bounds::allows(t, address, access, reads)) return;
  // The host writes mapped memory unseen.
  if (reads && KB_UNLIKELY(!initialized::all(address, access.size())) && !is_mapped(address))
    junk::read(t, address, access);
  if (writes) initialized::mark_access(address, access.size());
  bool signals = access.may_signal() && order::timeline.has_knowledge;
  if (signals && reads) order::acquire(t, address);
  if (KB_UNLIKELY(the_grid.kernel->is_tiled) && !is_shared(address)) twins::note(t, address, access);
  races::access(t, address, access, value);
  if (signals && writes) order::publish(t, address);
}

// It comes after all that `t` has done, but is not the thread's own.
void async_access(Thread& t, u32 operation, bool uses_async_proxy, u64 address, Access what,
                  const void* value);

}  // namespace kb::checks
