#pragma once
#include "api/call.h"
#include "executor/launch.h"

namespace kb {

Kernel* kernel_of(const void* function);
Shape shape_of(dim3 grid, dim3 block, size_t shared, const cudaLaunchAttribute* attributes = nullptr,
               unsigned count = 0);
Shape cooperative(Shape shape);
cudaError_t start_kernel(const Call& call, const Kernel* kernel, const Shape& shape, void** arguments,
                         cudaStream_t handle);
cudaFuncAttributes attributes_of(const Kernel& kernel);
cudaError_t set_attribute(const Call& call, Kernel& kernel, cudaFuncAttribute attribute, int value);
int active_clusters(const Kernel& kernel, const Shape& shape);

}  // namespace kb
