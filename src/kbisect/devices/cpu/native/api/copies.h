#pragma once
#include "api/call.h"

namespace kb {

enum class Waits { no, yes };

cudaError_t copy_rows(const Call& call, void* to, size_t to_pitch, const void* from, size_t from_pitch,
                      size_t width, size_t rows, cudaMemcpyKind kind, cudaStream_t handle, Waits waits);
cudaError_t fill_rows(const Call& call, void* to, size_t pitch, u32 pattern, size_t width, size_t rows,
                      cudaStream_t handle, Waits waits);
cudaError_t copy_volume(const Call& call, cudaMemcpy3DParms what, cudaStream_t handle, Waits waits);

inline cudaError_t copy_bytes(const Call& call, void* to, const void* from, size_t size, cudaMemcpyKind kind,
                              cudaStream_t handle, Waits waits) {
  return copy_rows(call, to, size, from, size, size, 1, kind, handle, waits);
}

}  // namespace kb
