// Streams, events and the work in them. Vector clocks say which work is ordered before which.
#pragma once
#include <any>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "core/clock.h"
#include "core/lock.h"
#include "core/memory.h"

namespace kb {

// Rows of bytes that a copy or a library call reads or writes.
struct Span {
  u64 address, width, rows, pitch;
  bool writes;
  u64 extent() const { return rows && width ? (rows - 1) * pitch + width : 0; }
};

struct Stream;

struct Work;

// What a call asks of a stream. A graph keeps it, and gives it again and again.
struct Task {
  const char* kind;
  std::string name;
  std::function<void(const Work&)> run;
  u32 stack;
  int device;
  std::optional<messages::Launch> launch = {};
  bool is_callback = false;
  std::function<void(const Stream&)> when_given = {};
  std::any parameters = {};  // For a program that asks a graph about it.
};

struct Work {
  u64 id;
  Stream* stream;
  Clock clock;
  Clock after;  // The same without its own tick.
  u32 stack;
  int device;
  std::function<void(const Work&)> run;
  bool is_callback;
};

// The first query of unfinished work is answered "not ready", so that one is no substitute for a wait.
struct Queries {
  std::optional<Clock> declined;
};

struct Stream {
  u32 id;
  bool follows_legacy;
  int device = 0, priority = 0;
  Clock clock = {};
  u64 finished = 0;
  std::list<Work> pending = {};
  bool is_running = false;
  std::multimap<u64, Stream*> held_up = {};  // Other streams, by how much of this one's work they wait for.
  Queries queries = {};
  std::function<void(Task)> capture = {};  // While it is set, it gets all that the stream is given.
};

struct Event {
  Clock clock;
  int device;
  bool timed, recorded = false;
  std::shared_ptr<double> seconds = std::make_shared<double>();
  Clock before = {};  // The same without the event itself.
  Queries queries = {};
};

Stream& legacy_stream(int device = current_device());
Stream& this_thread_stream();
Stream& create_stream(bool follows_legacy, int device = current_device());
const std::deque<Stream>& all_streams();
bool streams_can_overlap();
bool work_may_be_late();  // Or does it run within the call that submits it?
u64 latest_work();
const Clock& host_clock();
const Clock& finished_work();

// `graph` numbers the launch of the graph that it is a part of.
void submit(Stream& stream, Task task, u64 graph = 0);
void submit(Stream& stream, const char* kind, const std::string& name, std::function<void(const Work&)> run);
void run_as_part_of(const Work& parent, const Task& task);
void submit_transfer(Stream& stream, const char* kind, const std::string& name, std::vector<Span> spans,
                     std::function<void(const Work&)> run);
void submit_callback(Stream& stream, const std::string& name, std::function<void(int error)> callback);
void record(Event& event, Stream& stream);
void wait_for(Stream& stream, const Clock& clock);
const Clock& position_of(Stream& stream);  // What its next work comes after.

// These order nothing. Only a callback that has not returned keeps work from being ready.
void run_ready(const Clock& clock);
void run_all(Clock clock);
void run_all(Stream& stream);
bool has_run(const Clock& clock);

// After these the host knows the work to be done. A query does not wait, and so may fail.
bool query(Clock clock);
bool query(Stream& stream);
bool declines(Queries& queries, const Clock& clock);
void synchronize(Clock clock);
void synchronize(Stream& stream);
void synchronize_device(int device = current_device());
Clock work_on(int device);
Clock all_work();

// The error that a fault in a kernel leaves behind: every later call returns it.
int& sticky_error();

}  // namespace kb
