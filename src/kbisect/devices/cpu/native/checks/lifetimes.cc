#include "checks/lifetimes.h"

#include "checks/findings.h"

namespace kb {

struct Moment {
  u32 stream;
  Clock clock;
  messages::Access access;
  bool precedes(const Clock& other) const { return ticks(other, stream) >= clock[stream]; }
};

struct Lifetime {
  std::optional<Moment> start, end;
  std::map<u32, Moment> last_uses;  // By stream.
};

namespace lifetimes {
namespace {

Lifetime& of(const Allocation& allocation) {
  if (!allocation.lifetime) allocation.lifetime = std::make_shared<Lifetime>();
  return *allocation.lifetime;
}

Moment latest_of(const Stream& stream) {
  return {stream.id, stream.clock, {.work = latest_work(), .kind = KB_WRITE}};
}

bool are_ordered(const Allocation& allocation, const Moment& first, const Moment& second) {
  if (first.precedes(second.clock) || second.precedes(first.clock)) return true;
  auto [earlier, later] =
      std::minmax(first.access, second.access, [](const auto& a, const auto& b) { return a.work < b.work; });
  emit(messages::Finding{.kind = "stream-order",
                         .access = later,
                         .earlier = earlier,
                         .place = checks::describe_address(allocation.address)});
  return false;
}

}  // namespace

void starts(const Allocation& allocation, const Stream& stream) { of(allocation).start = latest_of(stream); }

void ends(const Allocation& allocation, const Stream& stream) {
  Lifetime& life = of(allocation);
  life.end = latest_of(stream);
  for (const auto& each : life.last_uses) are_ordered(allocation, each.second, *life.end);
}

void host_frees(const Allocation& allocation) {
  for (const auto& each : of(allocation).last_uses)
    if (!each.second.precedes(host_clock()))
      emit(messages::HostOrder{.kind = "host-order",
                               .access = {.work = each.second.access.work, .kind = each.second.access.kind},
                               .place = checks::describe_address(allocation.address),
                               .stack = host_stack(),
                               .host_writes = true});
}

bool use(const Allocation& allocation, const Work& work, const messages::Access& access) {
  if (!allocation.lifetime && !streams_can_overlap()) return true;
  Lifetime& life = of(allocation);
  Moment now{work.stream->id, work.clock, access};
  auto [last, is_new] = life.last_uses.try_emplace(now.stream, now);
  if (!is_new && last->second.access.work == work.id)
    return !life.end || now.precedes(life.end->clock) || life.end->precedes(now.clock);
  last->second = now;
  if (life.start) are_ordered(allocation, *life.start, now);
  return !life.end || are_ordered(allocation, now, *life.end);
}

}  // namespace lifetimes
}  // namespace kb
