// For programs that look the driver's calls up as they run.
#include <dlfcn.h>

#include <cstring>

#include "driver/driver.h"

using namespace kb;

namespace {

// Generated from the toolkit's headers: the symbol of a call as a CUDA version has it, or null.
const char* versioned_symbol(const char* call, int version);

void refuse_newer_call() {
  refuse("the program makes a driver call that this CUDA toolkit does not declare");
}

}  // namespace

KB_EXPORT CUresult cuGetProcAddress(const char* call, void** out, int version, cuuint64_t flags,
                                    CUdriverProcAddressQueryResult* status) {
  static void* self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const char* symbol = versioned_symbol(call, version);
  const char* twin = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? "_ptsz" : "";
  *out = symbol ? dlsym(self, (symbol + std::string(twin)).c_str()) : nullptr;
  if (!*out) *out = reinterpret_cast<void*>(&refuse_newer_call);
  if (status) *status = CU_GET_PROC_ADDRESS_SUCCESS;
  return CUDA_SUCCESS;
}

KB_EXPORT cudaError_t cudaGetDriverEntryPoint(const char* call, void** out, unsigned long long flags,
                                              cudaDriverEntryPointQueryResult* status) {
  if (status) *status = cudaDriverEntryPointSuccess;
  return static_cast<cudaError_t>(cuGetProcAddress(call, out, CUDA_VERSION, flags, nullptr));
}

#if CUDART_VERSION >= 12050
KB_EXPORT cudaError_t cudaGetDriverEntryPointByVersion(const char* call, void** out, unsigned version,
                                                       unsigned long long flags,
                                                       cudaDriverEntryPointQueryResult* status) {
  if (status) *status = cudaDriverEntryPointSuccess;
  return static_cast<cudaError_t>(cuGetProcAddress(call, out, version, flags, nullptr));
}
#endif

// NVIDIA's compilers do without these. Otherwise only a runtime or library that was not redirected asks.
KB_EXPORT CUresult cuGetExportTable(const void**, const CUuuid*) {
  Dl_info caller;
  if (dladdr(__builtin_return_address(0), &caller))
    for (const char* compiler : {"libnvrtc", "libnvJitLink", "libnvvm"})
      if (strstr(caller.dli_fname, compiler)) return CUDA_ERROR_NOT_SUPPORTED;
  refuse(
      "the program reaches the driver's undocumented interface (cuGetExportTable). If it is stripped, link "
      "it with -cudart shared");
}
