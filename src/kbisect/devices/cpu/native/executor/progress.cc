// Tells a hang from slow work. A loop is endless when all that decides its exit repeats and memory stands
// still.
#include <set>

#include "checks/checks.h"
#include "core/patience.h"
#include "executor/async.h"

namespace kb {
namespace {

constexpr u32 kQuietRoundsForHang = 8;
// A wait for an mbarrier may count its tries or watch the clock, and so never repeat itself.
constexpr u32 kVainRoundsForHang = 1 << 14;

struct Progress {
  u64 memory_version, live_threads;
  u32 quiet_rounds, vain_rounds;
} progress;

template <class Visit>
void each_live_thread(Visit visit) {
  for (Block* block : resident_blocks())
    each_thread(block->live, [&](u32 index) { visit(block->threads[index]); });
}

bool is_stuck(const Thread& t) {
  return t.loop.visits && t.loop.repeats &&
         (!(t.loop.flags & KB_READS_MEMORY) || t.loop.memory_version == progress.memory_version);
}

bool others_are_pending() {
  auto& streams = all_streams();
  return std::any_of(streams.begin(), streams.end(), [](const Stream& other) {
    return &other != the_grid.work->stream && !other.pending.empty() &&
           ticks(other.pending.front().clock, the_grid.work->stream->id) <= the_grid.work->stream->finished;
  });
}

// A producer and a consumer may each wait for the other, and either may be at fault.
void stop_if_phases_are_awaited() {
  std::set<u32> sites;
  each_live_thread([&](Thread& t) {
    if (t.home().parked.has(t.index) && t.awaited && sites.insert(t.wait_site).second)
      report_unfinished_phase(t);
  });
  if (!sites.empty()) stop_for_good(1);
}

}  // namespace

void begin_progress() { progress = {}; }

Round judge_round() {
  u64 live = 0;
  bool changed = false, quiet = true, waiting = false, only_mbarriers = true;
  each_live_thread([&](Thread& t) { live++, changed |= std::exchange(t.changed, 0) != 0; });
  // A thread that came or went may have changed memory outside any loop.
  if (std::exchange(progress.live_threads, live) != live || changed)
    progress.memory_version++, progress.vain_rounds = 0;
  each_live_thread([&](Thread& t) {
    bool ran = std::exchange(t.loop.ran, false) | (std::exchange(t.loop.fuel_seen, t.fuel) != t.fuel);
    quiet &= !ran || is_stuck(t);
    // No block that is yet to start can end an mbarrier's phase.
    bool awaits_phase = std::exchange(t.loop.missed_a_phase, false) | t.is_asleep;
    if (!t.home().parked.has(t.index) || awaits_phase) return;
    only_mbarriers = false;
    waiting |= (t.loop.flags & KB_POLLS) || t.loop.repeats;
  });
  progress.quiet_rounds = quiet ? progress.quiet_rounds + 1 : 0;
  progress.vain_rounds = only_mbarriers ? progress.vain_rounds + 1 : 0;
  bool is_endless = progress.quiet_rounds >= kQuietRoundsForHang;
  if (progress.vain_rounds >= (is_endless ? kQuietRoundsForHang : kVainRoundsForHang))
    stop_if_phases_are_awaited();
  return is_endless && !only_mbarriers ? Round::endless : waiting ? Round::waiting : Round::moving;
}

void report_hang(bool blocks_left) {
  const Thread* spinner = nullptr;
  u64 spinning = 0;
  each_live_thread([&](Thread& t) {
    if (is_stuck(t) && !spinning++) spinner = &t;
  });
  bool reads = spinner->loop.flags & KB_READS_MEMORY;
  bool polls = reads && (spinner->loop.flags & KB_POLLS) && !settings().blocking_launches;
  bool host_is_waiting = settings().schedule == "deferred" && !patience::ran_out();
  bool waits_for_host = polls && (is_mapped(spinner->polled) || streams_can_overlap()) && !host_is_waiting;
  const char* rescuer = nullptr;
  if (polls && others_are_pending()) rescuer = "another stream, and the CPU device runs one kernel at a time";
  if (waits_for_host)
    rescuer = "the host or another stream, which stand still while it runs; try --schedule deferred";
  if (reads && blocks_left) rescuer = "more blocks than the CPU device can hold at once";
  if (rescuer) {
    emit(messages::Refusal{.what = std::string("the kernel may be waiting for ") + rescuer,
                           .access = checks::describe(*spinner, spinner->loop.site),
                           .stack = the_grid.work->stack,
                           .waits_for_host = waits_for_host});
    stop_for_good(125);
  }
  emit(messages::EndlessLoop{
      .kind = "endless-loop",
      .access = checks::describe(*spinner, spinner->loop.site, KB_READ),
      .earlier = the_grid.checking && reads ? races::rival_writer(*spinner, spinner->polled) : std::nullopt,
      .threads = spinning,
      .reads_memory = reads});
  stop_for_good(1);
}

}  // namespace kb

void kb_out_of_fuel(kb_thread* thread, u32 site, u64 state, u32 flags) {
  using namespace kb;
  Thread& t = thread_of(thread);
  LoopHistory& loop = t.loop;
  state = scramble(state) + site;
  if (loop.visits && (loop.flags & KB_READS_MEMORY) && loop.memory_version != progress.memory_version)
    loop.visits = 0;
  if (!loop.visits)
    loop.repeats = false;
  else if (state == loop.state)
    loop.repeats = true;
  // Brent's cycle search: compare with the state at the last power of two.
  if (!loop.repeats && !(loop.visits & (loop.visits - 1))) {
    loop.state = state;
    loop.site = site;
    loop.flags = flags;
    loop.memory_version = progress.memory_version;
  }
  loop.visits++;
  loop.ran = t.home().has_long_loops = true;
  t.fuel = KB_FULL_TANK;
  t.home().ready.remove(t.index);
  t.home().parked.add(t.index);
  switch_away(t);
}
