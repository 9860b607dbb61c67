#pragma once
#include <string>
#include <string_view>

namespace kb {

// The PTX that NVRTC made the machine code from, or else the machine code itself.
std::string runnable_form_of(std::string_view cubin);

}  // namespace kb
