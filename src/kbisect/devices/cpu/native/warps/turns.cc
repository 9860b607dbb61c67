// One warp's turn. Lanes that part ways form groups, and the earliest group goes first, so that they rejoin.
#include "warps/worker.h"

namespace kb::warps {
namespace {

constexpr s32 kLastTime = 0x7fffffff - 2 * kTick;

struct Group {
  const Step* at;
  u32 lanes;
  bool waits;  // For other lanes to come to its step.
};

class Groups {
 public:
  bool empty() const { return !count_; }
  void add(Group group) {
    Group* same = std::find_if(all_, all_ + count_, [&](const Group& each) { return each.at == group.at; });
    if (same == all_ + count_)
      all_[count_++] = group;
    else
      *same = {group.at, same->lanes | group.lanes, false};
  }
  void wake() {
    for (u32 i = 0; i < count_; i++) all_[i].waits = false;
  }
  // Also gives the first step after that group's at which another stands.
  Group take_earliest(const Step*& joint) {
    Group* earliest = nullptr;
    for (Group* each = all_; each < all_ + count_; each++)
      if (!each->waits && (!earliest || each->at < earliest->at)) earliest = each;
    if (!earliest) give_up("the lanes of a warp wait in different places");
    Group taken = std::exchange(*earliest, all_[--count_]);
    joint = nullptr;
    for (Group* each = all_; each < all_ + count_; each++)
      if (each->at > taken.at && (!joint || each->at < joint)) joint = each->at;
    return taken;
  }

