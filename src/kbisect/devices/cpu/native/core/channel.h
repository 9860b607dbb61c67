// The two lines to kbisect: requests over a socket, and events appended to a file.
#pragma once
#include <string>
#include <string_view>
#include <type_traits>

#include "kernel/abi.h"

#define KB_EXPORT extern "C" __attribute__((visibility("default")))

namespace kb {

// Programs call CUDA from constructors that run before ours and destructors that run after.
template <class T>
T& immortal() {
  static T* instance = new T;
  return *instance;
}

class Json {
 public:
  Json& set(const char* key, std::string_view text);
  Json& set(const char* key, const Json& object) { return raw(key, object.text()); }
  template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>
  Json& set(const char* key, Integer number) {
    return raw(key, std::to_string(number));
  }
  Json& set(const char* key, const u32 (&triple)[3]);
  Json& raw(const char* key, std::string_view json);
  std::string text() const { return "{" + members_ + "}"; }

 private:
  std::string members_;
};

template <class Range, class Format>
std::string json_list(const Range& range, Format format) {
  std::string list;
  for (const auto& each : range) list += (list.empty() ? "" : ",") + format(each);
  return "[" + list + "]";
}

inline std::string json_pair(u64 first, u64 second) {
  return "[" + std::to_string(first) + "," + std::to_string(second) + "]";
}

void emit(const char* event, Json fields);

// Has kbisect shorten the file. Call it under the device's lock, with no reply left to read.
void fold_events_if_many();

// Lets kbisect tell a test that skipped its GPU half from one that has none.
void note_that_kernels_exist();

// Replies are words and numbers separated by line ends.
void send_request(Json request, std::string_view payload = {});
std::string reply_text();
u64 reply_number();
std::string reply_bytes();

// Ends the run, which can then be neither a pass nor a failure.
[[noreturn]] void refuse(const std::string& what);
[[noreturn]] void end_run(int status);

// The number of the caller's call chain, which is emitted the first time it is seen. Never zero.
u32 host_stack();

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
  u64 seed, fill_seed, disturbed_copy, snapshot;
};
inline const Settings& settings() { return immortal<Settings>(); }

inline u64 scramble(u64 x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

}  // namespace kb
