// Threads for the other cores that the process may use. They start when they are first needed.
#pragma once
#include <functional>

#include "kernel/abi.h"

namespace kb::crew {

u32 cores();
// Runs the tasks from 0 up to `count`, each once. The caller takes 0, and any that no other thread has taken.
void share(u32 count, const std::function<void(u32)>& task);

}  // namespace kb::crew
