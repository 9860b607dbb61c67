// Finds accesses outside every allocation, and notes which addresses each launch touches.
#pragma once
#include "executor/grid.h"

namespace kb::bounds {

// The allocation that an instruction touched last, and the part of it that it has touched.
struct Reach {
  u64 start, size, lowest, highest;
  bool writes, reads;
};
extern Reach* reaches;

void launch_begins();
void launch_ends();
void forget_allocations();  // Also hands the reaches to the footprint.
bool look_up(Thread& t, u64 address, Access access, bool reads);
void local_access(Thread& t, u64 address, Access access);

inline bool allows(Thread& t, u64 address, Access access, bool reads) {
  Reach& reach = reaches[access.site()];
  u64 at = is_shared(address) ? address - t.block->shared : address;
  if (KB_UNLIKELY(at < reach.start || at + access.size() > reach.start + reach.size ||
                  reach.writes != access.writes()))
    return look_up(t, address, access, reads);
  reach.lowest = std::min(reach.lowest, at);
  reach.highest = std::max(reach.highest, at + access.size());
  return true;
}

}  // namespace kb::bounds
