#include "core/streams.h"

#include <unistd.h>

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
  std::deque<Stream> all{Stream{0, false, 0, {}, 0, {}}};
  Clock host;
  u64 submitted = 0;
  int error = 0, callbacks_running = 0;
};

Streams& streams() { return immortal<Streams>(); }

void join(Clock& into, const Clock& other) {
  if (into.size() < other.size()) into.resize(other.size());
  for (size_t i = 0; i < other.size(); i++) into[i] = std::max(into[i], other[i]);
}

// The legacy stream and the streams that follow it wait for one another.
void catch_up(Stream& stream) {
  join(stream.clock, streams().host);
  if (stream.follows_legacy) join(stream.clock, legacy_stream().clock);
  if (stream.id == 0)
    for (Stream& other : streams().all)
      if (other.follows_legacy) join(stream.clock, other.clock);
}

bool can_start(const Work& work) {
  return std::all_of(streams().all.begin(), streams().all.end(), [&](const Stream& other) {
    return &other == work.stream ? !other.in_callback : other.finished >= ticks(work.clock, other.id);
  });
}

void host_learns(const Clock& clock) {
  join(streams().host, clock);
  checks::host_caught_up(streams().host);
}

// On a thread of its own, as in CUDA: the caller may hold a lock that the callback needs.
void call_back(Work work) {
  // The callback may tell the host, by means that cannot be seen, that its stream has come this far.
  host_learns(work.clock);
  Stream& stream = *work.stream;
  u64 before = stream.finished;
  stream.in_callback = true;
  streams().callbacks_running++;
  auto is_left_behind = std::make_shared<bool>();
  std::thread([work = std::move(work), &stream, is_left_behind] {
    work.run(work);
    std::lock_guard lock(device_lock());
    stream.in_callback = false;
    stream.finished++;
    streams().callbacks_running--;
    device_lock().wake_all();
    if (*is_left_behind && settings().schedule != "deferred") run_ready(all_work());
  }).detach();
  *is_left_behind = !device_lock().wait_for(kCallbackGrace, [&] { return stream.finished > before; });
}

void enqueue(Stream& stream, const char* kind, const std::string& name, std::function<void(const Work&)> run,
             std::optional<messages::Launch> launch, bool is_callback) {
  catch_up(stream);
  stream.clock.resize(std::max<size_t>(stream.clock.size(), stream.id + 1));
  stream.clock[stream.id]++;
  Work work{++streams().submitted, &stream, stream.clock, host_stack(), std::move(run), is_callback};
  emit(messages::Work{.id = work.id,
                      .kind = kind,
                      .name = name,
                      .stream = stream.id,
                      .stack = work.stack,
                      .thread = static_cast<u64>(gettid()),
                      .launch = launch});
  stream.pending.push_back(std::move(work));
  if (settings().schedule != "deferred") run_ready(Clock(stream.clock));
  if (stream.pending.size() > kMaxPending) run_ready(Clock(stream.pending.front().clock));
}

}  // namespace

// Only what `clock` needs, latest first: the order that a missing wait is least likely to survive.
void run_ready(const Clock& clock) {
  for (;;) {
    Stream* chosen = nullptr;
    for (Stream& stream : streams().all) {
      if (stream.pending.empty() || stream.finished >= ticks(clock, stream.id) ||
          !can_start(stream.pending.front()))
        continue;
      if (!chosen || stream.pending.front().id > chosen->pending.front().id) chosen = &stream;
    }
    if (!chosen) return;
    Work work = std::move(chosen->pending.front());
    chosen->pending.pop_front();
    checks::work_begins(work);
    if (work.is_callback) {
      call_back(std::move(work));
      continue;
    }
    if (!sticky_error()) work.run(work);
    checks::work_ends(work);
    chosen->finished++;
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
  return std::all_of(streams().all.begin(), streams().all.end(),
                     [&](const Stream& stream) { return stream.finished >= ticks(clock, stream.id); });
}

int& sticky_error() { return streams().error; }
u64 latest_work() { return streams().submitted; }
bool work_may_be_late() { return settings().schedule == "deferred" || streams().callbacks_running; }
const Clock& host_clock() { return streams().host; }
Stream& legacy_stream() { return streams().all.front(); }
const std::deque<Stream>& all_streams() { return streams().all; }

Stream& create_stream(bool follows_legacy) {
  auto& all = streams().all;
  return all.emplace_back(Stream{static_cast<u32>(all.size()), follows_legacy, 0, {}, 0, {}});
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

void wait_for(Stream& stream, const Event& event) { join(stream.clock, event.clock); }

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

Clock all_work() {
  Clock everything;
  for (Stream& stream : streams().all) join(everything, stream.clock);
  return everything;
}

void synchronize_device() { synchronize(all_work()); }

}  // namespace kb
