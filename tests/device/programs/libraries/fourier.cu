// cuFFT against the definition of the transform.
#include <cuda_fp16.h>
#include <cufftXt.h>

#include <complex>
#include <functional>

#include "numbers.h"

using Z = std::complex<double>;
struct Shape {
  int x, y, z, count = 1;
  int size() const { return x * y * z; }
};
// Where element (x, y, z) of a signal lies, in reals.
struct Layout {
  int rows, length, stride, distance;
  bool is_complex;
  int at(int signal, int x, int y, int z) const {
    return (signal * distance + ((x * rows + y) * length + z) * stride) * (1 + is_complex);
  }
};
Layout basic(Shape s, int length, bool is_complex) {
  return {s.y, length, 1, s.x * s.y * length, is_complex};
}

void each(Shape s, const std::function<void(int, int, int, int)>& visit) {
  for (int i = 0; i < s.count * s.size(); i++)
    visit(i / s.size(), i / (s.y * s.z) % s.x, i / s.z % s.y, i % s.z);
}

constexpr int kRoom = 2000;

template <class R>
Z value(const std::vector<R>& data, Layout layout, int at) {
  return {double(data[at]), layout.is_complex ? double(data[at + 1]) : 0};
}

// What lies between the output's elements must stay as it was.
template <class R>
void check(cufftHandle plan, Shape s, Layout from, Layout to, bool in_place, int sign,
           double tolerance = 1e-3) {
  R *in = numbers<R>(kRoom), *out = in_place ? in : numbers<R>(kRoom);
  std::vector<R> input(in, in + kRoom), rest(out, out + kRoom);
  CHECK(!cufftXtExec(plan, in, out, sign) && !cufftDestroy(plan));
  finish();
  std::vector<R> output(out, out + kRoom);
  each(s, [&](int signal, int u, int v, int w) {
    if (!from.is_complex && w > s.z / 2) return;
    Z sum = 0;
    each({s.x, s.y, s.z}, [&](int, int x, int y, int z) {
      double turns = 1. * u * x / s.x + 1. * v * y / s.y + 1. * w * z / s.z;
      sum += value(input, from, from.at(signal, x, y, z)) * std::polar(1., sign * 2 * M_PI * turns);
    });
    int at = to.at(signal, u, v, w);
    CHECK(std::abs(value(output, to, at) - sum) < tolerance);
    rest[at] = out[at], rest[at + 1] = out[at + 1];
  });
  CHECK(rest == output);
}

cufftHandle simple_plan(Shape s, cufftType type) {
  cufftHandle plan;
  CHECK(!(s.x > 1   ? cufftPlan3d(&plan, s.x, s.y, s.z, type)
          : s.y > 1 ? cufftPlan2d(&plan, s.y, s.z, type)
                    : cufftPlan1d(&plan, s.z, type, s.count)));
  return plan;
}

// There and back gives each real times the size.
template <class R, class C, class Forward, class Backward>
void check_round_trip(Shape s, cufftType there, cufftType back, Forward forward, Backward backward,
                      bool in_place) {
  R *reals = numbers<R>(kRoom), *result = in_place ? reals : managed<R>(kRoom);
  C* halves = reinterpret_cast<C*>(in_place ? reals : managed<R>(kRoom));
  std::vector<R> input(reals, reals + kRoom);
  CHECK(!forward(simple_plan(s, there), reals, halves) && !backward(simple_plan(s, back), halves, result));
  finish();
  Layout layout = basic(s, in_place ? s.z / 2 * 2 + 2 : s.z, false);
  each(s, [&](int signal, int x, int y, int z) {
    CHECK(near(result[layout.at(signal, x, y, z)], s.size() * input[layout.at(signal, x, y, z)], 1e-3));
  });
}

