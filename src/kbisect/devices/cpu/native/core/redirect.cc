// Points the entries of a statically linked CUDA runtime at ours, which preloading alone cannot do.
#include <algorithm>
#include <ctime>

#include "../../../native/static_runtime.h"
#include "core/channel.h"

// Generated, and sorted by name. dlsym() would need a handle, and getting one runs constructors too early.
struct KbEntry {
  const char* name;
  void* address;
};
extern "C" const KbEntry kb_entries[], kb_entries_end[];

namespace kb {
namespace {

void* our_entry(std::string_view name) {
  auto* found = std::partition_point(kb_entries, kb_entries_end,
                                     [&](const KbEntry& entry) { return entry.name < name; });
  return found != kb_entries_end && found->name == name ? found->address : nullptr;
}

// gdb puts its breakpoint at entry+4, so a short jump hops over that byte to the long one.
void redirect(const char* name, u8* entry, size_t size) {
  u8 code[] = {0xeb, 0x03, 0x90, 0x90, 0x90, 0x49, 0xbb, 0, 0, 0, 0, 0, 0, 0, 0, 0x41, 0xff, 0xe3};
  void* target = our_entry(name);
  // The shortest entries only jump to others.
  if (!target || size < sizeof code) return;
  memcpy(code + 7, &target, 8);
  if (!overwrite_code(entry, code, sizeof code))
    refuse("this system forbids redirecting a static CUDA runtime; link with -cudart shared");
}

}  // namespace
}  // namespace kb

// Every object's start-up code calls this profiling hook before its constructors, which register its kernels.
KB_EXPORT void __gmon_start__() { kb::immortal<kb::StaticRuntimes>().visit_new(kb::redirect); }

KB_EXPORT time_t time(time_t* out) noexcept {
  time_t now = kb::pinned_time();
  if (out) *out = now;
  return now;
}
