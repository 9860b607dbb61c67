// Atomics whose result goes nowhere. They are put off, and land in the order of the scalar executor: block
// by block and, between two meetings of a warp, lane by lane. So a sum of floats has the same last bits.
#pragma once
#include <map>
#include <mutex>
#include <vector>

#include "warps/form.h"

namespace kb::warps {

struct Update {
  u64 value;
  u64 offset : 38, lane : 5, routine : 21;  // The offset is into the arena.
};

// Those of one worker, in shared or in global memory.
class Updates {
 public:
  void add(const Step& step, u32 lanes, const u64* addresses, const u64* values);
  void end_stretch();
  // False if a NaN or an infinity is born.
  bool land(const Form& form, u8* arena);
  void clear() { all_.clear(), recent_ = instructions_ = 0; }

 private:
  std::vector<Update> all_;
  size_t recent_ = 0, instructions_ = 0;  // Where the warp's lanes last met, and how many came since.
};

// Lands the global ones of each batch of blocks, as soon as those of all lower blocks have landed.
class Landing {
 public:
  bool hand_in(const Form& form, u64 first_block, u64 end_block, Updates& updates);

 private:
  std::mutex mutex_;
  std::map<u64, std::pair<u64, Updates>> waiting_;
  std::vector<Updates> spare_;
  u64 next_block_ = 0;
};

}  // namespace kb::warps
