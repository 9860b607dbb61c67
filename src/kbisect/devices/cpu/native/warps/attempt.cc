#include "warps/attempt.h"

#include <setjmp.h>

#include <chrono>
#include <cstdio>

#include "warps/crew.h"
#include "warps/worker.h"

namespace kb::warps {
namespace {

using std::chrono::steady_clock;

constexpr u64 kNanosecondsACore = 8'000;  // Less work is not worth handing over.
constexpr u64 kThreadsABatch = 8192;      // With atomics, which stay in the cache until they land.
constexpr u32 kAttempts = 3, kAttemptsBetweenTrims = 256;

// Not an exception, at which the debugger would stop.
thread_local jmp_buf* way_out;
std::atomic<const char*> reason_to_give_up;

template <class Action>
void unless_given_up(Action action) {
  u32 host_control = _mm_getcsr();
  _mm_setcsr(0x1f80 | the_grid.kernel->float_control);
  jmp_buf here;
  way_out = &here;
  if (!reason_to_give_up && !_setjmp(here)) action();
  _mm_setcsr(host_control);
}

class Attempt {
 public:
  explicit Attempt(Form& form) : form_(form) { enlist(1); }

  // False if it was given up, or must be made again with more stamps.
  bool stands() {
    u64 blocks = the_grid.block_count;
    if (!form_.nanoseconds_a_thread && blocks > 1) {
      // The first block mostly shows what the launch is like.
      time([&] { unless_given_up([&] { run_blocks(*team_[0], 0, next_block_ = 1); }); });
      if (!passes_review()) return false;
    }
    u64 left = blocks - next_block_;
    double work = form_.nanoseconds_a_thread / 1024. * the_grid.block_size * left;
    enlist(std::clamp<double>(work / kNanosecondsACore, 1, std::min<u64>(crew::cores(), left)));
    time([&] { each_worker([&](Worker& worker) { take_blocks(worker); }); });
    return passes_review();
  }

  const Team& team() const { return team_; }

 private:
  void enlist(u32 count) {
    static u32 attempts;
    auto& all = immortal<std::deque<Worker>>();
    if (team_.empty() && ++attempts % kAttemptsBetweenTrims == 0)
      for (Worker& worker : all)
        worker.tiles.clear(), worker.tiles.trim(), worker.scratch.clear(), worker.scratch.trim();
    while (team_.size() < count) {
      Worker& worker = team_.size() < all.size() ? all[team_.size()] : all.emplace_back();
      worker.form = &form_;
      worker.is_ready = false;
      team_.push_back(&worker);
    }
  }

  // Each tidies up after its last launch itself, since it has that in its cache.
  void get_ready(Worker& worker) {
    if (std::exchange(worker.is_ready, true)) return;
    worker.tiles.clear();
    worker.scratch.clear();
    worker.shared_updates.clear(), worker.global_updates.clear(), worker.hulls.clear();
    worker.warps = nullptr;
  }

  template <class Task>
  void each_worker(Task task) {
    crew::share(team_.size(), [&](u32 number) {
      get_ready(*team_[number]);
      unless_given_up([&] { task(*team_[number]); });
    });
  }

  template <class Action>
  void time(Action action) {
    u64 first = next_block_;
    auto start = steady_clock::now();
    action();
    u64 threads = (std::min<u64>(next_block_, the_grid.block_count) - first) * the_grid.block_size;
    u64 spent = std::chrono::nanoseconds(steady_clock::now() - start).count() * team_.size();
    if (threads && !reason_to_give_up) form_.nanoseconds_a_thread = spent * 1024 / threads + 1;
  }

  void take_blocks(Worker& worker) {
    for (u64 first = next_block_, all = the_grid.block_count; first < all && !reason_to_give_up;) {
      u64 count = team_.size() == 1 ? all - first : (all - first - 1) / (2 * team_.size()) + 1;
      if (form_.has_updates) count = std::min<u64>(count, kThreadsABatch / the_grid.block_size);
      if (next_block_.compare_exchange_weak(first, first + count)) run_blocks(worker, first, count);
    }
  }

  void run_blocks(Worker& worker, u64 first, u64 count) {
    get_ready(worker);
    if (!worker.warps) prepare(worker);
    for (u64 id = first; id < first + count && !reason_to_give_up; id++) run_block(worker, id);
    if (form_.has_updates && !landing_.hand_in(form_, first, first + count, worker.global_updates) &&
        worker.checking)
      give_up("it makes a NaN or an infinity");
  }

  bool passes_review() {
    std::atomic<bool> lacks = false;
    each_worker([&](Worker& worker) {
      if (lacks_stamps(worker, team_, form_)) lacks = true;
    });
    return !lacks && !reason_to_give_up;
  }

  Form& form_;
  Team team_;
  Landing landing_;
  alignas(64) std::atomic<u64> next_block_ = 0;
};

// Null if it ran.
const char* why_not(std::string_view wanted) {
  const Grid& grid = the_grid;
  const Kernel& kernel = *grid.kernel;
  if (wanted == "scalar" || !kernel.warp_form) return "it is asked for";
  if (kernel.is_watched || grid.order == Order::swap) return "its accesses are followed one by one";
  if (kernel.host_reach) return "the host may be watching its stores";
  if (kernel.warp_form->depends_on_order && grid.order != Order::ascending)
    return "its result depends on the schedule";
  Form& form = immortal<std::map<const Kernel*, Form>>().try_emplace(&kernel, kernel).first->second;
  make_junk(KB_SHARED_WINDOW);
  reason_to_give_up = nullptr;
  for (u32 count = 1; !reason_to_give_up; count++) {
    if (count == kAttempts) std::fill(form.needs_stamps.begin(), form.needs_stamps.end(), 1);
    Attempt attempt(form);
    if (attempt.stands()) return commit(attempt.team()), nullptr;
    roll_back(attempt.team());
  }
  return reason_to_give_up;
}

}  // namespace

void give_up(const char* reason) {
  const char* none = nullptr;
  reason_to_give_up.compare_exchange_strong(none, reason);
  _longjmp(*way_out, 1);
}

bool attempt() {
  static const std::string_view wanted = getenv("KBISECT_EXECUTOR") ?: "";
  const char* reason = why_not(wanted);
  if (wanted == "tell")
    fprintf(stderr, "kbisect: %s ran as %s%s\n", the_grid.kernel->name.c_str(),
            reason ? "threads: " : "warps", reason ?: "");
  return !reason;
}

}  // namespace kb::warps
