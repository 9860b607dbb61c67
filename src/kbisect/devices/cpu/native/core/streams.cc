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
  Clock host, finished;
  struct Device {
    Stream* legacy;
    Clock given = {};
    Clock followers = {};  // Of all the streams that follow the legacy one.
  } devices[kMaxDevices] = {{&all.front()}, {nullptr}};
  u64 submitted = 0;
  int error = 0, callbacks_running = 0;
};

Streams& streams() { return immortal<Streams>(); }

// The legacy stream and the streams that follow it wait for one another.
void catch_up(Stream& stream) {
  stream.clock.join(streams().host);
  if (stream.follows_legacy) stream.clock.join(legacy_stream(stream.device).clock);
  if (auto& device = streams().devices[stream.device]; &stream == device.legacy)
    stream.clock.join(device.followers);
}

void tell_legacy(const Stream& stream) {
  if (stream.follows_legacy) streams().devices[stream.device].followers.join(stream.clock);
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

u64 announce(const Task& task, const Stream& stream, u64 graph) {
  emit(messages::Work{.id = ++streams().submitted,
                      .kind = task.kind,
                      .name = task.name,
                      .stream = stream.id,
                      .stack = task.stack,
                      .thread = host_thread(),
                      .launch = task.launch,
                      .graph = graph});
  return streams().submitted;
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

const Clock& position_of(Stream& stream) {
  if (stream.capture) refuse("a call that must wait for its stream cannot be captured into a graph");
  catch_up(stream);
  return stream.clock;
}

void run_all(Stream& stream) { run_all(position_of(stream)); }

bool has_run(const Clock& clock) {
  return clock.each_ahead_of(streams().finished, [](u32) { return false; });
}

int& sticky_error() { return streams().error; }
u64 latest_work() { return streams().submitted; }
bool work_may_be_late() { return settings().schedule == "deferred" || streams().callbacks_running; }
const Clock& host_clock() { return streams().host; }
const Clock& finished_work() { return streams().finished; }
const std::deque<Stream>& all_streams() { return streams().all; }

Stream& legacy_stream(int device) {
  Stream*& legacy = streams().devices[device].legacy;
  return *(legacy ?: legacy = &create_stream(false, device));
}

Stream& create_stream(bool follows_legacy, int device) {
  auto& all = streams().all;
  return all.emplace_back(Stream{static_cast<u32>(all.size()), follows_legacy, device});
}

Stream& this_thread_stream() {
  static thread_local Stream* own[kMaxDevices];
  Stream*& stream = own[current_device()];
  return *(stream ?: stream = &create_stream(true));
}

bool streams_can_overlap() {
  auto& all = streams().all;
  return all.size() > 2 || (all.size() == 2 && !all.back().follows_legacy);
}

void submit(Stream& stream, Task task, u64 graph) {
  if (stream.capture) return stream.capture(std::move(task));
  Clock after = position_of(stream);
  stream.clock.tick(stream.id);
  streams().devices[stream.device].given.join(stream.clock);
  tell_legacy(stream);
  stream.pending.push_back({announce(task, stream, graph), &stream, stream.clock, after, task.stack,
                            task.device, std::move(task.run), task.is_callback});
  if (task.when_given) task.when_given(stream);
  if (stream.pending.size() == 1 && !stream.is_running) line_up(stream);
  if (settings().schedule != "deferred" || latest_work() == settings().overtaker)
    run_ready(Clock(stream.clock));
  if (stream.pending.size() > kMaxPending) run_ready(Clock(stream.pending.front().clock));
}

void submit(Stream& stream, const char* kind, const std::string& name, std::function<void(const Work&)> run) {
  submit(stream, {kind, name, std::move(run), host_stack(), stream.device});
}

void run_as_part_of(const Work& parent, const Task& task) {
  checks::work_ends(parent);
  Work work = parent;
  work.id = announce(task, *parent.stream, 0);
  checks::work_begins(work);
  task.run(work);
  checks::work_ends(work);
}

void submit_callback(Stream& stream, const std::string& name, std::function<void(int error)> callback) {
  submit(stream, {"callback",
                  name,
                  [callback](const Work&) { callback(sticky_error()); },
                  host_stack(),
                  stream.device,
                  {},
                  true,
                  [](const Stream& own) { patience::host_may_await(own.clock); }});
}

void submit_transfer(Stream& stream, const char* kind, const std::string& name, std::vector<Span> spans,
                     std::function<void(const Work&)> run) {
  submit(stream, kind, name, [spans = std::move(spans), run = std::move(run)](const Work& work) {
    for (const Span& span : spans) checks::transfer(work, span);
    run(work);
  });
}

void record(Event& event, Stream& stream) {
  event.before = position_of(stream);
  event.queries = {};
  submit(stream, "event", "event", [seconds = event.seconds](const Work&) {
    *seconds = std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  });
  event.clock = stream.clock;
  event.recorded = true;
}

void wait_for(Stream& stream, const Clock& clock) {
  stream.clock.join(clock);
  tell_legacy(stream);
}

bool query(Clock clock) {
  run_ready(clock);
  if (!has_run(clock)) return false;
  host_learns(clock);
  return true;
}

bool query(Stream& stream) { return query(position_of(stream)); }

bool declines(Queries& queries, const Clock& clock) {
  auto is_known = [](const Clock& each) {
    return each.each_ahead_of(host_clock(), [](u32) { return false; });
  };
  if (is_known(clock) || (queries.declined && !is_known(*queries.declined))) return false;
  queries.declined = clock;
  return true;
}

void synchronize(Clock clock) {
  run_all(clock);
  host_learns(clock);
}

void synchronize(Stream& stream) { synchronize(position_of(stream)); }

Clock work_on(int device) { return streams().devices[device].given; }

Clock all_work() {
  Clock all;
  for (const auto& device : streams().devices) all.join(device.given);
  return all;
}

void synchronize_device(int device) { synchronize(work_on(device)); }

}  // namespace kb
