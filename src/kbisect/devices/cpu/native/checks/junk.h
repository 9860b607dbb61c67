// Remembers each read of unwritten memory, follows its value through shared and local memory, and reports the
// read once the value decides something or reaches global memory.
#pragma once
#include <deque>

#include "checks/shadows.h"
#include "executor/grid.h"

namespace kb::junk {

void launch_begins();
void block_begins(const Block& block);

// Of shared or global memory in which some byte counts as unwritten. Both leave their answer in kb_given.
__attribute__((noinline)) void read(const Thread& t, u64 address, Access access);
void local_access(const Thread& t, u64 address, Access access, bool reads, bool writes);

// After the write itself, which has marked the byte as written.
void store(const Thread& t, u32 site, u64 address, shadows::Byte byte);

// One of `T` for each resident block.
template <class T>
T& kept_for(const Block& block) {
  auto& all = immortal<std::deque<T>>();
  u64 window = (block.shared - kSharedStart) / KB_SHARED_WINDOW;
  if (window >= all.size()) all.resize(window + 1);
  return all[window];
}

}  // namespace kb::junk
