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
  if (kernel.handle && stream->device != kernel.module->device())
    return {LaunchProblem::stream, "its stream belongs to another device than the current one"};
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
  if (kernel.needs_clusters && !shape.cluster[0])
    return {LaunchProblem::cluster, "the kernel needs clusters, and the launch gives no size for them"};
  if (shape.cluster[0] && volume(shape.cluster) - 1 >= max_cluster_size(kernel))
    return {LaunchProblem::cluster, "a cluster has " + to_string(volume(shape.cluster)) +
                                        " blocks; the limit is " + to_string(max_cluster_size(kernel))};
  for (u32 axis = 0; shape.cluster[0] && axis < 3; axis++) {
    if (kernel.cluster[0] && kernel.cluster[axis] != shape.cluster[axis])
      return {LaunchProblem::cluster, "its clusters differ from the kernel's __cluster_dims__"};
    if (shape.grid[axis] % shape.cluster[axis])
      return {LaunchProblem::cluster, "a side of the grid is " + to_string(shape.grid[axis]) +
                                          ", which is no multiple of the cluster's " +
                                          to_string(shape.cluster[axis])};
  }
  if (shape.cooperative && volume(shape.grid) > kMultiprocessors * blocks_per_multiprocessor(
                                                                       kernel, threads, shape.dynamic_shared))
    return {LaunchProblem::too_large_to_cooperate,
            "a cooperative launch has more blocks than fit this device at once"};
  return {LaunchProblem::none, ""};
}

}  // namespace

std::vector<std::array<u64, 2>> allocations_behind(const std::string& parameters) {
  std::vector<std::array<u64, 2>> found;
  for (u64 at = 0, word; at + 8 <= parameters.size(); at += 8) {
    memcpy(&word, &parameters[at], 8);
    if (const Allocation* it = in_arena(word) ? allocation_holding(word, 0) : nullptr)
      found.push_back({it->address, it->size});
  }
  return found;
}

messages::Launch Shape::of(const Kernel& kernel, const std::string& parameters) const {
  std::string told = parameters.substr(0, settings().checking ? 1024 : 0);
  return {.kernel = kernel.id,
          .grid = {grid[0], grid[1], grid[2]},
          .block = {block[0], block[1], block[2]},
          .shared = dynamic_shared,
          .parameters = told,
          .allocations = allocations_behind(told)};
}

// As in cuda_occupancy.h: four partitions of 16,384 registers, which a warp takes in units of 256.
u32 threads_with_registers(const Kernel& kernel) {
  u64 warps = 4 * (16384 / round_up(std::max(kernel.registers, 1u) * 32, 256));
  return std::min<u64>(32 * warps, kThreadsPerMultiprocessor);
}

u32 blocks_per_multiprocessor(const Kernel& kernel, u64 block_size, u64 dynamic_shared) {
  if (!block_size || block_size > kernel.max_threads) return 0;
  u64 by_memory = shared_per_multiprocessor() / (kernel.static_shared + dynamic_shared + 1024);
  return std::min<u64>(
      {kBlocksPerMultiprocessor, threads_with_registers(kernel) / round_up(block_size, 32), by_memory});
}

int error_of(LaunchProblem problem) {
  constexpr int kErrors[] = {0, 400, 9, 1, 701, 1, 720, 912};
  return kErrors[static_cast<int>(problem)];
}

LaunchProblem vet(const Kernel& kernel, Shape& shape, const std::string& parameters, const Stream* stream,
                  u32 stack) {
  if (!shape.cluster[0]) std::copy_n(kernel.cluster.begin(), 3, shape.cluster);
  auto [problem, why] = find_problem(kernel, shape, stream);
  if (problem != LaunchProblem::none)
    emit(messages::Rejected{.kind = "rejected",
                            .launch = shape.of(kernel, parameters),
                            .why = why,
                            .stack = stack,
                            .work = latest_work()});
  return problem;
}

LaunchProblem launch(const Kernel& kernel, Shape shape, void** arguments, Stream* stream) {
  std::string parameters;
  for (const Extent& parameter : kernel.parameters) {
    parameters.resize(parameter.offset);
    parameters.append(static_cast<const char*>(*arguments++), parameter.size);
  }
  u32 stack = host_stack();
  if (LaunchProblem problem = vet(kernel, shape, parameters, stream, stack); problem != LaunchProblem::none) {
    snapshot::launch_begins(kernel, shape, parameters, 0);
    snapshot::launch_ends();
    return problem;
  }
  KernelCall call{&kernel, shape, std::move(parameters)};
  Task task{"launch",
            "",
            [call](const Work& work) { run_with_children(call, work); },
            stack,
            stream->device,
            shape.of(kernel, call.parameters)};
  if (kernel.host_reach) task.when_given = [](const Stream& own) { patience::host_may_await(own.clock); };
  if (stream->capture) task.parameters = call;
  submit(*stream, std::move(task));
  if (settings().blocking_launches && !stream->capture) query(*stream);
  return LaunchProblem::none;
}

}  // namespace kb
