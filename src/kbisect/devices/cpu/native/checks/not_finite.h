// Follows a NaN from its birth to the host.
#pragma once
#include "core/streams.h"

namespace kb::checks {

void look_for_nan(const Work& download, const u8* bytes, u64 size);

}  // namespace kb::checks
