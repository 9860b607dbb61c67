#include "core/devices.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "core/modules.h"

namespace kb {
namespace {

constexpr u32 kUsualArchitecture = 80, kNewestArchitecture = 90;

u32 built_for;

// Its packages hold kernels for every card, and what it compiles is for the device that it finds.
bool is_python() {
  static bool answer = dlsym(RTLD_DEFAULT, "Py_Initialize");
  return answer;
}

}  // namespace

int device_count() {
  if (is_python()) return 1;
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && *visible && !strchr(visible, ',') ? 1 : kMaxDevices;
}

int& current_device() {
  static thread_local int device;
  return device;
}

// As best_architecture in code/ptx/fatbin.py, which also has the layout of an entry.
void note_kernels_in(const void* fatbin) {
  struct Entry {
    u16 kind, version;
    u32 header_size;
    u64 size;
    u32 unused[3], architecture;
  } entry;
  std::string_view bytes = fatbin_bytes(fatbin);
  u32 best = 0;
  for (u64 at = 16; at + sizeof entry <= bytes.size();
       at += std::max<u64>(entry.header_size + entry.size, 1)) {
    memcpy(&entry, bytes.data() + at, sizeof entry);
    if (entry.architecture <= kNewestArchitecture) best = std::max(best, entry.architecture);
  }
  built_for = std::max(built_for, best ?: kNewestArchitecture);
}

u32 architecture() {
  if (settings().architecture) return settings().architecture;
  return built_for && !is_python() ? built_for : kUsualArchitecture;
}

// A build for an older card is mostly nvcc's default, which says nothing of the card that will run it.
u32 shared_per_multiprocessor() {
  u32 number = architecture();
  return (number >= 90 ? 228 : number == 86 || number == 89 ? 100 : 164) << 10;
}

Peering& peering_of(int device) {
  static Peering all[kMaxDevices];
  return all[device];
}

}  // namespace kb
