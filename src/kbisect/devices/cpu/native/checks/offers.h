// Carries shadows from lane to lane, beside the values of a warp collective.
#pragma once
#include "executor/grid.h"

namespace kb::offers {

void launch_begins();
void block_begins(const Block& block);
void exchange(const Block& block, u32 warp, u32 lanes);

}  // namespace kb::offers
