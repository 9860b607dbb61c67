#include "checks/bounds.h"

#include "checks/findings.h"
#include "checks/footprint.h"
#include "checks/lifetimes.h"
#include "checks/visits.h"

namespace kb::bounds {

Reach* reaches;

namespace {

void hand_over(Reach& reach) {
  if (in_arena(reach.start)) {
    if (reach.reads) footprint::add(reach.lowest, reach.highest, false);
    if (reach.writes) footprint::add(reach.lowest, reach.highest, true);
  }
  reach = {};
}

std::optional<Extent> shared_variable_holding(u64 offset, u32 size) {
  auto holds = [&](Extent extent) {
    return offset >= extent.offset && offset + size <= extent.offset + extent.size;
  };
  for (Extent variable : the_grid.kernel->shared_variables)
    if (holds(variable)) return variable;
  if (Extent reserved{the_grid.kernel->reserved_shared, kReservedShared}; reserved.offset && holds(reserved))
    return reserved;
  Extent dynamic{the_grid.kernel->dynamic_shared_start, the_grid.dynamic_shared};
  return holds(dynamic) ? std::optional(dynamic) : std::nullopt;
}

// By site. It tells how much dynamic shared memory the launch should have asked for.
struct Farthest {
  std::map<u32, messages::Finding> overruns;
};

void report(Thread& t, u64 address, Access access, bool fatal) {
  if (is_shared(address) && !fatal) {
    auto [known, is_new] = immortal<Farthest>().overruns.try_emplace(access.site());
    if (is_new || known->second.place->address < address % KB_SHARED_WINDOW)
      known->second = checks::bad_access("out-of-bounds", t, address, access);
  }
  if (checks::is_first(checks::Finding::bounds, access.site(), fatal))
    emit(checks::bad_access("out-of-bounds", t, address, access));
  if (fatal) abandon_launch(kIllegalAddress);
}

}  // namespace

void launch_begins() {
  auto& all = immortal<std::vector<Reach>>();
  all.assign(the_grid.kernel->sites + 1, {});
  reaches = all.data();
}

void launch_ends() {
  for (auto& [site, finding] : std::exchange(immortal<Farthest>().overruns, {})) emit(finding);
  forget_allocations();
}

void forget_allocations() {
  for (Reach& reach : immortal<std::vector<Reach>>()) hand_over(reach);
}

bool look_up(Thread& t, u64 address, Access access, bool reads) {
  std::optional<Extent> home;
  bool shared = is_shared(address);
  u64 at = shared ? address - t.block->shared : address;
  if (shared) {
    if (const Block* peer = peer_holding(t, address); peer && peer != &t.home()) {
      at = address - peer->shared;
      visits::note(t, *peer, address, access);
    }
    home = shared_variable_holding(at, access.size());
  } else if (const Allocation* found = allocation_near(address);
             found && found->holds(address, access.size())) {
    if (!can_reach(the_grid.work->device, *found)) {
      emit(checks::bad_access("other-device", t, address, access));
      abandon_launch(kIllegalAddress);
    }
    bool is_in_order =
        lifetimes::use(*found, *the_grid.work, checks::describe(t, access.site(), access.kind()));
    if (!found->freed)
      home = {found->address, found->size};
    else if (!is_in_order)
      return false;  // The missing wait has been reported, and is the fault.
  }
  if (!home) {
    // A GPU survives a small overrun too.
    report(t, address, access, shared ? at >= KB_SHARED_WINDOW - 32 : !allocation_near(address));
    return false;
  }
  Reach& reach = reaches[access.site()];
  hand_over(reach);
  reach = {home->offset, home->size, at, at + access.size(), access.writes(), reads};
  return true;
}

void local_access(Thread& t, u64 address, Access access) {
  bool own = address >= t.local_base && address + access.size() <= t.local_top;
  if (KB_UNLIKELY(!own && address >= kParameters + 8 * kPage))
    report(t, address, access, address - t.local_base + kPage >= KB_LOCAL_WINDOW);
}

}  // namespace kb::bounds
