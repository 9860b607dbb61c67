// The deferred schedule starts work when the host waits for it. A host can also wait unseen: for a
// callback, or for a flag in mapped memory. So such work starts too once the host has stood still a while.
#pragma once
#include "core/streams.h"

namespace kb::patience {

void host_may_await(const Clock& clock);
bool ran_out();  // Is this thread running work that the host was not seen to wait for?

}  // namespace kb::patience
