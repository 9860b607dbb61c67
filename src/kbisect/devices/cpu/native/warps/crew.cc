#include "warps/crew.h"

#include <immintrin.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>

namespace kb::crew {
namespace {

// Waking a thread takes about this long, and in a loop of launches the next comes sooner.
constexpr std::chrono::microseconds kSpin{60};
constexpr u32 kMostCores = 64;

// A number that threads can wait on.
struct alignas(64) Counter {
  std::atomic<u32> value{0}, sleepers{0};

  template <class Condition>
  u32 await(Condition is_met) {
    auto end = std::chrono::steady_clock::now() + kSpin;
    for (u32 seen;; _mm_pause()) {
      if (is_met(seen = value)) return seen;
      if (std::chrono::steady_clock::now() < end) continue;
      sleepers++;
      syscall(SYS_futex, &value, FUTEX_WAIT_PRIVATE, seen, nullptr);
      sleepers--;
    }
  }
  void wake(u32 count) {
    if (sleepers) syscall(SYS_futex, &value, FUTEX_WAKE_PRIVATE, count);
  }
};

Counter untaken, unfinished;
const std::function<void(u32)>* current;
u32 helpers;

void help() {
  for (u32 task = untaken.value; task;)
    if (untaken.value.compare_exchange_weak(task, task - 1)) {
      (*current)(task--);
      if (!--unfinished.value) unfinished.wake(1);
    }
}

void* serve(void*) {
  pthread_setname_np(pthread_self(), "kbisect-warps");
  for (;;) untaken.await([](u32 count) { return count; }), help();
}

// The program's signals are not for them, and a fork has none of them.
void hire(u32 wanted) {
  static int is_registered [[maybe_unused]] = pthread_atfork(nullptr, nullptr, [] { helpers = 0; });
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pthread_t thread; helpers < wanted; helpers++)
    if (!pthread_create(&thread, nullptr, serve, nullptr)) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

u32 cores() {
  static u32 count = [] {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) ? kMostCores : CPU_COUNT(&allowed);
  }();
  return std::min(count, kMostCores);
}

void share(u32 count, const std::function<void(u32)>& task) {
  if (count == 1) return task(0);
  if (helpers < count - 1) hire(count - 1);
  current = &task;
  unfinished.value = count - 1;
  untaken.value = count - 1;
  untaken.wake(count - 1);
  task(0);
  help();
  unfinished.await([](u32 left) { return !left; });
}

}  // namespace kb::crew
