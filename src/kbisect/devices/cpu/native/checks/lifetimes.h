// Finds work that uses an allocation with no order after its cudaMallocAsync, or before its cudaFreeAsync
// (CUDA C++ Programming Guide, "Stream Ordered Memory Allocator").
#pragma once
#include "core/streams.h"

namespace kb::lifetimes {

// Each is for the work that `stream` was given last.
void starts(const Allocation& allocation, const Stream& stream);
void ends(const Allocation& allocation, const Stream& stream);

void host_frees(const Allocation& allocation);
// False if the use has no order with the free.
bool use(const Allocation& allocation, const Work& work, const messages::Access& access);

}  // namespace kb::lifetimes
