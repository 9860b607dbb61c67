#include "checks/findings.h"

#include <unordered_set>

namespace kb::checks {

static std::unordered_set<u64>& reported() { return immortal<std::unordered_set<u64>>(); }

void forget_findings() { reported().clear(); }

bool is_first(Finding finding, u32 site, u32 other_site, u32 detail) {
  return reported()
      .insert(static_cast<u64>(finding) << 56 | static_cast<u64>(detail) << 32 | site << 16 | other_site)
      .second;
}

messages::Access describe(const Thread& t, u32 site, std::optional<u64> kind) {
  return {.work = the_grid.work->id,
          .kernel = the_grid.kernel->id,
          .site = site,
          .block = t.home().id,
          .thread = t.index,
          .kind = kind};
}

messages::Place describe_address(u64 address) {
  if (is_shared(address)) return {.space = "shared", .address = address % KB_SHARED_WINDOW};
  messages::Place place{.space = is_local(address) ? "local" : "global", .address = address};
  if (const Allocation* near = allocation_near(address))
    place.allocation = {
        .address = near->address, .size = near->size, .freed = near->freed, .stack = near->stack};
  return place;
}

messages::Finding bad_access(const char* kind, const Thread& t, u64 address, Access access) {
  return {.kind = kind,
          .access = describe(t, access.site(), access.kind()),
          .place = describe_address(address),
          .size = access.size()};
}

}  // namespace kb::checks
