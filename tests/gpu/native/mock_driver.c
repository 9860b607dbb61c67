// A libcuda.so.1 that answers as the MOCK_ variables say. It runs no kernel.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

int cuInit(int flags) {
  if (setting("MOCK_HANG", 0)) pause();
  if (setting("MOCK_CRASH", 0)) abort();
  return setting("MOCK_INIT", 0);
}
int cuDriverGetVersion(int* version) { return *version = setting("MOCK_VERSION", 99000), 0; }
int cuDeviceGetCount(int* count) { return *count = setting("MOCK_COUNT", 1), 0; }
int cuDeviceGet(int* device, int number) { return *device = number, 0; }
int cuDeviceGetName(char* name, int size, int device) { return strncpy(name, "Mock card", size), 0; }
int cuDeviceGetAttribute(int* value, int which, int device) {
  int architecture = setting("MOCK_ARCHITECTURE", 80);
  *value = which == 20 ? setting("MOCK_MODE", 0) : which == 75 ? architecture / 10 : architecture % 10;
  return 0;
}
int cuDevicePrimaryCtxRetain(void** context, int device) { return setting("MOCK_CONTEXT", 0); }
int cuCtxSetCurrent(void* context) { return 0; }
int cuModuleLoadData(void** module, const void* image) { return 0; }
int cuMemAlloc_v2(void** address, size_t size) { return 0; }
int cuMemcpyDtoH_v2(int* to, void* from, size_t size) { return *to = setting("MOCK_RESULT", 42), 0; }
int cuModuleGetFunction(const void** function, void* module, const char* name) { return *function = name, 0; }
int cuLaunchKernel(void* function, int gx, int gy, int gz, int bx, int by, int bz, int shared, void* stream,
                   void** arguments, void** extra) {
  return bx > 1024 || extra;
}
