#include "checks/host_guard.h"

#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>

#include "checks/findings.h"
#include "checks/races.h"

namespace kb::host_guard {
namespace {

struct Guard {
  u64 start, end, work;
  Clock clock;
  u32 stream;
  bool writes;
};

std::vector<Guard>& guards() { return immortal<std::vector<Guard>>(); }
struct sigaction earlier_handler;

void protect(u64 start, u64 end, int protection) {
  start = start / kPage * kPage;
  mprotect(reinterpret_cast<void*>(start), round_up(end, kPage) - start, protection);
}

void arm() {
  for (bool writes : {false, true})
    for (const Guard& guard : guards())
      if (guard.writes == writes) protect(guard.start, guard.end, writes ? PROT_NONE : PROT_READ);
}

void on_fault(int, siginfo_t* info, void* context) {
  u64 address = address_of(info->si_addr);
  std::unique_lock lock(device_lock(), std::defer_lock);
  if (is_mapped(address)) lock.lock();
  if (!lock || !allocation_holding(address / kPage * kPage, 1)) {
    sigaction(SIGSEGV, &earlier_handler, nullptr);  // It faults again, for the program's own handler.
    return;
  }
  bool host_writes = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_ERR] & 2;
  std::vector<Clock> signalled;
  for (const Guard& guard : guards()) {
    if (address < guard.start || address >= guard.end || !(guard.writes || host_writes)) continue;
    // A kernel's range is only the hull of what it touched.
    using races::Rival;
    Rival rival =
        order::was_launch(guard.work) ? races::rival_of_host(guard.work, address, host_writes) : Rival::data;
    if (rival == Rival::flag_after_fence) signalled.push_back(guard.clock);
    if (rival == Rival::none) continue;
    emit(messages::HostOrder{.kind = "host-order",
                             .access = {.work = guard.work, .kind = guard.writes},
                             .place = checks::describe_address(address),
                             .stack = host_stack(),
                             .host_writes = host_writes,
                             .is_flag = rival != Rival::data});
    if (rival != Rival::data) continue;
    protect(guard.start, guard.end, PROT_READ | PROT_WRITE);
    break;
  }
  for (const Clock& clock : signalled) query(clock);
  protect(address, address + 1, PROT_READ | PROT_WRITE);
}

}  // namespace

void watch(const Work& work, u64 start, u64 end, bool writes) {
  if (!is_mapped(start)) return;
  struct sigaction ours = {}, current;
  ours.sa_sigaction = on_fault;
  ours.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &ours, &current);
  if (current.sa_sigaction != on_fault) earlier_handler = current;
  Guard guard{start, end, work.id, work.clock, work.stream->id, writes};
  auto same = std::find_if(guards().begin(), guards().end(), [&](const Guard& other) {
    return other.start == start && other.end == end && other.stream == guard.stream && other.writes == writes;
  });
  if (same == guards().end())
    guards().push_back(guard);
  else
    *same = guard;
  arm();
}

void host_caught_up(const Clock& clock) {
  auto& all = guards();
  auto over = std::stable_partition(all.begin(), all.end(), [&](const Guard& guard) {
    return ticks(clock, guard.stream) < guard.clock[guard.stream];
  });
  if (over == all.end()) return;
  for (auto guard = over; guard != all.end(); ++guard)
    protect(guard->start, guard->end, PROT_READ | PROT_WRITE);
  all.erase(over, all.end());
  arm();
}

}  // namespace kb::host_guard
