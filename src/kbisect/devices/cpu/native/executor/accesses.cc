// Every observed load, store and atomic: a point to switch threads, then an event for the checkers.
#include "checks/checks.h"
#include "executor/grid.h"

namespace kb {
namespace {

inline __attribute__((always_inline)) void* observe(kb_thread* thread, u64 address, Access access, bool reads,
                                                    bool writes, const void* value) {
  Thread& t = thread_of(thread);
  if (KB_UNLIKELY(!in_arena(address) || (address & (access.size() - 1))))
    kb_bad_address(thread, address, access.bits);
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

void kb_bad_address(kb_thread* t, u64 address, u32 access) {
  using namespace kb;
  bool wild = !in_arena(address);
  if (is_registered(address)) {
    emit(messages::Refusal{.what = "a kernel cannot reach memory from cudaHostRegister on the CPU device",
                           .access = checks::describe(thread_of(t), Access{access}.site()),
                           .stack = the_grid.work->stack});
    stop_for_good(125);
  }
  emit(checks::bad_access(wild ? "wild-access" : "misaligned", thread_of(t), address, {access}));
  abandon_launch(wild ? kIllegalAddress : kMisaligned);
}
