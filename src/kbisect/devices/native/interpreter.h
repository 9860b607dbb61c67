// In a Python process, kbisect's agent tells where the calling thread stands in Python code.
#pragma once
#include <atomic>

namespace kb {

// Gives the frames as JSON, at one lasting address for each call chain. It takes Python's lock, so
// the caller must hold none of ours.
using PythonStack = const char* (*)();

inline std::atomic<PythonStack> python_stack_reader;

inline const char* read_python_stack() {
  PythonStack reader = python_stack_reader;
  return reader ? reader() : nullptr;
}

}  // namespace kb
