#include "core/patience.h"

#include <algorithm>
#include <thread>

namespace kb::patience {
namespace {

// Ticks are counted, so that a stop in the debugger costs only one.
constexpr std::chrono::milliseconds kTick{10};
constexpr u32 kFirstPatience = 50, kLeastPatience = 2;

thread_local bool is_watcher;

std::deque<Clock>& awaited() { return immortal<std::deque<Clock>>(); }

void watch() {
  static u32 patience = kFirstPatience;
  is_watcher = true;
  std::lock_guard lock(device_lock());
  for (u32 idle = 0; !awaited().empty();) {
    u64 submitted = latest_work();
    if (device_lock().wait_for(kTick, [] { return has_run(awaited().front()); })) {
      awaited().pop_front();
    } else if (submitted != latest_work()) {
      idle = 0;
    } else if (++idle >= patience) {
      // A program that waits like this once will do so again.
      patience = std::max(patience / 2, kLeastPatience);
      idle = 0;
      run_ready(Clock(awaited().front()));
    }
  }
}

}  // namespace

void host_may_await(const Clock& clock) {
  if (settings().schedule != "deferred") return;
  awaited().push_back(clock);
  if (awaited().size() == 1) std::thread(watch).detach();
}

bool ran_out() { return is_watcher; }

}  // namespace kb::patience
