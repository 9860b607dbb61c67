// The two lines to kbisect: requests over a socket, and events appended to a file.
#pragma once
#include <ctime>
#include <string>
#include <string_view>

#include "kernel/abi.h"
#include "messages.h"  // Made from devices/messages.py.

#define KB_EXPORT extern "C" __attribute__((visibility("default")))

namespace kb {

// Programs call CUDA from constructors that run before ours and destructors that run after.
template <class T>
T& immortal() {
  static T* instance = new T;
  return *instance;
}

void append_event(const std::string& line);

template <class Event>
void emit(const Event& event) {
  append_event(encode(event));
}

// Has kbisect empty the file. Call it under the device's lock.
void drain_events_if_many();

// Lets kbisect tell a test that skipped its GPU half from one that has none.
void note_that_kernels_exist();

// Ends the run, which can then be neither a pass nor a failure.
[[noreturn]] void refuse(const std::string& what);
[[noreturn]] void end_run(int status);

std::string reply_to(const std::string& line, std::string_view payload);

template <class Request>
typename Request::Reply ask(Request request, std::string_view payload = {}) {
  request.payload = payload.size();
  std::string line = reply_to(encode(request), payload);
  if (typename Request::Reply reply; decode(line, reply)) return reply;
  messages::Problem problem;
  refuse(decode(line, problem) ? problem.reason : "the CPU device got the wrong reply from kbisect");
}

// The number of the caller's call chain, which is emitted the first time it is seen. Never zero.
u32 host_stack();
u64 host_thread();

// Notes the Python frames for host_stack(), in a call that gives the device work. Make it before any lock.
class PythonCaller {
 public:
  explicit PythonCaller(const char* call);
  ~PythonCaller();
};

constexpr u64 kZeroFill = -1, kFirstLaunch = -1;

struct Settings {
  Settings();
  bool checking, blocking_launches;
  std::string schedule;
  u64 overtaker = 0;  // The one piece of work that the deferred schedule starts at once.
  u64 seed, fill_seed, disturbed_copy, snapshot;
  u32 architecture;  // Zero for the program's own.
};
inline const Settings& settings() { return immortal<Settings>(); }

// Tests that seed from the clock must see the same data in every experiment.
time_t pinned_time();

inline u64 scramble(u64 x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

}  // namespace kb
