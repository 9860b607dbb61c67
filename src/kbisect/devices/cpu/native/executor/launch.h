// Checks a launch against the device's limits and queues it.
#pragma once
#include "core/modules.h"
#include "core/streams.h"

namespace kb {

constexpr u32 kMultiprocessors = 16, kThreadsPerMultiprocessor = 2048, kBlocksPerMultiprocessor = 32;

struct Shape {
  u32 grid[3], block[3];
  u64 dynamic_shared;
  bool cooperative = false;
  u32 cluster[3] = {};  // Zeros if the launch names none.
  messages::Launch of(const Kernel& kernel, const std::string& parameters = {}) const;
};

enum class LaunchProblem {
  none,
  stream,
  shape,
  bounds,
  registers,
  shared_memory,
  too_large_to_cooperate,
  cluster
};

std::vector<std::array<u64, 2>> allocations_behind(const std::string& parameters);  // Addresses and sizes.

struct KernelCall {
  const Kernel* kernel;
  Shape shape;
  std::string parameters;
};

u32 threads_with_registers(const Kernel& kernel);  // On one multiprocessor.
u32 blocks_per_multiprocessor(const Kernel& kernel, u64 block_size, u64 dynamic_shared);
inline u32 max_cluster_size(const Kernel& kernel) { return kernel.allows_large_clusters ? 16 : 8; }
int error_of(LaunchProblem problem);  // CUDA's.
// Reports what is wrong. It also gives the shape the cluster that the kernel asks for.
LaunchProblem vet(const Kernel& kernel, Shape& shape, const std::string& parameters, const Stream* stream,
                  u32 stack);
LaunchProblem launch(const Kernel& kernel, Shape shape, void** arguments, Stream* stream);

const char* text_of_error(int error, bool as_name);  // api/call.cc

// children.cc
void run_with_children(const KernelCall& call, const Work& work);
std::deque<u32>& conditions();  // Of graphs' conditional nodes. A handle is one more than the index.

}  // namespace kb
