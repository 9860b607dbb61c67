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

void report(const char* kind, Json fields) { emit("finding", fields.set("kind", kind)); }

Json describe(const Thread& t, u32 site) {
  return Json()
      .set("work", the_grid.work->id)
      .set("kernel", the_grid.kernel->id)
      .set("site", site)
      .set("block", t.home().id)
      .set("thread", t.index);
}

Json describe_address(u64 address) {
  if (is_shared(address)) return Json().set("space", "shared").set("address", address % KB_SHARED_WINDOW);
  Json place = Json()
                   .set("space", address >= kParameters && address < kLocalEnd ? "local" : "global")
                   .set("address", address);
  if (const Allocation* near = allocation_near(address))
    place.set("allocation", Json()
                                .set("address", near->address)
                                .set("size", near->size)
                                .set("freed", near->freed)
                                .set("stack", near->stack));
  return place;
}

Json describe_access(const Thread& t, u64 address, Access access) {
  return describe_address(address)
      .set("size", access.size())
      .set("access", describe(t, access.site()).set("kind", access.kind()));
}

}  // namespace kb::checks
