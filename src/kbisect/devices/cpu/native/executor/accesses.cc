// Every observed load, store and atomic: a point to switch threads, then an event for the checkers.
#include "checks/checks.h"
#include "executor/grid.h"

namespace kb {
namespace {

__attribute__((noinline)) void* observe_on_host(Thread& t, u64 address, Access access, bool reads,
                                                bool writes) {
  u64 twin = checked_address(t, address, access);
  if (the_grid.switches_at_accesses) before_access(t, twin, access);
  if (reads && access.kind() != KB_READ) t.polled = twin;
  if (the_grid.checking) checks::access(t, twin, access, reads, writes, nullptr);
  return reinterpret_cast<void*>(address);
}

inline __attribute__((always_inline)) void* observe(kb_thread* thread, u64 address, Access access, bool reads,
                                                    bool writes, const void* value) {
  Thread& t = thread_of(thread);
  if (KB_UNLIKELY(!in_arena(address) || (address & (access.size() - 1))))
    return observe_on_host(t, address, access, reads, writes);
  if (is_local(address)) {
    if (the_grid.checking) checks::local_access(t, address, access, reads, writes);
  } else {
    if (KB_UNLIKELY(the_grid.switches_at_accesses)) before_access(t, address, access);
    if (reads && access.kind() != KB_READ) t.polled = address;
    if (the_grid.checking) checks::access(t, address, access, reads, writes, value);
  }
  return reinterpret_cast<void*>(address + KB_STORAGE);
}

}  // namespace

u64 checked_address(Thread& t, u64 address, Access access) {
  u64 inside = twin_of_registered(address);
  bool is_wild = !in_arena(inside);
  if (!is_wild && !(address & (access.size() - 1))) return inside;
  emit(checks::bad_access(is_wild ? "wild-access" : "misaligned", t, inside, access));
  abandon_launch(is_wild ? kIllegalAddress : kMisaligned);
}

}  // namespace kb

void* kb_read(kb_thread* t, u64 address, u32 access) {
  return kb::observe(t, address, {access}, true, false, nullptr);
}
void* kb_write(kb_thread* t, u64 address, u32 access, const void* value) {
  return kb::observe(t, address, {access}, false, true, value);
}
void* kb_update(kb_thread* t, u64 address, u32 access) {
  return kb::observe(t, address, {access}, true, true, nullptr);
}

void kb_fence(kb_thread* t, kb_scope scope) {
  if (kb::the_grid.checking) kb::order::fence(kb::thread_of(t), scope);
}

void* kb_odd_address(kb_thread* t, u64 address, u32 access) {
  kb::checked_address(kb::thread_of(t), address, {access});
  return reinterpret_cast<void*>(address);
}
