#include "checks/host_guard.h"

#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <set>

#include "checks/findings.h"
#include "checks/races.h"

namespace kb::host_guard {
namespace {

// In this order, those that can hold an address lie together for each magnitude.
struct Range {
  u32 magnitude;  // Its size is below two to this power.
  u64 start, end;
  u32 stream;
  bool writes;
  auto fields() const { return std::tie(magnitude, start, end, stream, writes); }
  bool operator<(const Range& other) const { return fields() < other.fields(); }
};

struct Guard {
  u64 seniority, work;
  u32 epoch;
  Clock clock;
};

struct Page {
  u32 guards[2];  // Of reads and of writes.
  int protection() const { return guards[1] ? PROT_NONE : guards[0] ? PROT_READ : PROT_READ | PROT_WRITE; }
};

struct Guards {
  std::map<Range, Guard> all;
  std::set<std::tuple<u32, u64, Range>> by_stream_and_tick;
  Page* pages = static_cast<Page*>(reserve((kMappedEnd - kMappedStart) / kPage * sizeof(Page)));
  std::vector<std::pair<u64, u64>> stale;  // Ranges whose protection is not what their pages call for.
  u64 made = 0;
};

Guards& guards() { return immortal<Guards>(); }
Page& page_at(u64 address) { return guards().pages[(address - kMappedStart) / kPage]; }
struct sigaction earlier_handler;

void protect(u64 start, u64 end, int protection) {
  start = start / kPage * kPage;
  mprotect(reinterpret_cast<void*>(start), round_up(end, kPage) - start, protection);
}

void lift_for_now(u64 start, u64 end) {
  protect(start, end, PROT_READ | PROT_WRITE);
  guards().stale.emplace_back(start, end);
}

void count(const Range& range, int change) {
  for (u64 at = range.start / kPage * kPage; at < range.end; at += kPage)
    page_at(at).guards[range.writes] += change;
  guards().stale.emplace_back(range.start, range.end);
}

void arm() {
  auto& stale = guards().stale;
  std::sort(stale.begin(), stale.end());
  u64 at = 0;
  for (auto [start, end] : stale)
    for (at = std::max(at, start / kPage * kPage); at < end;) {
      u64 first = at;
      int protection = page_at(first).protection();
      while (at < end && page_at(at).protection() == protection) at += kPage;
      protect(first, at, protection);
    }
  stale.clear();
}

// The oldest first.
std::vector<std::pair<Range, Guard>> guards_over(u64 address) {
  std::vector<std::pair<Range, Guard>> found;
  auto& all = guards().all;
  for (u32 magnitude = 0; 1ull << magnitude <= 2 * (kMappedEnd - kMappedStart); magnitude++)
    for (auto each = all.lower_bound({magnitude, address - (1ull << magnitude), 0, 0, false});
         each != all.end() && each->first.magnitude == magnitude && each->first.start <= address; ++each)
      if (address < each->first.end) found.push_back(*each);
  std::sort(found.begin(), found.end(),
            [](const auto& a, const auto& b) { return a.second.seniority < b.second.seniority; });
  return found;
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
  for (const auto& [range, guard] : guards_over(address)) {
    if (!range.writes && !host_writes) continue;
    // A kernel's range is only the hull of what it touched.
    using races::Rival;
    const order::PastWork& past = order::work_at(guard.epoch);
    bool is_launch = past.id == guard.work && past.kernel >= 0;
    Rival rival = is_launch ? races::rival_of_host(guard.work, address, host_writes) : Rival::data;
    if (rival == Rival::flag_after_fence) signalled.push_back(guard.clock);
    if (rival == Rival::none) continue;
    emit(messages::HostOrder{.kind = "host-order",
                             .access = {.work = guard.work, .kind = range.writes},
                             .place = checks::describe_address(address),
                             .stack = host_stack(),
                             .host_writes = host_writes,
                             .is_flag = rival != Rival::data});
    if (rival != Rival::data) continue;
    lift_for_now(range.start, range.end);
    break;
  }
  for (const Clock& clock : signalled) query(clock);
  lift_for_now(address, address + 1);
}

}  // namespace

void watch(const Work& work, u64 start, u64 end, bool writes) {
  if (!is_mapped(start)) return;
  struct sigaction ours = {}, current;
  ours.sa_sigaction = on_fault;
  ours.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &ours, &current);
  if (current.sa_sigaction != on_fault) earlier_handler = current;
  u32 stream = work.stream->id;
  Range range{static_cast<u32>(64 - __builtin_clzll((end - start) | 1)), start, end, stream, writes};
  Guard& guard = guards().all[range];
  if (guard.seniority)
    guards().by_stream_and_tick.erase({stream, guard.clock[stream], range});
  else
    guard.seniority = ++guards().made, count(range, 1);
  guard = {guard.seniority, work.id, order::timeline.work_start, work.clock};
  guards().by_stream_and_tick.emplace(stream, work.clock[stream], range);
  arm();
}

void host_catches_up(const Clock& clock) {
  auto& waiting = guards().by_stream_and_tick;
  size_t before = waiting.size();
  if (!before) return;
  clock.each_ahead_of(host_clock(), [&](u32 stream) {
    auto last = waiting.lower_bound({stream, clock[stream] + 1, {}});
    for (auto each = waiting.lower_bound({stream, 0, {}}); each != last; each = waiting.erase(each)) {
      count(std::get<Range>(*each), -1);
      guards().all.erase(std::get<Range>(*each));
    }
    return true;
  });
  if (waiting.size() < before) arm();
}

}  // namespace kb::host_guard
