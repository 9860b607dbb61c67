// cuRAND's device generators on cuRAND's own host generators, which give the same numbers.
#include <curand.h>

#include <map>

#include "libraries/library.h"

using namespace kb;

#define REAL(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

namespace {

std::map<curandGenerator_t, Handle>& device_generators() {
  return immortal<std::map<curandGenerator_t, Handle>>();
}

// The numbers are drawn at the call, like the generator's other changes of state, and land in stream order.
template <class T, class Draw>
curandStatus_t generate(const Call& call, curandGenerator_t generator, T* out, size_t count, Draw draw) {
  auto found = device_generators().find(generator);
  if (found == device_generators().end()) return draw(out);
  auto numbers = std::make_shared<std::vector<T>>(count);
  if (curandStatus_t status = draw(numbers->data())) return status;
  bool queued = queue(call, found->second.stream, {vector_span(out, count, 1, kWritten)},
                      [=] { std::copy(numbers->begin(), numbers->end(), storage(out)); });
  return queued ? CURAND_STATUS_SUCCESS : CURAND_STATUS_LAUNCH_FAILURE;
}

}  // namespace

KB_EXPORT curandStatus_t curandCreateGenerator(curandGenerator_t* out, curandRngType_t type) {
  Call call;
  curandStatus_t status = REAL(curandCreateGeneratorHost)(out, type);
  if (!status) device_generators()[*out] = {};
  return status;
}

KB_EXPORT curandStatus_t curandDestroyGenerator(curandGenerator_t generator) {
  Call call;
  device_generators().erase(generator);
  return REAL(curandDestroyGenerator)(generator);
}

KB_EXPORT curandStatus_t curandSetStream(curandGenerator_t generator, cudaStream_t stream) {
  Call call;
  if (device_generators().count(generator)) device_generators()[generator].stream = stream;
  return CURAND_STATUS_SUCCESS;
}

#define KB_PLAIN(name, T)                                                                                    \
  KB_EXPORT curandStatus_t name(curandGenerator_t generator, T* out, size_t count) {                         \
    return generate(Call(), generator, out, count, [&](T* to) { return REAL(name)(generator, to, count); }); \
  }
#define KB_SHAPED(name, T)                                                                                \
  KB_EXPORT curandStatus_t name(curandGenerator_t generator, T* out, size_t count, T mean, T deviation) { \
    return generate(Call(), generator, out, count,                                                        \
                    [&](T* to) { return REAL(name)(generator, to, count, mean, deviation); });            \
  }

KB_PLAIN(curandGenerate, unsigned)
KB_PLAIN(curandGenerateLongLong, unsigned long long)
KB_PLAIN(curandGenerateUniform, float)
KB_PLAIN(curandGenerateUniformDouble, double)
KB_SHAPED(curandGenerateNormal, float)
KB_SHAPED(curandGenerateNormalDouble, double)
KB_SHAPED(curandGenerateLogNormal, float)
KB_SHAPED(curandGenerateLogNormalDouble, double)
