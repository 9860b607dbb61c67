#pragma once
#include "api/call.h"
#include "executor/launch.h"

namespace kb {

cudaError_t start_kernel(const Call& call, const Kernel* kernel, dim3 grid, dim3 block, void** arguments,
                         size_t shared, cudaStream_t handle, bool cooperative);
bool is_cooperative(const cudaLaunchAttribute* attributes, unsigned count);
cudaFuncAttributes attributes_of(const Kernel& kernel);
cudaError_t set_attribute(const Call& call, Kernel& kernel, cudaFuncAttribute attribute, int value);

}  // namespace kb
