// The calls that nvcc's generated code makes to register kernels and variables, and those that use them.
#include "api/kernels.h"

#include <cstring>
#include <map>

#include "api/copies.h"

using namespace kb;

namespace {

struct Symbol {
  Module* module;
  std::string name;
};

struct ManagedVariable {
  void** host_pointer;
  Symbol symbol;
};

struct Registry {
  std::map<const void*, Symbol> kernels, variables;
  std::vector<ManagedVariable> managed;
};

struct Configuration {
  dim3 grid, block;
  size_t shared;
  cudaStream_t stream;
};

thread_local Configuration configurations[16];
thread_local int configuration_depth;

Registry& registry() { return immortal<Registry>(); }

Symbol declare(void** handle, const char* name) {
  auto* module = reinterpret_cast<Module*>(handle);
  module->declare(name);
  return {module, name};
}

Shape configured_shape(const cudaLaunchConfig_t& it) {
  return shape_of(it.gridDim, it.blockDim, it.dynamicSmemBytes, it.attrs, it.numAttrs);
}

const Variable* variable_of(const void* host) {
  auto found = registry().variables.find(host);
  return found == registry().variables.end()
             ? nullptr
             : found->second.module->on(current_device()).variable(found->second.name);
}

cudaError_t copy_symbol(const Call& call, const void* symbol, void* other, size_t size, size_t offset,
                        bool to_symbol, cudaMemcpyKind kind, cudaStream_t stream, Waits waits) {
  const Variable* variable = variable_of(symbol);
  if (!variable) return call.fail(cudaErrorInvalidSymbol);
  void* place = reinterpret_cast<void*>(variable->address + offset);
  return copy_bytes(call, to_symbol ? place : other, to_symbol ? other : place, size, kind, stream, waits);
}

}  // namespace

Kernel* kb::kernel_of(const void* function) {
  auto found = registry().kernels.find(function);
  if (found == registry().kernels.end()) return nullptr;
  Kernel* kernel = found->second.module->on(current_device()).kernel(found->second.name);
  if (!kernel) refuse("the program has no PTX for the kernel " + found->second.name);
  kernel->handle = function;
  return kernel;
}

Shape kb::shape_of(dim3 grid, dim3 block, size_t shared, const cudaLaunchAttribute* attributes,
                   unsigned count) {
  Shape shape{{grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared};
  for (const cudaLaunchAttribute* each = attributes; each < attributes + count; each++) {
    if (each->id == cudaLaunchAttributeClusterDimension)
      memcpy(shape.cluster, &each->val.clusterDim, sizeof shape.cluster);
    if (each->id == cudaLaunchAttributeProgrammaticEvent)
      refuse("a launch's programmatic event is not supported");
    shape.cooperative |= each->id == cudaLaunchAttributeCooperative && each->val.cooperative;
  }
  return shape;
}

Shape kb::cooperative(Shape shape) {
  shape.cooperative = true;
  return shape;
}

cudaError_t kb::start_kernel(const Call& call, const Kernel* kernel, const Shape& shape, void** arguments,
                             cudaStream_t handle) {
  Stream* stream = call.stream(handle);
  if (!kernel) return call.fail(cudaErrorInvalidDeviceFunction);
  if (sticky_error()) return call.done();
  int error = stream ? obstacle_from_capture(*stream) : 0;
  if (!error) error = error_of(launch(*kernel, shape, arguments, stream));
  return error                          ? call.fail(static_cast<cudaError_t>(error))
         : settings().blocking_launches ? call.done()
                                        : cudaSuccess;
}

int kb::active_clusters(const Kernel& kernel, const Shape& shape) {
  const u32 *block = shape.block, *cluster = shape.cluster[0] ? shape.cluster : kernel.cluster.data();
  u32 blocks = blocks_per_multiprocessor(kernel, block[0] * block[1] * block[2], shape.dynamic_shared);
  return kMultiprocessors * blocks / std::max(cluster[0] * cluster[1] * cluster[2], 1u);
}

cudaFuncAttributes kb::attributes_of(const Kernel& kernel) {
  cudaFuncAttributes about = {};
  about.sharedSizeBytes = kernel.static_shared;
  about.localSizeBytes = kernel.local_size;
  about.maxThreadsPerBlock = std::min(kernel.max_threads, threads_with_registers(kernel));
  about.numRegs = kernel.registers ? kernel.registers : 32;
  about.ptxVersion = about.binaryVersion = kernel.architecture;
  about.maxDynamicSharedSizeBytes = kernel.max_dynamic_shared;
  about.preferredShmemCarveout = kernel.carveout;
  about.clusterDimMustBeSet = kernel.needs_clusters;
  about.requiredClusterWidth = kernel.cluster[0];
  about.requiredClusterHeight = kernel.cluster[1];
  about.requiredClusterDepth = kernel.cluster[2];
  about.nonPortableClusterSizeAllowed = kernel.allows_large_clusters;
  return about;
}

cudaError_t kb::set_attribute(const Call& call, Kernel& kernel, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout)
    return call.answer(&kernel.carveout, value);
  if (attribute == cudaFuncAttributeNonPortableClusterSizeAllowed)
    return call.answer(&kernel.allows_large_clusters, value);
  if (u32 axis = attribute - cudaFuncAttributeRequiredClusterWidth; axis < 3) {
    for (u32& side : kernel.cluster) side = side ?: 1;
    return call.answer(&kernel.cluster[axis], value);
  }
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return call.done();
  return value < 0 || value + kernel.static_shared > max_shared_per_block()
             ? call.require(false)
             : call.answer(&kernel.max_dynamic_shared, value);
}