 private:
  Group all_[32];
  u32 count_ = 0;
};

s32 tick(Moment& moment) {
  if (KB_UNLIKELY(moment.now > kLastTime)) give_up("one block synchronises too often");
  return moment.now += kTick;
}

u32 lanes_passing(const Warp& warp, const Step& step) {
  u32 zeros = lanes_equal_to<u8>(warp.registers + step.guard, 0);
  return step.is_negated ? zeros : ~zeros;
}

template <class T>
void put_back(u8* into, const u8* from, u32 lanes) {
  static constexpr auto kBits = [] {
    std::array<u32, 32> bits{};
    for (u32 lane = 0; lane < 32; lane++) bits[lane] = 1u << lane;
    return bits;
  }();
  T* __restrict now = reinterpret_cast<T*>(into), before[32];
  memcpy(before, from, sizeof before);
  for (u32 lane = 0; lane < 32; lane++) {
    T mask = -static_cast<T>((lanes & kBits[lane]) != 0);
    now[lane] = (before[lane] & mask) | (now[lane] & ~mask);
  }
}

// A routine writes all 32 lanes.
__attribute__((noinline)) u32 compute_for_some(const Warp& warp, const Step& step, u32 lanes) {
  constexpr u32 kMostResults = 16;
  alignas(64) u8 before[kMostResults][32 * 8];
  const auto& kept = step.source->kept;
  for (u32 i = 0; i < kept.size(); i++) memcpy(before[i], warp.registers + kept[i].offset, 32 * kept[i].size);
  u32 stops = step.routine(&warp, step.operands, lanes);
  for (u32 i = 0; i < kept.size(); i++) {
    u64 width = kept[i].size;
    (width == 4   ? put_back<u32>
     : width == 8 ? put_back<u64>
     : width == 2 ? put_back<u16>
                  : put_back<u8>)(warp.registers + kept[i].offset, before[i], ~lanes);
  }
  return stops;
}

void end_stretch_of_updates(Worker& worker) {
  if (worker.form->source.depends_on_order)
    worker.shared_updates.end_stretch(), worker.global_updates.end_stretch();
  if (!worker.shared_updates.land(*worker.form, worker.shared) && worker.checking)
    give_up("it makes a NaN or an infinity");
}

void end_stretch(Worker& worker) {
  if (KB_UNLIKELY(worker.form->has_updates)) end_stretch_of_updates(worker);
}

// Are all the lanes here that these wait for? A meeting of only some of the warp orders nothing.
bool meet(Worker& worker, const Warp& warp, const Step& step, u32 active) {
  const u32* masks = warp.operand<u32>(step, 0);
  for (u32 left = active, alike; left; left &= ~alike) {
    u32 mask = masks[__builtin_ctz(left)];
    if (mask & warp.live & ~active) return false;
    alike = lanes_equal_to(masks, mask) & active;
    if (alike != (mask & active)) give_up("the lanes of a warp disagree on a mask");
  }
  u32 met = masks[__builtin_ctz(active)] & warp.lanes;
  if (worker.form->source.depends_on_order && (warp.live & ~met)) give_up("a part of a warp meets");
  end_stretch(worker);
  Moment& moment = worker.moment;
  if (step.action == Action::sync && met == warp.lanes) moment.synced = moment.exchanged = tick(moment);
  if (step.action == Action::exchange && (met & active) == warp.lanes) moment.exchanged = tick(moment);
  return true;
}

void need_whole_warp(const Warp& warp, u32 lanes) {
  if (lanes != warp.live) give_up("a part of a warp waits for its asynchronous copies");
}

void leave(Worker& worker, Warp& warp, u32 lanes) {
  if (KB_UNLIKELY(!worker.copies[&warp - worker.warps].empty())) {
    need_whole_warp(warp, lanes);
    warp.copy_group++;
    finish_copies(worker, warp, 0);
  }
  warp.live &= ~lanes;
  worker.furthest_access_of_leavers = std::max(worker.furthest_access_of_leavers, warp.furthest_access);
}

void run(Worker& worker, Warp& warp) {
  Groups others;
  const Step *step = warp.at, *joint = nullptr;
  u32 active = warp.live;
  auto go_on_with_earliest = [&] {
    Group group = others.take_earliest(joint);
    step = group.at, active = group.lanes;
  };
  auto stand_aside = [&](const Step* at, bool waits) {
    others.add({at, active, waits});
    go_on_with_earliest();
  };
  for (;;) {
    if (KB_UNLIKELY(step == joint)) stand_aside(step, false);
    u32 lanes = step->guard ? active & lanes_passing(warp, *step) : active;
    if (!lanes) {
      step++;
      continue;
    }
    if (step->action == Action::compute) {
      if (KB_UNLIKELY(lanes != warp.live && step->keeps_lanes ? compute_for_some(warp, *step, lanes)
                                                              : step->routine(&warp, step->operands, lanes)))
        give_up("it makes a NaN or an infinity, or a lane that it needs takes no part");
      step++;
      continue;
    }
    switch (step->action) {
      case Action::load:
        load(worker, warp, *step++, lanes);
        break;
      case Action::store:
        store(worker, warp, *step++, lanes);
        break;
      case Action::update:
        update(worker, warp, *step++, lanes);
        break;
      case Action::copy:
        start_copy(worker, warp, *step++, lanes);
        break;
      case Action::commit:
        need_whole_warp(warp, lanes);
        warp.copy_group++, step++;
        break;
      case Action::await:
        need_whole_warp(warp, lanes);
        finish_copies(worker, warp, *warp.operand<u32>(*step++, 0));
        break;
      case Action::converge:
      case Action::exchange:
      case Action::sync:
        if (meet(worker, warp, *step, active))
          step++;
        else
          stand_aside(step, true);
        break;
      case Action::barrier:
        warp.at = step;
        if (active == warp.live) return;
        stand_aside(step, true);
        break;
      case Action::jump:
        if (KB_UNLIKELY((warp.fuel -= step->fuel) < 0)) give_up("a loop runs long");
        if (lanes == active && others.empty()) {
          step = step->target;
          break;
        }
        if (lanes != active) others.add({step + 1, active & ~lanes, false});
        active = lanes;
        stand_aside(step->target, false);
        break;
      case Action::exit:
        leave(worker, warp, lanes);
        if (!warp.live) return;
        others.wake();
        if ((active &= ~lanes))
          step++;
        else
          go_on_with_earliest();
        break;
      default:
        give_up(step->source->reason.c_str());
    }
  }
}

}  // namespace

void take_turn(Worker& worker, Warp& warp) {
  Moment& moment = worker.moment;
  moment.turn = moment.synced = moment.exchanged = tick(moment);
  warp.furthest_access = nullptr;
  run(worker, warp);
  end_stretch(worker);
}

}  // namespace kb::warps
