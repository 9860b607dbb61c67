// Launching a kernel, and asking about it.
#include "api/kernels.h"
#include "driver/driver.h"

using namespace kb;

namespace {

Kernel& kernel_behind(CUfunction function) { return *reinterpret_cast<Kernel*>(function); }

CUresult start(CUfunction function, const Shape& shape, CUstream stream, void** arguments, void** extra) {
  std::vector<void*> unpacked;
  for (; !arguments && extra && *extra != CU_LAUNCH_PARAM_END; extra += 2)
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
      for (Extent parameter : kernel_behind(function).parameters)
        unpacked.push_back(static_cast<char*>(extra[1]) + parameter.offset);
  cudaError_t error = start_kernel(Call("cuLaunchKernel"), reinterpret_cast<Kernel*>(function), shape,
                                   arguments ?: unpacked.data(), stream);
  return error == cudaErrorInvalidConfiguration ? CUDA_ERROR_INVALID_VALUE : result(error);
}

Shape configured_shape(const CUlaunchConfig& c) {
  return shape_of({c.gridDimX, c.gridDimY, c.gridDimZ}, {c.blockDimX, c.blockDimY, c.blockDimZ},
                  c.sharedMemBytes, reinterpret_cast<const cudaLaunchAttribute*>(c.attrs), c.numAttrs);
}

}  // namespace

KB_EXPORT CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                  unsigned by, unsigned bz, unsigned shared, CUstream stream,
                                  void** arguments, void** extra) {
  return start(function, shape_of({gx, gy, gz}, {bx, by, bz}, shared), stream, arguments, extra);
}

KB_EXPORT CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz,
                                             unsigned bx, unsigned by, unsigned bz, unsigned shared,
                                             CUstream stream, void** arguments) {
  return start(function, cooperative(shape_of({gx, gy, gz}, {bx, by, bz}, shared)), stream, arguments,
               nullptr);
}

KB_EXPORT CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                                    void** extra) {
  return start(function, configured_shape(*config), config->hStream, arguments, extra);
}

KB_EXPORT CUresult cuOccupancyMaxActiveClusters(int* out, CUfunction function, const CUlaunchConfig* config) {
  return give(out, active_clusters(kernel_behind(function), configured_shape(*config)));
}

KB_EXPORT CUresult cuFuncGetAttribute(int* out, CUfunction_attribute name, CUfunction function) {
  cudaFuncAttributes about = attributes_of(kernel_behind(function));
  switch (name) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return give(out, about.maxThreadsPerBlock);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
      return give(out, about.sharedSizeBytes);
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
      return give(out, about.localSizeBytes);
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return give(out, about.numRegs);
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return give(out, about.ptxVersion);
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return give(out, about.maxDynamicSharedSizeBytes);
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      return give(out, about.preferredShmemCarveout);
    default:
      return give(out, 0);
  }
}

KB_EXPORT CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute name, int value) {
  // Asking for a newer driver's attribute is no fault: the caller then falls back on an older one.
  if (name > CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE) return CUDA_ERROR_INVALID_VALUE;
  return result(set_attribute(Call(), kernel_behind(function), static_cast<cudaFuncAttribute>(name), value));
}
KB_EXPORT CUresult cuKernelGetAttribute(int* out, CUfunction_attribute name, CUkernel kernel, CUdevice) {
  return cuFuncGetAttribute(out, name, reinterpret_cast<CUfunction>(kernel));
}
KB_EXPORT CUresult cuKernelSetAttribute(CUfunction_attribute name, int value, CUkernel kernel, CUdevice) {
  return cuFuncSetAttribute(reinterpret_cast<CUfunction>(kernel), name, value);
}
KB_DRIVER_HINT(cuFuncSetCacheConfig, CUfunction, CUfunc_cache)
KB_DRIVER_HINT(cuKernelSetCacheConfig, CUkernel, CUfunc_cache, CUdevice)

KB_EXPORT CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function,
                                                               int block_size, size_t shared) {
  return give(blocks, blocks_per_multiprocessor(kernel_behind(function), block_size, shared));
}

KB_EXPORT CUresult cuOccupancyMaxPotentialBlockSize(int* grid, int* block, CUfunction function,
                                                    CUoccupancyB2DSize shared_for, size_t shared, int limit) {
  const Kernel& kernel = kernel_behind(function);
  *grid = *block = 0;
  for (int size = std::min<u32>(kernel.max_threads, limit ? limit : kernel.max_threads); size > 0;
       size = (size - 1) / 32 * 32) {
    int blocks =
        kMultiprocessors * blocks_per_multiprocessor(kernel, size, shared_for ? shared_for(size) : shared);
    if (blocks * size > *grid * *block) *grid = blocks, *block = size;
  }
  return CUDA_SUCCESS;
}
