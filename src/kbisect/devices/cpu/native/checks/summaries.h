// What copies, and launches that ran as warps, have touched. Only another stream, or a host that does not
// wait, can race with them, so their bytes become the race checker's records only when one of those comes.
#pragma once
#include <vector>

#include "checks/byte_set.h"
#include "executor/grid.h"

namespace kb::summaries {

// The bytes of one tile that one instruction has touched.
struct Touch {
  u64 tile;
  Access access;
  ByteSet bytes;
};

void add(const Work& work, std::vector<Touch> touches);
void add(const Work& work, const Span& span);
void record_all();
void forget_all();
// Is earlier work unordered with this launch, and in conflict with it here? It only reads.
bool has_rival(const Work& work, const Touch& touch);

}  // namespace kb::summaries
