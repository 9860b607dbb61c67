#include "core/streams.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "checks/checks.h"

namespace kb {
namespace {

// A GPU's queue is bounded too: the host waits when it is full.
constexpr size_t kMaxPending = 4096;

struct Streams {
  std::deque<Stream> all{Stream{0, false, 0, {}, 0, {}}};
  Clock host;
  u64 submitted = 0;
  int error = 0;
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
    return &other == work.stream || other.finished >= ticks(work.clock, other.id);
  });
}

// Runs only what `clock` needs, latest first: the order that a missing wait is least likely to survive.
void run_up_to(const Clock& clock) {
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
    if (!sticky_error()) work.run(work);
    checks::work_ends(work);
    chosen->finished++;
  }
}

}  // namespace

int& sticky_error() { return streams().error; }
u64 latest_work() { return streams().submitted; }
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
  catch_up(stream);
  stream.clock.resize(std::max<size_t>(stream.clock.size(), stream.id + 1));
  stream.clock[stream.id]++;
  Work work{++streams().submitted, &stream, stream.clock, host_stack(), std::move(run)};
  emit(messages::Work{.id = work.id,
                      .kind = kind,
                      .name = name,
                      .stream = stream.id,
                      .stack = work.stack,
                      .thread = static_cast<u64>(gettid()),
                      .launch = launch});
  stream.pending.push_back(std::move(work));
  if (settings().schedule != "deferred") run_queued(stream);
  if (stream.pending.size() > kMaxPending) run_up_to(Clock(stream.pending.front().clock));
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

void synchronize(const Clock& clock) {
  run_up_to(clock);
  join(streams().host, clock);
  checks::host_caught_up(streams().host);
}

void synchronize(Stream& stream) {
  catch_up(stream);
  synchronize(Clock(stream.clock));
}

// The callback may touch whatever its stream has finished with.
void as_part_of(const Work& work, const std::function<void()>& callback) {
  checks::host_caught_up(work.clock);
  callback();
}

void run_queued(Stream& stream) { run_up_to(Clock(stream.clock)); }

void synchronize_device() {
  Clock everything;
  for (Stream& stream : streams().all) join(everything, stream.clock);
  synchronize(everything);
}

}  // namespace kb
