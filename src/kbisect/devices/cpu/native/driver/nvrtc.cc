// A program that asks NVRTC for machine code gets it, and the device keeps the PTX that it was made from.
#include "driver/nvrtc.h"

#include <dlfcn.h>

#include <algorithm>

#include "driver/driver.h"

namespace kb {
namespace {

struct Compiled : std::map<std::string, std::string, std::less<>> {};

template <class... Arguments>
int call_nvrtc(const char* name, Arguments... arguments) {
  // The library may have been loaded for one caller alone.
  void* library =
      dlopen("libnvrtc.so.13", RTLD_LAZY | RTLD_NOLOAD) ?: dlopen("libnvrtc.so.12", RTLD_LAZY | RTLD_NOLOAD);
  void* function = dlsym(library ?: RTLD_NEXT, name);
  if (!function) refuse("the program calls NVRTC, and has not loaded it");
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

}  // namespace

std::string runnable_form_of(std::string_view cubin) {
  auto found = immortal<Compiled>().lower_bound(cubin);
  bool is_known = found != immortal<Compiled>().end() && found->first.compare(0, cubin.size(), cubin) == 0;
  return is_known ? found->second : std::string(cubin);
}

}  // namespace kb

using namespace kb;

KB_EXPORT int nvrtcCompileProgram(void* program, int count, const char* const* options) {
  std::vector<const char*> all(options, options + count);
  auto gives_lines = [](std::string_view each) {
    return each == "-lineinfo" || each == "--generate-line-info" || each == "-G" || each == "--device-debug";
  };
  if (std::none_of(all.begin(), all.end(), gives_lines)) all.push_back("-lineinfo");
  return call_nvrtc("nvrtcCompileProgram", program, static_cast<int>(all.size()), all.data());
}

KB_EXPORT int nvrtcGetCUBIN(void* program, char* cubin) {
  size_t size = 0, text_size = 0;
  int error = call_nvrtc("nvrtcGetCUBIN", program, cubin);
  if (error || call_nvrtc("nvrtcGetCUBINSize", program, &size) ||
      call_nvrtc("nvrtcGetPTXSize", program, &text_size))
    return error;
  std::string text(text_size + 1, 0);
  call_nvrtc("nvrtcGetPTX", program, text.data());
  std::lock_guard lock(device_lock());
  immortal<Compiled>()[{cubin, size}] = text.c_str();
  return 0;
}
