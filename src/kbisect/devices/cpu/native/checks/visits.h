// Finds a thread that uses another block's shared memory while that block may not be running (CUDA C++
// Programming Guide, "Distributed Shared Memory").
#pragma once
#include "executor/grid.h"

namespace kb::visits {

void launch_begins();
void note(const Thread& t, const Block& host, u64 address, Access access);
void block_ends(const Block& block);

}  // namespace kb::visits
