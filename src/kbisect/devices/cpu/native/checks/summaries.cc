#include "checks/summaries.h"

#include <deque>
#include <tuple>

#include "checks/races.h"

namespace kb::summaries {
namespace {

using races::Record;
using races::record_at;

constexpr u64 kMostTouches = (128 << 20) / sizeof(Touch);

struct Summary {
  u32 epoch;
  Clock clock;
  std::vector<Touch> touches;
};

struct Unrecorded {
  std::deque<Summary> launches;
  u64 touches = 0;

  void drop_oldest() {
    touches -= launches.front().touches.size();
    launches.pop_front();
  }
};

// Neighbouring words mostly have records of the same work.
class EarlierWork {
 public:
  explicit EarlierWork(const Clock& clock) : clock_(clock) {}
  bool has(u32 epoch) {
    if (std::exchange(latest_, epoch) != epoch) {
      const order::PastWork& past = order::work_at(epoch);
      answer_ = ticks(clock_, past.stream) >= past.tick;
    }
    return answer_;
  }

 private:
  const Clock& clock_;
  u32 latest_ = 0;
  bool answer_ = false;
};

// Later work may have left records already, and those stay.
void record_word(u64 word, Record now, EarlierWork& before) {
  Record *room = nullptr, *oldest = nullptr;
  for (u32 plane = 0; plane < kShadowPlanes; plane++) {
    Record *cell = record_at(word, plane), other = *cell;
    if (other.epoch() == now.epoch() && other.kind() == now.kind() && !(now.bytes() & ~other.bytes())) return;
    bool is_covered =
        !(other.bytes() & ~now.bytes()) && (now.kind() == KB_WRITE || now.kind() == other.kind());
    if (!room && (!other.epoch() || (other.epoch() < now.epoch() && is_covered && before.has(other.epoch()))))
      room = cell;
    if (!oldest || other.epoch() < oldest->epoch()) oldest = cell;
    if (!other.bytes()) break;
  }
  if (room || oldest->epoch() < now.epoch()) *(room ? room : oldest) = now;
}

// In an order that does not tell how the blocks were shared among the cores.
void record(Summary& launch) {
  std::vector<Touch*> touches;
  for (Touch& each : launch.touches) touches.push_back(&each);
  auto key = [](const Touch* touch) {
    return std::tuple(touch->tile, touch->access.site(), touch->access.bits);
  };
  std::sort(touches.begin(), touches.end(), [&](const Touch* a, const Touch* b) { return key(a) < key(b); });
  EarlierWork before(launch.clock);
  for (size_t i = 0; i < touches.size(); i++) {
    const Touch& touch = *touches[i];
    if (i + 1 < touches.size() && key(touches[i + 1]) == key(&touch))
      touches[i + 1]->bytes |= touch.bytes;
    else if (allocation_holding(touch.tile + touch.bytes.hull().first, 1))
      touch.bytes.each_quad([&](u64 at, u32 bytes) {
        record_word(touch.tile + at,
                    Record::of(touch.access.site(), bytes, touch.access.kind(), 0, launch.epoch), before);
      });
  }
}

}  // namespace

void add(const Work& work, std::vector<Touch> touches) {
  Unrecorded& all = immortal<Unrecorded>();
  // All that the host submits from now on comes after what it has waited for.
  EarlierWork awaited(host_clock());
  while (!all.launches.empty() && !work_may_be_late() && awaited.has(all.launches.front().epoch))
    all.drop_oldest();
  for (; all.touches > kMostTouches; all.drop_oldest()) record(all.launches.front());
  if (touches.empty()) return;
  all.touches += touches.size();
  all.launches.push_back({order::timeline.work_start, work.clock, std::move(touches)});
}

void add(const Work& work, const Span& span) {
  std::vector<Touch> touches;
  for (u64 row = 0; row < span.rows; row++)
    for (u64 at = span.address + row * span.pitch, end = at + span.width, length; at < end; at += length) {
      u64 tile = at / kTile * kTile;
      if (touches.empty() || touches.back().tile != tile)
        touches.push_back({tile, {KB_ACCESS(0, 0, span.writes ? KB_WRITE : KB_READ)}, {}});
      touches.back().bytes.add(at - tile, length = std::min(end, tile + kTile) - at);
    }
  add(work, std::move(touches));
}

void record_all() {
  for (Unrecorded& all = immortal<Unrecorded>(); !all.launches.empty(); all.drop_oldest())
    record(all.launches.front());
}

void forget_all() { immortal<Unrecorded>() = {}; }

bool has_rival(const Work& work, const Touch& touch) {
  if (!order::has_unordered_work()) return false;
  EarlierWork before(work.clock);
  bool found = false;
  touch.bytes.each_quad([&](u64 at, u32 bytes) {
    Record now = Record::of(0, bytes, touch.access.kind(), 0, 0);
    for (u32 plane = 0; plane < kShadowPlanes; plane++) {
      Record other = *record_at(touch.tile + at, plane);
      if (!other.bytes()) break;
      found |= other.epoch() >= order::timeline.settled_below && (other.bytes() & bytes) &&
               races::conflict(other, now, false) && !before.has(other.epoch());
    }
  });
  return found;
}

}  // namespace kb::summaries
