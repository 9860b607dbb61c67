// Finds the host touching pinned or managed memory that a stream uses, before it has waited for that stream.
#pragma once
#include "core/streams.h"

namespace kb::host_guard {

void watch(const Work& work, u64 start, u64 end, bool writes);
void host_catches_up(const Clock& clock);  // Before host_clock() does.

}  // namespace kb::host_guard
