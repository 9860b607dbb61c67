// The ranges that each piece of work read and wrote, from which kbisect traces where data came from.
#pragma once
#include "core/streams.h"

namespace kb::footprint {

void add(u64 start, u64 end, bool writes);
void work_ends(const Work& work);
// For an experiment, which asks whether these bytes are the same as in another run.
void digest(const Work& download, const u8* bytes, u64 size);

}  // namespace kb::footprint
