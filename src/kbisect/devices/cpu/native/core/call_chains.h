// The return addresses of the host's calls.
#pragma once
#include <vector>

namespace kb {

// Equal chains are one object, which lasts for ever.
const std::vector<void*>& call_chain();

}  // namespace kb
