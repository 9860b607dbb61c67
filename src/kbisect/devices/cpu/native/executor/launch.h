// Checks a launch against the device's limits and queues it.
#pragma once
#include "core/modules.h"
#include "core/streams.h"

namespace kb {

constexpr u32 kMultiprocessors = 16, kThreadsPerMultiprocessor = 2048, kBlocksPerMultiprocessor = 32;
constexpr u32 kSharedPerMultiprocessor = 164 << 10, kMaxSharedPerBlock = 163 << 10;

struct Shape {
  u32 grid[3], block[3];
  u64 dynamic_shared;
  bool cooperative;
  messages::Launch of(const Kernel& kernel) const {
    return {.kernel = kernel.id,
            .grid = {grid[0], grid[1], grid[2]},
            .block = {block[0], block[1], block[2]},
            .shared = dynamic_shared};
  }
};

enum class LaunchProblem { none, stream, shape, bounds, registers, shared_memory, too_large_to_cooperate };

u32 threads_with_registers(const Kernel& kernel);  // On one multiprocessor.
u32 blocks_per_multiprocessor(const Kernel& kernel, u64 block_size, u64 dynamic_shared);
LaunchProblem launch(const Kernel& kernel, const Shape& shape, void** arguments, Stream* stream);
void run_grid(const Kernel& kernel, const Shape& shape, const std::string& parameters, const Work& work);

}  // namespace kb
