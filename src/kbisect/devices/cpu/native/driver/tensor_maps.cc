// The descriptors of tensor copies, with the requirements that cuda.h lists for them.
#include <cstring>

#include "driver/driver.h"
#include "kernel/async.h"

using namespace kb;

KB_EXPORT CUresult cuTensorMapEncodeTiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank,
                                          void* address, const cuuint64_t* sides, const cuuint64_t* strides,
                                          const cuuint32_t* box, const cuuint32_t* steps,
                                          CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                          CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  Call call;
  constexpr kb_tensor_type kTypes[] = {KB_TENSOR_U8,      KB_TENSOR_U16,  KB_TENSOR_U32,     KB_TENSOR_S32,
                                       KB_TENSOR_U64,     KB_TENSOR_S64,  KB_TENSOR_F16,     KB_TENSOR_F32,
                                       KB_TENSOR_F64,     KB_TENSOR_BF16, KB_TENSOR_F32_FTZ, KB_TENSOR_TF32,
                                       KB_TENSOR_TF32_FTZ};
  if (type >= std::size(kTypes) || swizzle > CU_TENSOR_MAP_SWIZZLE_128B)
    refuse("a tensor map with a type or a swizzle newer than sm_90 is not supported");
  if (!out || rank - 1 >= 5 || address_of(address) % 16) return result(call.require(false));
  kb_tensor_map map = {};
  map.global_address = address_of(address), map.rank = rank - 1, map.elemtype = kTypes[type];
  map.interleave_layout = interleave, map.swizzle_mode = swizzle, map.fill_mode = fill;
  u32 line = box[0] * kb_tensor_element_size(map.elemtype);
  bool is_valid = (interleave || (line % 16 == 0 && (!swizzle || line <= 16u << swizzle))) &&
                  (!fill || map.elemtype >= KB_TENSOR_F16);
  for (u32 i = 0; i < rank; i++) {
    is_valid &= sides[i] - 1 < 1ull << 32 && box[i] - 1 < 256 && steps[i] - 1 < 8;
    map.global_dim[i] = std::min<u64>(sides[i], -1u), map.box_dim[i] = box[i],
    map.element_stride[i] = steps[i];
    if (i) is_valid &= (map.global_stride[i - 1] = strides[i - 1]) % 16 == 0 && strides[i - 1] < 1ull << 40;
  }
  if (is_valid) memcpy(memset(out, 0, sizeof *out), &map, sizeof map);
  return result(call.require(is_valid));
}

KB_EXPORT CUresult cuTensorMapReplaceAddress(CUtensorMap* map, void* address) {
  bool is_valid = map && address_of(address) % 16 == 0;
  if (is_valid) reinterpret_cast<kb_tensor_map*>(map)->global_address = address_of(address);
  return result(Call().require(is_valid));
}
