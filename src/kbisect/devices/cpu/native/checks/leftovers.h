// Finds an operator or a download that reads what nothing has written. That is no fault by itself, since the
// value may be thrown away, but it shows a kernel that left part of its output out.
#pragma once
#include "core/streams.h"

namespace kb::leftovers {

// A fresh tensor that has just been filled with one NaN, of `size` bytes, counts as unwritten where it stays.
void mark(const Span& span, u64 size);
void look_for(const Work& reader, const Span& span, bool is_download = false);

}  // namespace kb::leftovers
