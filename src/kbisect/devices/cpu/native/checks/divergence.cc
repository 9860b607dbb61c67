// Finds barriers that not every thread reaches, and warp collectives with wrong masks.
#include "checks/checks.h"

namespace kb::checks {

void barriers_differ(const Thread& t, u32 site, const Barrier& barrier) {
  if (is_first(Finding::barrier, site, barrier.site))
    emit(messages::Finding{.kind = "different-barriers",
                           .access = describe(t, site),
                           .earlier = describe(t.home().threads[barrier.first_thread], barrier.site)});
}

// Whether a thread returned early or went on past the barrier is a question about the control flow,
// which kbisect answers from the last access that the thread made.
void note_exited_threads(Block& block, const Barrier& barrier) {
  if (barrier.count) return;
  for (u32 index : block.just_exited) {
    const Thread& gone = block.threads[index];
    if (is_first(Finding::skipped_barrier, barrier.site, gone.last_access))
      emit(messages::Finding{.kind = "skipped-barrier",
                             .access = describe(block.threads[barrier.first_thread], barrier.site),
                             .earlier = describe(gone, gone.last_access)});
  }
  block.just_exited.clear();
}

void lanes_missing(const Thread& t, u32 lanes) {
  if (the_grid.checking && is_first(Finding::mask, t.wait_site))
    emit(messages::BadMask{
        .kind = "missing-lanes", .access = describe(t, t.wait_site), .mask = t.wait_mask, .lanes = lanes});
}

void lane_outside_mask(const Thread& t, u32 site, u32 mask) {
  if (the_grid.checking && is_first(Finding::mask, site, 1))
    emit(messages::BadMask{.kind = "outside-mask", .access = describe(t, site), .mask = mask});
}

void lane_absent(const Thread& t, u32 site, u32 lane) {
  if (the_grid.checking && is_first(Finding::absent_lane, site))
    emit(messages::BadMask{
        .kind = "absent-lane", .access = describe(t, site), .mask = t.wait_mask, .lane = lane});
}

}  // namespace kb::checks
