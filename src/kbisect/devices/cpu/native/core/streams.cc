#include "core/streams.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "checks/checks.h"
#include "core/patience.h"

namespace kb {
namespace {

// A GPU's queue is bounded too: the host waits when it is full.
constexpr size_t kMaxPending = 4096;
// Runs repeat themselves if callbacks return within this. One that does not may be waiting for its caller.
constexpr std::chrono::milliseconds kCallbackGrace{50};

struct Streams {
  std::deque<Stream> all{Stream{0, false}};
  std::map<u64, Stream*, std::greater<>> ready;  // Those whose next work can start, by its number.
  Clock host, given, finished;
  Clock followers;  // Of all the streams that follow the legacy one.
  u64 submitted = 0;
  int error = 0, callbacks_running = 0;
};

Streams& streams() { return immortal<Streams>(); }

// The legacy stream and the streams that follow it wait for one another.
void catch_up(Stream& stream) {
  stream.clock.join(streams().host);
  if (stream.follows_legacy) stream.clock.join(legacy_stream().clock);
  if (stream.id == 0) stream.clock.join(streams().followers);
}

void tell_legacy(const Stream& stream) {
  if (stream.follows_legacy) streams().followers.join(stream.clock);
}

// A stream with work to start is either ready, or held up by one other, which looks at it again in time.
void line_up(Stream& stream) {
  if (stream.pending.empty()) return;
  const Work& next = stream.pending.front();
  bool can_start = next.after.each_ahead_of(streams().finished, [&](u32 other) {
    streams().all[other].held_up.emplace(next.after[other], &stream);
    return false;
  });
  if (can_start) streams().ready.emplace(next.id, &stream);
}

void finish(const Work& work) {
  Stream& stream = *work.stream;
  stream.is_running = false;
  stream.finished++;
  streams().finished.join(work.clock);
  line_up(stream);
  for (auto& others = stream.held_up; !others.empty() && others.begin()->first <= stream.finished;)
    line_up(*others.extract(others.begin()).mapped());
}

void host_learns(const Clock& clock) {
  checks::host_catches_up(clock);
  streams().host.join(clock);
}

// On a thread of its own, as in CUDA: the caller may hold a lock that the callback needs.
void call_back(Work work) {
  // The callback may tell the host, by means that cannot be seen, that its stream has come this far.
  host_learns(work.clock);
  Stream& stream = *work.stream;
  u64 before = stream.finished;
  streams().callbacks_running++;
  auto is_left_behind = std::make_shared<bool>();
  std::thread([work = std::move(work), is_left_behind] {
    work.run(work);
    std::lock_guard lock(device_lock());
    finish(work);
    streams().callbacks_running--;
    device_lock().wake_all();
    if (*is_left_behind && settings().schedule != "deferred") run_ready(all_work());
  }).detach();
  *is_left_behind = !device_lock().wait_for(kCallbackGrace, [&] { return stream.finished > before; });
}

void enqueue(Stream& stream, const char* kind, const std::string& name, std::function<void(const Work&)> run,
             std::optional<messages::Launch> launch, bool is_callback) {
  catch_up(stream);
  Clock after = stream.clock;
  stream.clock.tick(stream.id);
  streams().given.join(stream.clock);
  tell_legacy(stream);
  Work work{++streams().submitted, &stream, stream.clock, after, host_stack(), std::move(run), is_callback};
  emit(messages::Work{.id = work.id,
                      .kind = kind,
                      .name = name,
                      .stream = stream.id,
                      .stack = work.stack,
                      .thread = host_thread(),
                      .launch = launch});
  stream.pending.push_back(std::move(work));
  if (stream.pending.size() == 1 && !stream.is_running) line_up(stream);
  if (settings().schedule != "deferred") run_ready(Clock(stream.clock));
  if (stream.pending.size() > kMaxPending) run_ready(Clock(stream.pending.front().clock));
}

}  // namespace

// Only what `clock` needs, latest first: the order that a missing wait is least likely to survive.
void run_ready(const Clock& clock) {
  for (;;) {
    auto& ready = streams().ready;
    auto chosen = std::find_if(ready.begin(), ready.end(), [&](const auto& each) {
      return each.second->finished < clock[each.second->id];
    });
    if (chosen == ready.end()) return;
    Stream& stream = *ready.extract(chosen).mapped();
    Work work = std::move(stream.pending.front());
    stream.pending.pop_front();
    stream.is_running = true;
    checks::work_begins(work);
    if (work.is_callback) {
      call_back(std::move(work));
      continue;
    }
    if (!sticky_error()) work.run(work);
    checks::work_ends(work);
    finish(work);
  }
}

void run_all(Clock clock) {
  for (run_ready(clock); !has_run(clock); run_ready(clock)) device_lock().wait();
}

void run_all(Stream& stream) {
  catch_up(stream);
  run_all(stream.clock);
}

bool has_run(const Clock& clock) {
  return clock.each_ahead_of(streams().finished, [](u32) { return false; });
}

int& sticky_error() { return streams().error; }
u64 latest_work() { return streams().submitted; }
bool work_may_be_late() { return settings().schedule == "deferred" || streams().callbacks_running; }
const Clock& host_clock() { return streams().host; }
const Clock& finished_work() { return streams().finished; }
Stream& legacy_stream() { return streams().all.front(); }
const std::deque<Stream>& all_streams() { return streams().all; }

Stream& create_stream(bool follows_legacy) {
  auto& all = streams().all;
  return all.emplace_back(Stream{static_cast<u32>(all.size()), follows_legacy});
}

Stream& this_thread_stream() {
  static thread_local Stream& stream = create_stream(true);
  return stream;
}

bool streams_can_overlap() {
  auto& all = streams().all;
  return all.size() > 2 || (all.size() == 2 && !all.back().follows_legacy);
}

void submit(Stream& stream, const char* kind, const std::string& name, std::function<void(const Work&)> run,
            std::optional<messages::Launch> launch) {
  enqueue(stream, kind, name, std::move(run), launch, false);
}

void submit_callback(Stream& stream, const std::string& name, std::function<void(int error)> callback) {
  enqueue(
      stream, "callback", name, [callback](const Work&) { callback(sticky_error()); }, {}, true);
  patience::host_may_await(stream.clock);
}

void submit_transfer(Stream& stream, const char* kind, const std::string& name, std::vector<Span> spans,
                     std::function<void(const Work&)> run) {
  submit(stream, kind, name, [spans = std::move(spans), run = std::move(run)](const Work& work) {
    for (const Span& span : spans) checks::transfer(work, span);
    run(work);
  });
}

void record(Event& event, Stream& stream) {
  submit(stream, "event", "event", [seconds = event.seconds](const Work&) {
    *seconds = std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  });
  event.clock = stream.clock;
  event.recorded = true;
}

void wait_for(Stream& stream, const Event& event) {
  stream.clock.join(event.clock);
  tell_legacy(stream);
}

bool query(Clock clock) {
  run_ready(clock);
  if (!has_run(clock)) return false;
  host_learns(clock);
  return true;
}

bool query(Stream& stream) {
  catch_up(stream);
  return query(stream.clock);
}

void synchronize(Clock clock) {
  run_all(clock);
  host_learns(clock);
}

void synchronize(Stream& stream) {
  catch_up(stream);
  synchronize(stream.clock);
}

Clock all_work() { return streams().given; }

void synchronize_device() { synchronize(all_work()); }

}  // namespace kb
