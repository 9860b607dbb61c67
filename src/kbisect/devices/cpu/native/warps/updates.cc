#include "warps/updates.h"

#include "warps/scratch.h"

namespace kb::warps {

void Updates::add(const Step& step, u32 lanes, const u64* addresses, const u64* values) {
  constexpr size_t kMost = 1 << 25;
  if (all_.size() > kMost) give_up("it has too many atomics");
  Update some[32], *next = some;
  each_bit(lanes, [&](u32 lane) { *next++ = {values[lane], addresses[lane] - KB_ARENA, lane, step.update}; });
  all_.insert(all_.end(), some, next);
  instructions_++;
}

void Updates::end_stretch() {
  if (std::exchange(instructions_, 0) > 1)
    std::stable_sort(all_.begin() + recent_, all_.end(), [](Update a, Update b) { return a.lane < b.lane; });
  recent_ = all_.size();
}

bool Updates::land(const Form& form, u8* arena) {
  u32 stops = 0;
  for (Update each : all_) stops |= form.update(each.routine)(arena + each.offset, each.value);
  clear();
  return !stops;
}

bool Landing::hand_in(const Form& form, u64 first_block, u64 end_block, Updates& updates) {
  std::unique_lock lock(mutex_);
  waiting_[first_block] = {end_block, std::exchange(updates, {})};
  bool is_finite = true;
  // While one worker lands a batch, the next is not yet due, so no other can.
  while (auto due = waiting_.extract(next_block_)) {
    lock.unlock();
    is_finite &= due.mapped().second.land(form, storage(KB_ARENA));
    lock.lock();
    next_block_ = due.mapped().first;
    spare_.push_back(std::move(due.mapped().second));
  }
  if (!spare_.empty()) updates = std::move(spare_.back()), spare_.pop_back();
  return is_finite;
}

}  // namespace kb::warps