void check_basic_layouts(Shape s, bool in_place) {
  Layout full = basic(s, s.z, true), halved = basic(s, s.z / 2 + 1, true);
  Layout real = basic(s, in_place ? 2 * halved.length : s.z, false);
  for (int sign : {CUFFT_FORWARD, CUFFT_INVERSE}) {
    check<float>(simple_plan(s, CUFFT_C2C), s, full, full, in_place, sign);
    check<double>(simple_plan(s, CUFFT_Z2Z), s, full, full, in_place, sign, 1e-11);
  }
  check<float>(simple_plan(s, CUFFT_R2C), s, real, halved, in_place, CUFFT_FORWARD);
  check<double>(simple_plan(s, CUFFT_D2Z), s, real, halved, in_place, CUFFT_FORWARD, 1e-11);
  check_round_trip<float, cufftComplex>(s, CUFFT_R2C, CUFFT_C2R, cufftExecR2C, cufftExecC2R, in_place);
  check_round_trip<double, cufftDoubleComplex>(s, CUFFT_D2Z, CUFFT_Z2D, cufftExecD2Z, cufftExecZ2D, in_place);
}

void check_advanced_layouts() {
  cufftHandle plan;
  size_t work;
  int sizes[] = {2, 3, 5}, in[] = {2, 4, 7}, out[] = {2, 5, 6};
  CHECK(!cufftPlanMany(&plan, 3, sizes, in, 2, 130, out, 3, 200, CUFFT_C2C, 2));
  check<float>(plan, {2, 3, 5, 2}, {4, 7, 2, 130, true}, {5, 6, 3, 200, true}, false, CUFFT_INVERSE);
  // The signals are interleaved.
  CHECK(!cufftCreate(&plan) &&
        !cufftMakePlanMany(plan, 2, sizes + 1, in + 1, 3, 1, out + 1, 1, 40, CUFFT_D2Z, 3, &work));
  check<double>(plan, {1, 3, 5, 3}, {4, 7, 3, 1, false}, {5, 6, 1, 40, true}, false, CUFFT_FORWARD);
  // The signals overlap, as the windows of a spectrogram do.
  CHECK(!cufftPlanMany(&plan, 1, sizes + 2, sizes + 2, 1, 2, sizes + 2, 1, 3, CUFFT_R2C, 4));
  check<float>(plan, {1, 1, 5, 4}, {1, 5, 1, 2, false}, {1, 3, 1, 3, true}, false, CUFFT_FORWARD);
  // With no embedding, the strides and distances count for nothing.
  long long length = 8;
  Shape s{1, 1, 8, 2};
  CHECK(!cufftCreate(&plan) && !cufftXtMakePlanMany(plan, 1, &length, nullptr, 5, 1, CUDA_C_16F, nullptr, 5,
                                                    1, CUDA_C_16F, 2, &work, CUDA_C_16F));
  check<half>(plan, s, basic(s, 8, true), basic(s, 8, true), false, CUFFT_FORWARD, 0.05);
}

void check_errors() {
  cufftHandle plan;
  cufftComplex* data = managed<cufftComplex>(8);
  CHECK(cufftPlan1d(&plan, 0, CUFFT_C2C, 1) == CUFFT_INVALID_SIZE && !cufftPlan1d(&plan, 4, CUFFT_R2C, 1));
  CHECK(cufftExecR2C(plan, &data->y, data + 4) == CUFFT_INVALID_VALUE);
  CHECK(!cufftDestroy(plan) && cufftExecR2C(plan, &data->x, data + 4) == CUFFT_INVALID_PLAN);
  // A transform to reals spoils its input.
  data[0].x = 1;
  CHECK(!cufftExecC2R(simple_plan({1, 1, 4}, CUFFT_C2R), data, &data[4].x));
  finish();
  CHECK(data[5].y == 1 && data[0].x != 1);
}

int main() {
  for (Shape s : {Shape{1, 1, 7, 3}, Shape{1, 3, 8}, Shape{2, 3, 5}})
    for (bool in_place : {false, true}) check_basic_layouts(s, in_place);
  check_advanced_layouts();
  check_errors();
  std::puts("right");
}
