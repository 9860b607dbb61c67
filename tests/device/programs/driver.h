// The driver's calls, with no library to link.
#pragma once
#include <cuda.h>

#include "check.h"

inline void* driver_call(const char* name) {
  void* address;
#if CUDART_VERSION >= 12050
  CHECK(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault) == cudaSuccess);
#else
  CHECK(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault) == cudaSuccess);
#endif
  return address;
}

#define DRIVER(name) reinterpret_cast<decltype(&name)>(driver_call(#name))