KB_EXPORT void** __cudaRegisterFatBinary(void* description) {
  struct Wrapper {
    int magic, version;
    const void* fatbin;
    const void* const* linked;  // With -rdc, the objects that were linked; they hold the PTX.
  };
  auto* wrapper = static_cast<const Wrapper*>(description);
  std::vector<const void*> fatbins{wrapper->fatbin};
  for (auto* part = wrapper->linked; wrapper->version == 2 && part && *part; part++) fatbins.push_back(*part);
  return reinterpret_cast<void**>(new Module(fatbins));
}

KB_EXPORT void __cudaRegisterFatBinaryEnd(void**) {}
KB_EXPORT void __cudaUnregisterFatBinary(void**) {}

KB_EXPORT void __cudaRegisterFunction(void** handle, const char* host, char*, const char* name, int, uint3*,
                                      uint3*, dim3*, dim3*, int*) {
  std::lock_guard lock(device_lock());
  note_that_kernels_exist();
  reinterpret_cast<Module*>(handle)->note_kernel();
  // With several copies of a template the linker has kept the first.
  registry().kernels.emplace(host, declare(handle, name));
}

KB_EXPORT void __cudaRegisterVar(void** handle, char* host, char*, const char* name, int, size_t, int, int) {
  std::lock_guard lock(device_lock());
  registry().variables[host] = declare(handle, name);
}

KB_EXPORT void __cudaRegisterManagedVar(void** handle, void** host_pointer, char*, const char* name, int,
                                        size_t, int, int) {
  std::lock_guard lock(device_lock());
  registry().managed.push_back({host_pointer, declare(handle, name)});
}

KB_EXPORT char __cudaInitModule(void**) {
  Call call;
  for (auto& [host_pointer, symbol] : std::exchange(registry().managed, {})) {
    const Variable* variable = symbol.module->variable(symbol.name);
    if (!variable) refuse("the program has no PTX for the variable " + symbol.name);
    *host_pointer = reinterpret_cast<void*>(variable->address);
    registry().variables[*host_pointer] = symbol;
  }
  return 1;
}

KB_EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  configurations[configuration_depth++ % 16] = {grid, block, shared, stream};
  return 0;
}

KB_EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared,
                                                 cudaStream_t* stream) {
  if (!configuration_depth) return Call().fail(cudaErrorMissingConfiguration);
  const Configuration& top = configurations[--configuration_depth % 16];
  *grid = top.grid, *block = top.block, *shared = top.shared, *stream = top.stream;
  return cudaSuccess;
}

