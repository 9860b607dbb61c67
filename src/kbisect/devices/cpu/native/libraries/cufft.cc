// cuFFT, which kbisect computes with SciPy.
#include <cufftXt.h>

#include <map>

#include "libraries/library.h"

namespace kb::fft {
namespace {

using FftCall = CallOf<cufftResult, CUFFT_INVALID_PLAN, CUFFT_INVALID_VALUE, CUFFT_EXEC_FAILED>;

// cuFFT manual, "Advanced Data Layout". With no `embedded` sizes it is the basic layout.
struct Side {
  cudaDataType type;
  std::vector<s64> embedded = {};
  s64 stride = 1, distance = 0;
};

struct Transform {
  std::vector<s64> sizes;
  s64 count;
  Side in, out;
};

struct Plan {
  Handle handle;
  std::optional<Transform> transform;
};

struct Plans {
  std::map<cufftHandle, Plan> live;
  cufftHandle latest = 0;
};

Plan* plan_of(cufftHandle handle) {
  auto found = immortal<Plans>().live.find(handle);
  return found == immortal<Plans>().live.end() ? nullptr : &found->second;
}

using Types = std::pair<cudaDataType, cudaDataType>;  // Of the input and the output.

std::optional<Types> types_of(cufftType type) {
  if (type == CUFFT_C2C) return Types{CUDA_C_32F, CUDA_C_32F};
  if (type == CUFFT_R2C) return Types{CUDA_R_32F, CUDA_C_32F};
  if (type == CUFFT_C2R) return Types{CUDA_C_32F, CUDA_R_32F};
  if (type == CUFFT_Z2Z) return Types{CUDA_C_64F, CUDA_C_64F};
  if (type == CUFFT_D2Z) return Types{CUDA_R_64F, CUDA_C_64F};
  if (type == CUFFT_Z2D) return Types{CUDA_C_64F, CUDA_R_64F};
  return {};
}

s64 precision_of(cudaDataType type) { return size_of(type) / (1 + is_complex(type)); }

std::optional<Types> types_of(cudaDataType in, cudaDataType out, cudaDataType compute) {
  auto fits = [&](cudaDataType type) {
    bool is_float = is_complex(type) || type == CUDA_R_16F || type == CUDA_R_32F || type == CUDA_R_64F;
    return is_float && precision_of(type) == precision_of(compute);
  };
  if (!fits(in) || !fits(out) || !is_complex(compute) || !(is_complex(in) || is_complex(out)))
    refuse("cuFFT is not supported from " + name_of(in) + " to " + name_of(out) + " in " + name_of(compute));
  return Types{in, out};
}

// Of the last dimension: the complex side of a real transform holds only half.
s64 length_of(const Transform& t, const Side& side) {
  bool is_halved = is_complex(side.type) && t.in.type != t.out.type;
  return is_halved ? t.sizes.back() / 2 + 1 : t.sizes.back();
}

Operand operand_of(const Transform& t, const Side& side, const void* start, bool is_in_place, Use use) {
  std::vector<s64> counts = t.sizes;
  counts.back() = length_of(t, side);
  bool is_basic = side.embedded.empty();
  std::vector<s64> room = is_basic ? counts : side.embedded;
  // In place, each real row is padded to the size of its transform.
  if (is_basic && is_in_place && !is_complex(side.type)) room.back() = (room.back() / 2 + 1) * 2;
  std::vector<Axis> axes;
  s64 step = side.stride;
  for (size_t i = counts.size(); i--; step *= room[i]) axes.push_back({counts[i], step});
  axes.push_back({t.count, is_basic ? step : side.distance});
  return strided(start, size_of(side.type), axes, use);
}

template <class Int>
struct Layout {
  const Int* embedded = nullptr;
  s64 stride = 1, distance = 0;
};

template <class Int>
cufftResult describe(Transform& t, int rank, const Int* sizes, std::optional<Types> types, s64 count,
                     Layout<Int> in = {}, Layout<Int> out = {}) {
  if (!types) return CUFFT_INVALID_TYPE;
  if (rank < 1 || rank > 3 || !sizes) return CUFFT_INVALID_VALUE;
  t = {{sizes, sizes + rank}, count, {types->first}, {types->second}};
  if (count < 1 || *std::min_element(sizes, sizes + rank) < 1) return CUFFT_INVALID_SIZE;
  if (!in.embedded || !out.embedded) return CUFFT_SUCCESS;
  t.in = {t.in.type, {in.embedded, in.embedded + rank}, in.stride, in.distance};
  t.out = {t.out.type, {out.embedded, out.embedded + rank}, out.stride, out.distance};
  for (const Side* side : {&t.in, &t.out}) {
    if (side->stride < 1 || (side->distance < 0 && count > 1)) return CUFFT_INVALID_VALUE;
    for (int i = 1; i < rank; i++)
      if (side->embedded[i] < (i + 1 < rank ? t.sizes[i] : length_of(t, *side))) return CUFFT_INVALID_VALUE;
  }
  return CUFFT_SUCCESS;
}

// What the calls do with the transform that they describe. SciPy needs no work area.
cufftResult estimate(cufftResult described, size_t* work_size) {
  if (!described && work_size) *work_size = 0;
  return described;
}

cufftResult make(cufftHandle handle, cufftResult described, const Transform& t, size_t* work_size) {
  Plan* plan = plan_of(handle);
  if (!plan) return CUFFT_INVALID_PLAN;
  if (!described) plan->transform = t;
  return estimate(described, work_size);
}

cufftResult create(cufftHandle* out, cufftResult described, std::optional<Transform> t) {
  if (described || !out) return described ? described : CUFFT_INVALID_VALUE;
  immortal<Plans>().live[*out = ++immortal<Plans>().latest] = {{}, t};
  return CUFFT_SUCCESS;
}

cufftResult execute(cufftHandle handle, std::optional<Types> types, void* in, void* out, int direction,
                    const char* name = __builtin_FUNCTION()) {
  Call outer(name);
  const Plan* plan = plan_of(handle);
  if (!plan || !plan->transform) return CUFFT_INVALID_PLAN;
  const Transform& t = *plan->transform;
  bool from_real = !is_complex(t.in.type), to_real = !is_complex(t.out.type);
  if (from_real || to_real) direction = from_real ? CUFFT_FORWARD : CUFFT_INVERSE;
  u64 precision = precision_of(t.in.type);
  bool is_aligned = (address_of(in) | address_of(out)) % (2 * precision) == 0;
  if (!in || !out || !is_aligned || std::abs(direction) != 1 ||
      (types && *types != Types{t.in.type, t.out.type}))
    return CUFFT_INVALID_VALUE;
  Operands operands{operand_of(t, t.in, in, in == out, kRead),
                    operand_of(t, t.out, out, in == out, kWritten)};
  auto transform = on_scipy(messages::FourierTransform{.sizes = {t.sizes.begin(), t.sizes.end()},
                                                       .element_size = precision,
                                                       .is_real = from_real || to_real,
                                                       .is_inverse = direction == CUFFT_INVERSE},
                            operands);
  if (!to_real || in == out) return FftCall(&plan->handle, name).run(operands, transform);
  // The manual: "Out-of-place complex-to-real FFT will always overwrite input buffer."
  operands[0].use = kUpdated;
  return FftCall(&plan->handle, name).run(operands, [transform, input = operands[0]] {
    transform();
    each_row(input, [](u8* bytes, u64 size) { fill_with_junk(bytes, size, size); });
  });
}

template <class Action>
cufftResult with_plan(cufftHandle handle, Action action, const char* name = __builtin_FUNCTION()) {
  Call call(name);
  Plan* plan = plan_of(handle);
  return plan ? (action(*plan), CUFFT_SUCCESS) : CUFFT_INVALID_PLAN;
}

}  // namespace

// Each way to describe a transform has up to four calls. The arguments are those of describe().
#define KB_UNPACK(...) __VA_ARGS__
#define KB_MAKE_PLAN(make_name, size_name, parameters, ...)                                    \
  KB_EXPORT cufftResult make_name(cufftHandle plan, KB_UNPACK parameters) {                    \
    Call call;                                                                                 \
    Transform t;                                                                               \
    return make(plan, describe(t, __VA_ARGS__), t, work_size);                                 \
  }                                                                                            \
  KB_EXPORT cufftResult size_name(cufftHandle plan, KB_UNPACK parameters) {                    \
    Call call;                                                                                 \
    Transform t;                                                                               \
    return plan_of(plan) ? estimate(describe(t, __VA_ARGS__), work_size) : CUFFT_INVALID_PLAN; \
  }
#define KB_PLAN(shape, parameters, ...)                                                               \
  KB_MAKE_PLAN(cufftMakePlan##shape, cufftGetSize##shape, (KB_UNPACK parameters, size_t * work_size), \
               __VA_ARGS__)                                                                           \
  KB_EXPORT cufftResult cufftEstimate##shape(KB_UNPACK parameters, size_t* work_size) {               \
    Transform t;                                                                                      \
    return estimate(describe(t, __VA_ARGS__), work_size);                                             \
  }                                                                                                   \
  KB_EXPORT cufftResult cufftPlan##shape(cufftHandle* plan, KB_UNPACK parameters) {                   \
    Call call;                                                                                        \
    Transform t;                                                                                      \
    cufftResult described = describe(t, __VA_ARGS__);                                                 \
    return create(plan, described, t);                                                                \
  }

