// The ranges that each piece of work read and wrote, from which kbisect traces where data came from.
#pragma once
#include "core/streams.h"

namespace kb::footprint {

void add(u64 start, u64 end, bool writes);
void work_ends(const Work& work);

}  // namespace kb::footprint