KB_EXPORT cudaError_t __cudaGetKernel(const void** handle, const void* function) {
  *handle = function;
  return cudaSuccess;
}

KB_EXPORT cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                       size_t shared, cudaStream_t stream) {
  Call call;
  return start_kernel(call, kernel_of(function), shape_of(grid, block, shared), arguments, stream);
}

KB_EXPORT cudaError_t __cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                                         size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(function, grid, block, arguments, shared, stream);
}

KB_EXPORT cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block,
                                                  void** arguments, size_t shared, cudaStream_t stream) {
  Call call;
  return start_kernel(call, kernel_of(function), cooperative(shape_of(grid, block, shared)), arguments,
                      stream);
}

KB_EXPORT cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                          void** arguments) {
  Call call;
  return start_kernel(call, kernel_of(function), configured_shape(*config), arguments, config->stream);
}

KB_EXPORT cudaError_t cudaOccupancyMaxActiveClusters(int* out, const void* function,
                                                     const cudaLaunchConfig_t* config) {
  Call call;
  const Kernel* kernel = kernel_of(function);
  return kernel ? call.answer(out, active_clusters(*kernel, configured_shape(*config)))
                : call.fail(cudaErrorInvalidDeviceFunction);
}

KB_EXPORT cudaError_t cudaOccupancyMaxPotentialClusterSize(int* out, const void* function,
                                                           const cudaLaunchConfig_t*) {
  Call call;
  const Kernel* kernel = kernel_of(function);
  return kernel ? call.answer(out, max_cluster_size(*kernel)) : call.fail(cudaErrorInvalidDeviceFunction);
}

KB_EXPORT cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* out, const void* function) {
  Call call;
  const Kernel* kernel = kernel_of(function);
  return kernel ? call.answer(out, attributes_of(*kernel)) : call.fail(cudaErrorInvalidDeviceFunction);
}

KB_EXPORT cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  Call call;
  Kernel* kernel = kernel_of(function);
  return kernel ? set_attribute(call, *kernel, attribute, value) : call.fail(cudaErrorInvalidDeviceFunction);
}

KB_HINT(cudaFuncSetCacheConfig, const void*, cudaFuncCache)
KB_HINT(cudaFuncSetSharedMemConfig, const void*, cudaSharedMemConfig)

KB_EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function,
                                                                    int block_size, size_t shared) {
  Call call;
  const Kernel* kernel = kernel_of(function);
  return kernel ? call.answer(blocks, blocks_per_multiprocessor(*kernel, block_size, shared))
                : call.fail(cudaErrorInvalidDeviceFunction);
}

KB_EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                             const void* function,
                                                                             int block_size, size_t shared,
                                                                             unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, block_size, shared);
}

KB_EXPORT cudaError_t cudaGetSymbolAddress(void** out, const void* symbol) {
  Call call;
  const Variable* variable = variable_of(symbol);
  return variable ? call.answer(out, reinterpret_cast<void*>(variable->address))
                  : call.fail(cudaErrorInvalidSymbol);
}

KB_EXPORT cudaError_t cudaGetSymbolSize(size_t* out, const void* symbol) {
  Call call;
  const Variable* variable = variable_of(symbol);
  return variable ? call.answer(out, variable->size) : call.fail(cudaErrorInvalidSymbol);
}

KB_EXPORT cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t size, size_t offset,
                                         cudaMemcpyKind kind) {
  return copy_symbol(Call(), symbol, const_cast<void*>(from), size, offset, true, kind, nullptr, Waits::yes);
}
KB_EXPORT cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t size,
                                              size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_symbol(Call(), symbol, const_cast<void*>(from), size, offset, true, kind, stream, Waits::no);
}
KB_EXPORT cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t size, size_t offset,
                                           cudaMemcpyKind kind) {
  return copy_symbol(Call(), symbol, to, size, offset, false, kind, nullptr, Waits::yes);
}
KB_EXPORT cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t size, size_t offset,
                                                cudaMemcpyKind kind, cudaStream_t stream) {
  return copy_symbol(Call(), symbol, to, size, offset, false, kind, stream, Waits::no);
}
