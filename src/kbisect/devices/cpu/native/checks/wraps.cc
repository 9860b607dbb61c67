#include "checks/wraps.h"

#include "checks/findings.h"

namespace kb::wraps {
namespace {

struct Wrap {
  u32 site;
  s64 a, b, c;
};

struct Watch {
  u64 largest = 0;
  std::map<std::pair<u64, u32>, std::vector<Wrap>> by_thread;  // In the order in which they first happened.
};

}  // namespace

bool launch_begins(const std::string& parameters) {
  Watch& watch = immortal<Watch>() = {};
  for (auto [address, size] : allocations_behind(parameters)) watch.largest = std::max(watch.largest, size);
  return watch.largest > 2 * kGiB;
}

}  // namespace kb::wraps

void kb_wraps(kb_thread* t, u32 site, s64 a, s64 b, s64 c) {
  using namespace kb::wraps;
  Watch& watch = kb::immortal<Watch>();
  // No true index is larger than its array.
  if (static_cast<u64>(a * b + c) >= watch.largest) return;
  auto& own = watch.by_thread[{kb::thread_of(t).home().id, t->index}];
  if (std::none_of(own.begin(), own.end(), [&](Wrap each) { return each.site == site; }))
    own.push_back({site, a, b, c});
}

// A thread may compute an index that a guard then keeps it from using.
void kb_uses_index(kb_thread* thread, u32 access, u32 first_site, u32 last_site) {
  using namespace kb;
  Thread& t = thread_of(thread);
  auto& all = immortal<wraps::Watch>().by_thread;
  auto own = all.find({t.home().id, t.index});
  if (own == all.end()) return;
  for (auto [site, a, b, c] : own->second) {
    if (site < first_site || site > last_site) continue;
    if (checks::is_first(checks::Finding::index_overflow, site))
      emit(messages::IndexOverflow{
          .kind = "index-overflow",
          .access = checks::describe(t, site, Access{access}.kind()),
          .used_at = Access{access}.site(),
          .operands = std::to_string(a) + "," + std::to_string(b) + "," + std::to_string(c)});
    return;
  }
}
