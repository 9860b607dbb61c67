// Preloaded into a test on a GPU: notes each launch, and passes the call on.
#include <pthread.h>

#include <cstdio>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "../../native/interpreter.h"
#include "detour.h"
#include "log.h"

namespace kb {
namespace {

struct State {
  std::mutex lock;
  std::unordered_map<void*, std::string> names;
  std::optional<Log*> log;
};

// Never destroyed: launches can come from destructors.
State& state() {
  static State* made = [] {
    pthread_atfork([] { state().lock.lock(); }, [] { state().lock.unlock(); },
                   [] {
                     state().log.reset();
                     state().lock.unlock();
                   });
    return new State;
  }();
  return *made;
}

Log* open_log(State& all) { return all.log ? *all.log : *(all.log = Log::open_for_this_process()); }

void give_name(void* handle, std::string name) {
  std::lock_guard guard(state().lock);
  state().names[handle] = std::move(name);
  open_log(state());  // its presence tells that launches would have been seen
}

std::string name_of(void* handle) {
  std::lock_guard guard(state().lock);
  auto found = state().names.find(handle);
  return found == state().names.end() ? "" : found->second;
}

thread_local bool is_inside;  // one entry may call another

template <class Call>
int record(void* kernel, Dim3 grid, Dim3 block, void* stream, Call call) {
  if (is_inside) return call();
  std::string name = name_of(kernel);
  std::vector<void*> chain = Log::call_chain();
  const char* python = read_python_stack();
  std::unique_lock guard(state().lock);
  Log* log = open_log(state());
  Record begun = log ? log->begin(name, std::move(chain), python, grid, block, stream) : Record{};
  guard.unlock();
  is_inside = true;
  int error = call();
  is_inside = false;
  guard.lock();
  if (log) log->end(begun, error);
  return error;
}

// A library that dlopen() loaded finds its runtime among its own dependencies, where RTLD_NEXT does not look.
void* wrapped(const char* name, void* caller) {
  if (void* function = std::exchange(detoured_function, nullptr)) return function;
  if (void* function = dlsym(RTLD_NEXT, name)) return function;
  Dl_info info;
  void* library = dladdr(caller, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (void* function = library ? dlsym(library, name) : nullptr) return function;
  fprintf(stderr, "kbisect: the launch recorder cannot find %s\n", name);
  _exit(125);
}

struct RuntimeConfig {
  Dim3 grid, block;
  size_t shared;
  void* stream;
};

struct DriverConfig {
  Dim3 grid, block;
  uint32_t shared;
  void* stream;
};

}  // namespace
}  // namespace kb

using namespace kb;

#define EXPORT extern "C" [[gnu::visibility("default")]]
#define WRAPPED(name) reinterpret_cast<decltype(&name)>(wrapped(#name, __builtin_return_address(0)))

EXPORT void __cudaRegisterFunction(void* module, void* stub, char* function, const char* name, int limit,
                                   void* thread, void* index, void* block, void* grid, void* warp) {
  auto call = WRAPPED(__cudaRegisterFunction);
  give_name(stub, name);
  call(module, stub, function, name, limit, thread, index, block, grid, warp);
}

#define HANDLE_FROM_HANDLE(name)             \
  EXPORT int name(void** made, void* from) { \
    int error = WRAPPED(name)(made, from);   \
    give_name(*made, name_of(from));         \
    return error;                            \
  }

#define HANDLE_FROM_NAME(name)                                     \
  EXPORT int name(void** made, void* module, const char* kernel) { \
    int error = WRAPPED(name)(made, module, kernel);               \
    if (!error) give_name(*made, kernel);                          \
    return error;                                                  \
  }

#define RUNTIME_LAUNCH(name)                                                                           \
  EXPORT int name(void* kernel, Dim3 grid, Dim3 block, void* arguments, size_t shared, void* stream) { \
    auto call = WRAPPED(name);                                                                         \
    return record(kernel, grid, block, stream,                                                         \
                  [&] { return call(kernel, grid, block, arguments, shared, stream); });               \
  }

// Entries with fewer arguments ignore the last, as the calling convention allows.
#define CONFIGURED_LAUNCH(name, Config)                                               \
  EXPORT int name(const Config* config, void* kernel, void* arguments, void* extra) { \
    auto call = WRAPPED(name);                                                        \
    Config seen = config ? *config : Config{};                                        \
    return record(kernel, seen.grid, seen.block, seen.stream,                         \
                  [&] { return call(config, kernel, arguments, extra); });            \
  }

#define DRIVER_LAUNCH(name)                                                                                \
  EXPORT int name(void* kernel, uint32_t gx, uint32_t gy, uint32_t gz, uint32_t bx, uint32_t by,           \
                  uint32_t bz, uint32_t shared, void* stream, void* arguments, void* extra) {              \
    auto call = WRAPPED(name);                                                                             \
    return record(kernel, {gx, gy, gz}, {bx, by, bz}, stream,                                              \
                  [&] { return call(kernel, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra); }); \
  }

HANDLE_FROM_HANDLE(__cudaGetKernel)
HANDLE_FROM_HANDLE(cuKernelGetFunction)
HANDLE_FROM_NAME(cuModuleGetFunction)
HANDLE_FROM_NAME(cuLibraryGetKernel)
RUNTIME_LAUNCH(cudaLaunchKernel)
RUNTIME_LAUNCH(cudaLaunchKernel_ptsz)
RUNTIME_LAUNCH(__cudaLaunchKernel)
RUNTIME_LAUNCH(__cudaLaunchKernel_ptsz)
RUNTIME_LAUNCH(cudaLaunchCooperativeKernel)
RUNTIME_LAUNCH(cudaLaunchCooperativeKernel_ptsz)
CONFIGURED_LAUNCH(cudaLaunchKernelExC, RuntimeConfig)
CONFIGURED_LAUNCH(cudaLaunchKernelExC_ptsz, RuntimeConfig)
CONFIGURED_LAUNCH(cuLaunchKernelEx, DriverConfig)
CONFIGURED_LAUNCH(cuLaunchKernelEx_ptsz, DriverConfig)
DRIVER_LAUNCH(cuLaunchKernel)
DRIVER_LAUNCH(cuLaunchKernel_ptsz)
DRIVER_LAUNCH(cuLaunchCooperativeKernel)
DRIVER_LAUNCH(cuLaunchCooperativeKernel_ptsz)

EXPORT void kbisect_read_python_stacks_with(PythonStack reader) { python_stack_reader = reader; }

// CuPy and numba-cuda look the driver's calls up as they run, where preloading does not reach.
static void* recording(const char* name, void* found);

static int look_up(const char* name, void** out, int version, uint64_t flags, void* status) {
  int error = reinterpret_cast<decltype(&look_up)>(std::exchange(detoured_function, nullptr))(
      name, out, version, flags, status);
  if (!error) *out = recording(name, *out);
  return error;
}

static void* recording(const char* name, void* found) {
  std::string_view call(name);
  call = call.substr(0, call.find('_'));  // cuLaunchKernel_ptsz and cuGetProcAddress_v2 are forms of one call
#define WRAP(known, wrapper) \
  if (found && call == #known) return way_into(reinterpret_cast<void*>(&wrapper), found)
  WRAP(cuGetProcAddress, look_up);
  WRAP(cuModuleGetFunction, cuModuleGetFunction);
  WRAP(cuLibraryGetKernel, cuLibraryGetKernel);
  WRAP(cuKernelGetFunction, cuKernelGetFunction);
  WRAP(cuLaunchKernel, cuLaunchKernel);
  WRAP(cuLaunchKernelEx, cuLaunchKernelEx);
  WRAP(cuLaunchCooperativeKernel, cuLaunchCooperativeKernel);
  return found;
}

EXPORT void* dlsym(void* library, const char* name) noexcept {
  static std::atomic<void*> next;
  if (!next) next = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  auto real = reinterpret_cast<decltype(&dlsym)>(next.load());
  // This has to stay a tail call: for RTLD_NEXT, glibc looks at who calls.
  if (!python_stack_reader || library == RTLD_NEXT || library == RTLD_DEFAULT) return real(library, name);
  return recording(name, real(library, name));
}

static void detour_if_wrapped(const char* name, uint8_t* entry, size_t) {
#define MATCH(wrapper) \
  if (name == std::string_view(#wrapper)) detour(entry, reinterpret_cast<void*>(&wrapper))
  MATCH(__cudaRegisterFunction);
  MATCH(__cudaGetKernel);
  MATCH(cudaLaunchKernel);
  MATCH(cudaLaunchKernel_ptsz);
  MATCH(__cudaLaunchKernel);
  MATCH(__cudaLaunchKernel_ptsz);
  MATCH(cudaLaunchCooperativeKernel);
  MATCH(cudaLaunchCooperativeKernel_ptsz);
  MATCH(cudaLaunchKernelExC);
  MATCH(cudaLaunchKernelExC_ptsz);
}

// Every object's start-up code calls this profiling hook before its constructors, which register its kernels.
EXPORT void __gmon_start__() {
  if (void* other = dlsym(RTLD_NEXT, "__gmon_start__")) reinterpret_cast<void (*)()>(other)();
  static auto* runtimes = new StaticRuntimes;
  runtimes->visit_new(detour_if_wrapped);
}