using Long = long long;
KB_PLAN(1d, (int x, cufftType type, int count), 1, &x, types_of(type), count)
KB_PLAN(2d, (int x, int y, cufftType type), 2, std::array{x, y}.data(), types_of(type), 1)
KB_PLAN(3d, (int x, int y, int z, cufftType type), 3, std::array{x, y, z}.data(), types_of(type), 1)
KB_PLAN(Many,
        (int rank, int* sizes, int* in, int in_stride, int in_distance, int* out, int out_stride,
         int out_distance, cufftType type, int count),
        rank, sizes, types_of(type), count, {in, in_stride, in_distance}, {out, out_stride, out_distance})
KB_MAKE_PLAN(cufftMakePlanMany64, cufftGetSizeMany64,
             (int rank, Long* sizes, Long* in, Long in_stride, Long in_distance, Long* out, Long out_stride,
              Long out_distance, cufftType type, Long count, size_t* work_size),
             rank, sizes, types_of(type), count, {in, in_stride, in_distance},
             {out, out_stride, out_distance})
KB_MAKE_PLAN(cufftXtMakePlanMany, cufftXtGetSizeMany,
             (int rank, Long* sizes, Long* in, Long in_stride, Long in_distance, cudaDataType in_type,
              Long* out, Long out_stride, Long out_distance, cudaDataType out_type, Long count,
              size_t* work_size, cudaDataType compute),
             rank, sizes, types_of(in_type, out_type, compute), count, {in, in_stride, in_distance},
             {out, out_stride, out_distance})

