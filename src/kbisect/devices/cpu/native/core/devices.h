// The devices that the program sees. They are alike, and of the architecture that it was built for.
#pragma once
#include "core/channel.h"

namespace kb {

constexpr int kMaxDevices = 2;

int device_count();
int& current_device();  // Of this host thread.

void note_kernels_in(const void* fatbin);
u32 architecture();  // 80 is sm_80.
u32 shared_per_multiprocessor();
inline u32 max_shared_per_block() { return shared_per_multiprocessor() - 1024; }

// What a device's kernels may use of the other's memory.
struct Peering {
  bool allocations = false, pool = false;
};
Peering& peering_of(int device);

}  // namespace kb
