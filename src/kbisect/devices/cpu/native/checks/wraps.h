// Finds the 32-bit instruction at which an index into a very large allocation wraps.
#pragma once
#include "executor/grid.h"

namespace kb::wraps {

bool launch_begins(const std::string& parameters);  // Is it given such an allocation?

// Only the scalar executor looks. An unsigned index wraps back into its array, so nothing else would ask for
// it.
inline bool is_worth_slowness() { return the_grid.block_count * the_grid.block_size <= 1 << 20; }

}  // namespace kb::wraps
