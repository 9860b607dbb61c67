// Everything about one launch, from which kbisect makes a program that repeats it. snapshot.py reads it.
#pragma once
#include "checks/findings.h"

namespace kb::snapshot {

inline bool is_taking;

// Begins if this is the launch that was asked for. A launch that CUDA refuses has the number zero.
void launch_begins(const Kernel& kernel, const Shape& shape, const std::string& parameters, u64 number);
void access(const Thread& t, u64 address, Access access, bool reads, bool writes);
void launch_ends();  // The run ends with it.

}  // namespace kb::snapshot
