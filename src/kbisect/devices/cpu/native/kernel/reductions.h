// What a bulk copy that reduces does to one element. A tensor's type is known only as the kernel runs.
#pragma once
#include "async.h"
#include "floats.h"

KB_HELPER double kb_tensor_number(enum kb_tensor_type type, u64 bits) {
  return type == KB_TENSOR_F16    ? kb_f16(bits)
         : type == KB_TENSOR_BF16 ? kb_bf16(bits)
         : type == KB_TENSOR_F64  ? kb_f64(bits)
                                  : kb_flush32(kb_f32(bits));
}

KB_HELPER u64 kb_reduced_float(enum kb_reduction reduction, enum kb_tensor_type type, u64 old, u64 other) {
  double a = kb_tensor_number(type, old), b = kb_tensor_number(type, other);
  double result = reduction == KB_MIN     ? kb_min(a, b)
                  : reduction == KB_MAX   ? kb_max(a, b)
                  : type == KB_TENSOR_F64 ? a + b
                                          : kb_sum_to_odd(a, b);
  return type == KB_TENSOR_F16    ? kb_to_f16(result, KB_RN)
         : type == KB_TENSOR_BF16 ? kb_to_bf16(result, KB_RN)
         : type == KB_TENSOR_F64  ? kb_raw64(result)
                                  : kb_bits32(kb_flush32(result));
}

KB_HELPER void kb_reduce(enum kb_reduction reduction, enum kb_tensor_type type, void* place,
                         const void* value) {
  u32 size = kb_tensor_element_size(type);
  u64 a = 0, b = 0, sign = type == KB_TENSOR_S32 || type == KB_TENSOR_S64 ? 1ull << (8 * size - 1) : 0;
  memcpy(&a, place, size), memcpy(&b, value, size);
  int is_less = (a ^ sign) < (b ^ sign);
  u64 results[] = {[KB_ADD] = a + b,
                   [KB_MIN] = is_less ? a : b,
                   [KB_MAX] = is_less ? b : a,
                   [KB_INC] = a >= b ? 0 : a + 1,
                   [KB_DEC] = !a || a > b ? b : a - 1,
                   [KB_AND] = a & b,
                   [KB_OR] = a | b,
                   [KB_XOR] = a ^ b};
  u64 result = type >= KB_TENSOR_F16 ? kb_reduced_float(reduction, type, a, b) : results[reduction];
  memcpy(place, &result, size);
}
