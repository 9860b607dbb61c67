#pragma once
#include <cstdio>
#include <cstdlib>

#define CHECK(condition)                                                 \
  do {                                                                   \
    if (!(condition)) {                                                  \
      std::printf("%s:%d: FAILED %s\n", __FILE__, __LINE__, #condition); \
      std::exit(3);                                                      \
    }                                                                    \
  } while (0)

template <class T>
T* managed(size_t count) {
  T* memory;
  CHECK(cudaMallocManaged(&memory, count * sizeof(T)) == cudaSuccess);
  for (size_t i = 0; i < count; i++) memory[i] = T();
  return memory;
}

inline void finish() { CHECK(cudaDeviceSynchronize() == cudaSuccess && cudaGetLastError() == cudaSuccess); }
