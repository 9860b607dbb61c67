// How checkers report. Each finding goes out once a launch; kbisect merges launches and adds source lines.
#pragma once
#include "executor/grid.h"

namespace kb::checks {

enum class Finding {
  race,
  same_value,
  twins,
  stream_order,
  bounds,
  uninitialized,
  barrier,
  skipped_barrier,
  mask,
  absent_lane,
  not_finite,
  early_result,
  unfenced,
  absent_block,
  index_overflow
};

void forget_findings();
bool is_first(Finding finding, u32 site, u32 other_site = 0, u32 detail = 0);

messages::Access describe(const Thread& t, u32 site, std::optional<u64> kind = {});
messages::Place describe_address(u64 address);
messages::Finding bad_access(const char* kind, const Thread& t, u64 address, Access access);

}  // namespace kb::checks
