#include "libraries/elements.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace kb {
namespace {

template <class T>
T get(const u8* place) {
  T value;
  memcpy(&value, place, sizeof value);
  return value;
}

template <class T>
void put(u8* place, T value) {
  memcpy(place, &value, sizeof value);
}

__nv_fp8_interpretation_t fp8_kind(cudaDataType type) {
  return type == CUDA_R_8F_E4M3 ? __NV_E4M3 : __NV_E5M2;
}

}  // namespace

s64 size_of(cudaDataType type) {
  if (type == CUDA_R_8I || is_fp8(type)) return 1;
  if (type == CUDA_R_16F || type == CUDA_R_16BF) return 2;
  if (type == CUDA_R_32F || type == CUDA_R_32I || type == CUDA_C_16F) return 4;
  if (type == CUDA_R_64F || type == CUDA_C_32F) return 8;
  if (type == CUDA_C_64F) return 16;
  refuse("the maths libraries are not supported with " + name_of(type));
}

bool is_complex(cudaDataType type) { return type == CUDA_C_16F || type == CUDA_C_32F || type == CUDA_C_64F; }
bool is_fp8(cudaDataType type) { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }

double load_element(const u8* place, cudaDataType type) {
  if (type == CUDA_R_32F || type == CUDA_C_32F) return get<float>(place);
  if (type == CUDA_R_64F || type == CUDA_C_64F) return get<double>(place);
  if (type == CUDA_R_16BF) return __bfloat162float(get<__nv_bfloat16_raw>(place));
  if (type == CUDA_R_8I) return get<int8_t>(place);
  if (type == CUDA_R_32I) return get<int32_t>(place);
  return __half2float(is_fp8(type) ? __nv_cvt_fp8_to_halfraw(*place, fp8_kind(type))
                                   : get<__half_raw>(place));
}

// Eight-bit results saturate, and 32-bit integers wrap.
void store_element(u8* place, cudaDataType type, double value) {
  if (type == CUDA_R_32F) return put<float>(place, value);
  if (type == CUDA_R_64F) return put(place, value);
  if (type == CUDA_R_16F) return put<__half_raw>(place, __double2half(value));
  if (type == CUDA_R_16BF) return put<__nv_bfloat16_raw>(place, __double2bfloat16(value));
  if (type == CUDA_R_8I) return put<int8_t>(place, std::lrint(std::clamp(value, -128.0, 127.0)));
  if (type == CUDA_R_32I) return put<u32>(place, std::llrint(value));
  *place = __nv_cvt_double_to_fp8(value, __NV_SATFINITE, fp8_kind(type));
}

}  // namespace kb
