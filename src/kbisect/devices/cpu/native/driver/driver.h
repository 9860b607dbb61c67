// The driver API stands on the runtime's stand-ins: the two share their error numbers and their handles.
#pragma once
#include <cuda.h>

#include "api/call.h"

namespace kb {

inline CUresult result(cudaError_t error) { return static_cast<CUresult>(error); }
inline CUcontext context_of(int device) { return reinterpret_cast<CUcontext>(&peering_of(device)); }
inline int device_of(CUcontext context) { return context ? context == context_of(1) : current_device(); }

template <class T, class Value>
CUresult give(T* out, const Value& value) {
  return result(Call().answer(out, value));
}

#define KB_DRIVER_HINT(name, ...) \
  KB_EXPORT CUresult name(__VA_ARGS__) { return kb::result(kb::Call().done()); }

}  // namespace kb
