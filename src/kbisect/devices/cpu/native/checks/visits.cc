#include "checks/visits.h"

#include "checks/findings.h"
#include "checks/junk.h"
#include "checks/order.h"

namespace kb::visits {
namespace {

struct Visit {
  const Thread* guest;
  u64 address;
  Access access;
  u32 epoch;
};

// The latest of each thread and instruction.
struct Visits : std::map<std::tuple<u64, u32, u32>, Visit> {};

void report(const Visit& visit, const Block& host, bool has_left) {
  if (!checks::is_first(checks::Finding::absent_block, visit.access.site(), has_left)) return;
  emit(messages::AbsentBlock{
      .kind = has_left ? "block-gone" : "block-unstarted",
      .access = checks::describe(*visit.guest, visit.access.site(), visit.access.kind()),
      .place = checks::describe_address(visit.address),
      .other_block = host.id});
}

}  // namespace

void note(const Thread& t, const Block& host, u64 address, Access access) {
  Visit visit{&t, address, access, order::epoch_of(t)};
  if (!order::knows_of(t, host)) report(visit, host, false);
  if (!host.live_count) return report(visit, host, true);
  junk::kept_for<Visits>(host)[{t.home().id, t.index, access.site()}] = visit;
}

void block_ends(const Block& block) {
  for (const auto& each : std::exchange(junk::kept_for<Visits>(block), {})) {
    const Visit& visit = each.second;
    auto has_seen_it = [&](const Thread& t) { return order::precedes(visit.epoch, visit.guest->index, t); };
    if (std::none_of(block.threads.begin(), block.threads.end(), has_seen_it)) report(visit, block, true);
  }
}

void launch_begins() { immortal<std::deque<Visits>>().clear(); }

}  // namespace kb::visits