KB_EXPORT cufftResult cufftCreate(cufftHandle* plan) { return Call(), create(plan, CUFFT_SUCCESS, {}); }
KB_EXPORT cufftResult cufftDestroy(cufftHandle plan) {
  return with_plan(plan, [&](Plan&) { immortal<Plans>().live.erase(plan); });
}
KB_EXPORT cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream) {
  return with_plan(plan, [&](Plan& found) { found.handle.stream = stream; });
}
KB_EXPORT cufftResult cufftGetSize(cufftHandle plan, size_t* work_size) {
  return with_plan(plan, [&](Plan&) { estimate(CUFFT_SUCCESS, work_size); });
}
KB_EXPORT cufftResult cufftSetWorkArea(cufftHandle plan, void*) {
  return with_plan(plan, [](Plan&) {});
}
KB_EXPORT cufftResult cufftSetAutoAllocation(cufftHandle plan, int) {
  return with_plan(plan, [](Plan&) {});
}

KB_EXPORT cufftResult cufftExecC2C(cufftHandle plan, cufftComplex* in, cufftComplex* out, int direction) {
  return execute(plan, types_of(CUFFT_C2C), in, out, direction);
}
KB_EXPORT cufftResult cufftExecR2C(cufftHandle plan, cufftReal* in, cufftComplex* out) {
  return execute(plan, types_of(CUFFT_R2C), in, out, CUFFT_FORWARD);
}
KB_EXPORT cufftResult cufftExecC2R(cufftHandle plan, cufftComplex* in, cufftReal* out) {
  return execute(plan, types_of(CUFFT_C2R), in, out, CUFFT_INVERSE);
}
KB_EXPORT cufftResult cufftExecZ2Z(cufftHandle plan, cufftDoubleComplex* in, cufftDoubleComplex* out,
                                   int direction) {
  return execute(plan, types_of(CUFFT_Z2Z), in, out, direction);
}
KB_EXPORT cufftResult cufftExecD2Z(cufftHandle plan, cufftDoubleReal* in, cufftDoubleComplex* out) {
  return execute(plan, types_of(CUFFT_D2Z), in, out, CUFFT_FORWARD);
}
KB_EXPORT cufftResult cufftExecZ2D(cufftHandle plan, cufftDoubleComplex* in, cufftDoubleReal* out) {
  return execute(plan, types_of(CUFFT_Z2D), in, out, CUFFT_INVERSE);
}
KB_EXPORT cufftResult cufftXtExec(cufftHandle plan, void* in, void* out, int direction) {
  return execute(plan, {}, in, out, direction);
}

}  // namespace kb::fft
