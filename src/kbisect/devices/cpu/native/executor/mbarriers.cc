// An mbarrier's phase ends when all its arrivals and all its bytes have come. Whoever sees that learns what
// those arrivals knew, and nothing of the next phase.
#include <cstring>

#include "checks/checks.h"
#include "executor/async.h"

namespace kb {
namespace {

// The layout is opaque to programs.
struct State {
  s64 pending : 21, expected : 21, bytes : 21;
  u64 parity : 1;
};

struct Mbarrier {
  State& state;
  Phases& phases;

  Mbarrier(const Thread& t, u64 address)
      : state(*reinterpret_cast<State*>(storage(address))),
        phases(made_on_demand((peer_holding(t, address) ?: &t.home())->machinery).mbarriers[address]) {}

  void count(s32 arrivals, s32 bytes, Knowledge known) {
    state.pending -= arrivals, state.bytes -= bytes;
    phases.gathering = knowledge::join(phases.gathering, known);
    if (state.pending || state.bytes) return;
    state.pending = state.expected, state.parity ^= 1;
    phases.completed = phases.gathering;
    for (Thread* sleeper : std::exchange(phases.sleepers, {})) {
      Block& block = sleeper->home();
      if (!block.parked.has(sleeper->index)) continue;
      block.parked.remove(sleeper->index), block.ready.add(sleeper->index);
    }
  }

  void land_until_phase_ends() {
    for (u64 parity = state.parity; state.parity == parity && !phases.due.empty();) {
      auto next = std::move(phases.due.front());
      phases.due.pop_front();
      next();
    }
  }
};

constexpr u32 kUpdate = KB_ATOMIC_WRITE | KB_IS_NO_FLAG, kLook = KB_ATOMIC_READ | KB_IS_NO_FLAG;

Mbarrier touch(Thread& t, u32 site, u64 address, u32 kind) {
  (kind == kLook ? kb_read : kb_update)(&t, address, KB_ACCESS(site, 8, kind));
  if (kb_has_junk) kb_use(&t, site, KB_GIVEN(8, 0));
  t.changed |= kind == kUpdate;
  return {t, address};
}

}  // namespace

void expect_arrival(Thread& t, u32 site, u64 address) { touch(t, site, address, kUpdate).state.pending++; }

void complete_later(Thread& t, u32 site, u64 address, u64 queue, Landing landing, u32 bytes, u32 arrivals) {
  Access access{KB_ACCESS(site, 8, kUpdate)};
  checked_address(t, address, access);
  if (the_grid.checking) checks::async_access(t, landing.operation, false, address, access, nullptr);
  if (kb_has_junk) kb_use(&t, site, KB_GIVEN(8, 0));
  Mbarrier mbarrier(t, address);
  Knowledge done = order::end_of(queue, landing.operation);
  mbarrier.phases.due.push_back([=, land = std::move(landing.land)]() mutable {
    land();
    mbarrier.count(arrivals, bytes, done);
  });
  if (lands_at_once() || !mbarrier.phases.sleepers.empty()) mbarrier.land_until_phase_ends();
}

void report_unfinished_phase(const Thread& t) {
  State state = Mbarrier(t, t.awaited).state;
  emit(
      messages::UnfinishedPhase{.kind = "unfinished-phase",
                                .access = checks::describe(t, t.wait_site),
                                .place = checks::describe_address(t.awaited),
                                .arrived = static_cast<u64>(std::max<s64>(state.expected - state.pending, 0)),
                                .expected = static_cast<u64>(std::max<s64>(state.expected, 0)),
                                .bytes_due = static_cast<u64>(std::max<s64>(state.bytes, 0)),
                                .bytes_over = static_cast<u64>(std::max<s64>(-state.bytes, 0))});
}

}  // namespace kb

void kb_mbarrier_init(kb_thread* thread, u32 site, u64 address, u32 count) {
  using namespace kb;
  State fresh{count, count, 0, 0};
  memcpy(kb_write(thread, address, KB_ACCESS(site, 8, KB_WRITE), &fresh), &fresh, 8);
  Phases& phases = Mbarrier(thread_of(thread), address).phases;
  phases.gathering = phases.completed = nullptr;
  thread->changed = 1;
}

u64 kb_mbarrier_arrive(kb_thread* thread, u32 site, u64 address, u32 count, u32 bytes, u32 flags) {
  using namespace kb;
  Thread& t = thread_of(thread);
  Mbarrier mbarrier = touch(t, site, address, kUpdate);
  State& state = mbarrier.state;
  // This one can only be for the next phase, though nobody has looked whether the last has ended.
  if (!state.pending) mbarrier.land_until_phase_ends();
  u64 token = static_cast<u64>(state.parity) << 63 | static_cast<u32>(state.pending);
  if (flags & KB_DROPS) state.expected -= count;
  mbarrier.count(count, -bytes, order::release(t, flags & KB_RELAXED));
  return token;
}

void kb_mbarrier_expect(kb_thread* thread, u32 site, u64 address, s32 bytes) {
  kb::touch(kb::thread_of(thread), site, address, kb::kUpdate).count(0, -bytes, nullptr);
}

// A thread that has looked in vain twice sleeps until the phase ends, or until nothing else can run.
u32 kb_mbarrier_test(kb_thread* thread, u32 site, u64 address, u32 parity) {
  using namespace kb;
  Thread& t = thread_of(thread);
  Mbarrier mbarrier = touch(t, site, address, kLook);
  auto& sleepers = mbarrier.phases.sleepers;
  t.wait_site = site;
  if (mbarrier.state.parity == parity && std::exchange(t.awaited, address) == address) {
    mbarrier.land_until_phase_ends();
    if (mbarrier.state.parity == parity) {
      if (std::find(sleepers.begin(), sleepers.end(), &t) == sleepers.end()) sleepers.push_back(&t);
      t.home().ready.remove(t.index), t.home().parked.add(t.index);
      t.is_asleep = true;
      switch_away(t);
      t.is_asleep = false;
    }
    // The wait has been no long loop.
    if (mbarrier.state.parity != parity) t.fuel = KB_FULL_TANK;
  }
  if (mbarrier.state.parity == parity) return t.loop.missed_a_phase = true, false;
  t.awaited = 0;
  order::learn(t, mbarrier.phases.completed);
  return true;
}
