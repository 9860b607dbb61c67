#pragma once
#include <cmath>
#include <vector>

#include "../check.h"

// Small whole numbers with no pattern. Every type holds them exactly, so products can be compared with ==.
inline int next_number() {
  static unsigned state = 1;
  return int((state = state * 1103515245 + 12345) >> 16) % 7 - 3;
}

template <class T>
T* numbers(size_t count) {
  T* memory = managed<T>(count);
  for (size_t i = 0; i < count; i++) memory[i] = T(float(next_number()));
  return memory;
}

template <class T>
T* filled(std::vector<T> values) {
  T* memory = managed<T>(values.size());
  for (size_t i = 0; i < values.size(); i++) memory[i] = values[i];
  return memory;
}

inline bool near(double a, double b, double tolerance = 1e-4) { return std::fabs(a - b) <= tolerance; }
