#include "core/channel.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "../../../native/host_stack.h"
#include "../../../native/interpreter.h"
#include "core/call_chains.h"
#include "core/event_file.h"

namespace kb {
namespace {

constexpr u64 kEventsBetweenDrains = 40000;

thread_local const char* python_frames;
thread_local int nested_calls;
bool has_kernels;
time_t clock_start;

std::string variable(const char* name) {
  const char* value = getenv(name);
  return value ? value : "";
}

[[noreturn]] void lost_contact() {
  fprintf(stderr, "kbisect: the CPU device lost contact with kbisect%s\n",
          errno == ENOSPC ? ": the disk is full" : "");
  end_run(125);
}

// Not through write(): the debugger stops there to see what the test prints.
void write_all(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    long written = syscall(SYS_write, file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) lost_contact();
    if (written > 0) bytes.remove_prefix(written);
  }
}

struct Connection {
  Connection();
  int requests;
  FILE* replies;
  std::recursive_mutex events_mutex;  // A refusal can come from outside the device's lock.
  EventFile events;
  u64 undrained_events = 0;
};

Connection* own_connection;
thread_local u64 own_thread;

// A fork has a connection of its own, and new numbers.
void watch_for_forks() {
  [[maybe_unused]] static int once =
      pthread_atfork(nullptr, nullptr, [] { own_connection = nullptr, own_thread = 0; });
}

Connection& connection() { return *(own_connection ? own_connection : own_connection = new Connection); }

Connection::Connection() {
  watch_for_forks();
  std::string folder = variable("KBISECT_RUN");
  if (!events.open(folder + "/events-" + std::to_string(getpid()))) lost_contact();
  sockaddr_un address{AF_UNIX, {}};
  // A socket's path is limited to about a hundred bytes, and the folder's is not.
  int directory = open(folder.c_str(), O_PATH | O_CLOEXEC);
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", directory);
  requests = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (connect(requests, reinterpret_cast<sockaddr*>(&address), sizeof address)) lost_contact();
  close(directory);
  replies = fdopen(requests, "r");
}

}  // namespace

void append_event(const std::string& line) {
  Connection& own = connection();
  std::lock_guard lock(own.events_mutex);
  if (!own.events.append(line)) lost_contact();
  own.undrained_events++;
}

void drain_events_if_many() {
  if (!own_connection || own_connection->undrained_events < kEventsBetweenDrains) return;
  std::lock_guard lock(own_connection->events_mutex);
  own_connection->undrained_events = 0;
  ask(messages::Drain{.process = static_cast<u64>(getpid())});
  own_connection->events.was_emptied();
}

u64 host_thread() {
  watch_for_forks();
  return own_thread ? own_thread : own_thread = gettid();
}

void note_that_kernels_exist() {
  if (!std::exchange(has_kernels, true))
    close(open((variable("KBISECT_RUN") + "/has-kernels").c_str(), O_WRONLY | O_CREAT, 0600));
}

time_t pinned_time() {
  timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  const char* pinned = getenv("KBISECT_TIME");
  if (!pinned) return now.tv_sec;
  if (!clock_start) clock_start = now.tv_sec;
  // It still advances, a minute late, so that a loop which waits for it ends.
  return atol(pinned) + std::max<time_t>(0, now.tv_sec - clock_start - 60);
}

std::string reply_to(const std::string& line, std::string_view payload) {
  write_all(connection().requests, line);
  write_all(connection().requests, payload);
  std::string text;
  FILE* replies = connection().replies;
  for (int letter; (letter = getc(replies)) != '\n';) {
    if (letter != EOF)
      text += static_cast<char>(letter);
    else if (feof(replies) || errno != EINTR)
      lost_contact();
  }
  return text;
}

void end_run(int status) {
  fflush(nullptr);
  _exit(status);
}

void refuse(const std::string& what) {
  emit(messages::Refusal{.what = what, .stack = host_stack()});
  end_run(125);
}

u32 host_stack() {
  const std::vector<void*>& chain = call_chain();
  auto& known = immortal<std::map<std::pair<const void*, const char*>, u32>>();
  auto [entry, is_new] = known.try_emplace({&chain, python_frames}, known.size() + 1);
  if (is_new) emit(describe_stack(entry->second, chain, python_frames));
  return entry->second;
}

// Other calls come from destructors too, where running Python code is not safe.
PythonCaller::PythonCaller(const char* call) {
  const char* words[] = {"aunch",          "emcpy",    "emset",   "alloc",    "Alloc",
                         "GetFunction",    "cublas",   "cufft",   "cusolver", "cusparse",
                         "curandGenerate", "GraphAdd", "operator"};
  auto is_named = [&](const char* word) { return strstr(call, word); };
  if (!nested_calls && python_stack_reader && std::any_of(words, std::end(words), is_named))
    python_frames = read_python_stack();
  nested_calls++;
}

PythonCaller::~PythonCaller() {
  if (!--nested_calls) python_frames = nullptr;
}

Settings::Settings()
    : checking(variable("KBISECT_CHECK") != "none"),
      blocking_launches(variable("CUDA_LAUNCH_BLOCKING") == "1"),
      schedule(variable("KBISECT_SCHEDULE")),
      seed(strtoull(variable("KBISECT_SEED").c_str(), nullptr, 10)),
      fill_seed(strtoull(variable("KBISECT_FILL_SEED").c_str(), nullptr, 10)),
      disturbed_copy(strtoull(variable("KBISECT_DISTURB").c_str(), nullptr, 10)),
      snapshot(strtoull(variable("KBISECT_SNAPSHOT").c_str(), nullptr, 10)),
      architecture(atoi(variable("KBISECT_PRESENTED").c_str())) {
  if (sscanf(schedule.c_str(), "deferred:%lu", &overtaker) == 1) schedule = "deferred";
}

}  // namespace kb

KB_EXPORT void kbisect_read_python_stacks_with(kb::PythonStack reader) { kb::python_stack_reader = reader; }

// In a fork of the agent's server, which has loaded libraries but has not used the device.
KB_EXPORT void kbisect_begin_run() {
  kb::clock_start = 0;
  if (std::exchange(kb::has_kernels, false)) kb::note_that_kernels_exist();
}

KB_EXPORT void kbisect_refuse_call(const char* name) {
  kb::python_frames = kb::read_python_stack();
  kb::refuse(std::string("the call ") + name + " is not supported");
}
