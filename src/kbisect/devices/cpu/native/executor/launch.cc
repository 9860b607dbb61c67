#include "executor/launch.h"

#include <algorithm>
#include <cstring>

#include "checks/snapshot.h"
#include "core/patience.h"

namespace kb {
namespace {

u64 volume(const u32 (&sides)[3]) { return static_cast<u64>(sides[0]) * sides[1] * sides[2]; }

std::pair<LaunchProblem, std::string> find_problem(const Kernel& kernel, const Shape& shape,
                                                   const Stream* stream) {
  using std::to_string;
  if (!stream) return {LaunchProblem::stream, "its stream was never created, or has been destroyed"};
  u64 threads = volume(shape.block);
  if (!threads || !volume(shape.grid)) return {LaunchProblem::shape, "a side of the grid or the block is 0"};
  if (threads > 1024 || std::max(shape.block[0], shape.block[1]) > 1024)
    return {LaunchProblem::shape, "a block has " + to_string(threads) + " threads; the limit is 1024"};
  if (shape.block[2] > 64)
    return {LaunchProblem::shape, "a block is " + to_string(shape.block[2]) + " deep; the limit is 64"};
  if (shape.grid[0] > 0x7fffffff)
    return {LaunchProblem::shape, "the grid's x side is over the limit of 2147483647"};
  if (u32 side = std::max(shape.grid[1], shape.grid[2]); side > 65535)
    return {LaunchProblem::shape, "the grid's y or z side is " + to_string(side) + "; the limit is 65535"};
  if (threads > kernel.max_threads)
    return {LaunchProblem::bounds, "a block has " + to_string(threads) +
                                       " threads; its __launch_bounds__ allow " +
                                       to_string(kernel.max_threads)};
  if (threads > threads_with_registers(kernel))
    return {LaunchProblem::registers, "a block has " + to_string(threads) + " threads; with " +
                                          to_string(kernel.registers) + " registers each, the limit is " +
                                          to_string(threads_with_registers(kernel))};
  if (shape.dynamic_shared > kernel.max_dynamic_shared)
    return {LaunchProblem::shared_memory, "it asks for " + to_string(shape.dynamic_shared) +
                                              " bytes of dynamic shared memory; the limit is " +
                                              to_string(kernel.max_dynamic_shared) +
                                              " unless cudaFuncSetAttribute raises it"};
  if (shape.cooperative && volume(shape.grid) > kMultiprocessors * blocks_per_multiprocessor(
                                                                       kernel, threads, shape.dynamic_shared))
    return {LaunchProblem::too_large_to_cooperate,
            "a cooperative launch has more blocks than fit this device at once"};
  return {LaunchProblem::none, ""};
}

}  // namespace

// As in cuda_occupancy.h: four partitions of 16,384 registers, which a warp takes in units of 256.
u32 threads_with_registers(const Kernel& kernel) {
  u64 warps = 4 * (16384 / round_up(std::max(kernel.registers, 1u) * 32, 256));
  return std::min<u64>(32 * warps, kThreadsPerMultiprocessor);
}

u32 blocks_per_multiprocessor(const Kernel& kernel, u64 block_size, u64 dynamic_shared) {
  if (!block_size || block_size > kernel.max_threads) return 0;
  u64 by_memory = kSharedPerMultiprocessor / (kernel.static_shared + dynamic_shared + 1024);
  return std::min<u64>(
      {kBlocksPerMultiprocessor, threads_with_registers(kernel) / round_up(block_size, 32), by_memory});
}

LaunchProblem launch(const Kernel& kernel, const Shape& shape, void** arguments, Stream* stream) {
  std::string parameters;
  for (const Extent& parameter : kernel.parameters) {
    parameters.resize(parameter.offset);
    parameters.append(static_cast<const char*>(*arguments++), parameter.size);
  }
  if (auto [problem, why] = find_problem(kernel, shape, stream); problem != LaunchProblem::none) {
    emit(messages::Rejected{.kind = "rejected",
                            .launch = shape.of(kernel),
                            .why = why,
                            .stack = host_stack(),
                            .work = latest_work()});
    snapshot::launch_begins(kernel, shape, parameters, 0);
    snapshot::launch_ends();
    return problem;
  }
  auto run = [&kernel, shape, parameters](const Work& work) { run_grid(kernel, shape, parameters, work); };
  submit(*stream, "launch", "", run, shape.of(kernel));
  if (kernel.host_reach) patience::host_may_await(stream->clock);
  if (settings().blocking_launches) query(*stream);
  return LaunchProblem::none;
}

}  // namespace kb
