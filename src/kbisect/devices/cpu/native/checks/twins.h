// Triton gives an element to several threads if it has too few to go round. All of these twins load it, and
// one stores the result. In place, that store races with their loads, whose values are mostly thrown away.
#pragma once
#include "executor/grid.h"

namespace kb::twins {

void note(Thread& t, u64 address, Access access);
// Had the writer loaded that word itself, by the same instruction as the reader?
bool are(const Block& block, u32 writer, u32 reading_site, u64 word);

}  // namespace kb::twins
