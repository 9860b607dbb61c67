// Describes a call chain so that kbisect can look it up after the process has ended.
#pragma once
#include <link.h>

#include <climits>
#include <cstdlib>

#include "messages.h"

namespace kb {

struct Binary {
  const char* name = "";  // Empty for the program itself.
  uintptr_t base = 0;
  bool is_found = false;
};

// dladdr() also looks for the symbol, which takes milliseconds in a library as large as PyTorch's.
inline Binary binary_holding(const void* address) {
  using Search = std::pair<uintptr_t, Binary>;
  Search search{reinterpret_cast<uintptr_t>(address), {}};
  auto visit = [](dl_phdr_info* object, size_t, void* data) -> int {
    auto& [wanted, binary] = *static_cast<Search*>(data);
    for (auto* part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
      if (part->p_type == PT_LOAD && wanted - object->dlpi_addr - part->p_vaddr < part->p_memsz)
        binary = {object->dlpi_name, object->dlpi_addr, true};
    return binary.is_found;
  };
  dl_iterate_phdr(visit, &search);
  return search.second;
}

inline messages::HostStack describe_stack(uint64_t id, const std::vector<void*>& chain, const char* python) {
  messages::HostStack stack{.id = id, .frames = {}, .python = python ? python : ""};
  for (void* address : chain) {
    Binary binary = binary_holding(address);
    char path[PATH_MAX];
    if (!binary.is_found || !realpath(*binary.name ? binary.name : "/proc/self/exe", path)) continue;
    uint64_t call = reinterpret_cast<uintptr_t>(address) - 1;
    stack.frames.push_back({.binary = path, .offset = call - binary.base});
  }
  return stack;
}

}  // namespace kb
