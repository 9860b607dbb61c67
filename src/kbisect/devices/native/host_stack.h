// Describes a call chain so that kbisect can look it up after the process has ended.
#pragma once
#include <dlfcn.h>
#include <link.h>

#include <climits>
#include <cstdlib>

#include "messages.h"

namespace kb {

inline messages::HostStack describe_stack(uint64_t id, const std::vector<void*>& chain, const char* python) {
  messages::HostStack stack{.id = id, .frames = {}, .python = python ? python : ""};
  for (void* address : chain) {
    Dl_info info;
    link_map* object = nullptr;
    char path[PATH_MAX];
    if (!dladdr1(address, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP)) continue;
    if (!realpath(*object->l_name ? object->l_name : "/proc/self/exe", path)) continue;
    uint64_t call = reinterpret_cast<uintptr_t>(address) - 1;
    stack.frames.push_back({.binary = path, .offset = call - object->l_addr});
  }
  return stack;
}

}  // namespace kb
