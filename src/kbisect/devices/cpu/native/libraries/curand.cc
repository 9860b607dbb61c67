// cuRAND's device generators on cuRAND's own host generators, which give the same numbers.
#include <curand.h>

#include <map>

#include "libraries/library.h"

using namespace kb;

namespace {

// Queued work keeps NVIDIA's generator alive.
struct Generator {
  std::shared_ptr<curandGenerator_st> own;
  Handle handle = {};
};

std::map<curandGenerator_t, Generator>& device_generators() {
  return immortal<std::map<curandGenerator_t, Generator>>();
}

// The numbers are drawn at the call, like the generator's other changes of state, and land in stream order.
// A graph that runs the work again draws new ones.
template <class T, class Draw>
curandStatus_t generate(curandGenerator_t generator, T* out, size_t count, Draw draw,
                        const char* name = __builtin_FUNCTION()) {
  Call outer(name);
  auto found = device_generators().find(generator);
  if (found == device_generators().end()) return draw(out);
  auto numbers = std::make_shared<std::vector<T>>(count);
  if (curandStatus_t status = draw(numbers->data())) return status;
  CallOf<curandStatus_t, CURAND_STATUS_NOT_INITIALIZED, CURAND_STATUS_OUT_OF_RANGE,
         CURAND_STATUS_LAUNCH_FAILURE>
      call(&found->second.handle, name);
  return call.run({elements(out, count, kWritten)}, [=, own = found->second.own] {
    if (numbers->empty()) draw(storage(out));
    std::copy(numbers->begin(), numbers->end(), storage(out));
    *numbers = std::vector<T>();
  });
}

}  // namespace

KB_EXPORT curandStatus_t curandCreateGenerator(curandGenerator_t* out, curandRngType_t type) {
  Call call;
  curandStatus_t status = KB_NVIDIAS(curandCreateGeneratorHost)(out, type);
  if (!status) device_generators()[*out] = {{*out, KB_NVIDIAS(curandDestroyGenerator)}};
  return status;
}

KB_EXPORT curandStatus_t curandDestroyGenerator(curandGenerator_t generator) {
  Call call;
  if (device_generators().erase(generator)) return CURAND_STATUS_SUCCESS;
  return KB_NVIDIAS(curandDestroyGenerator)(generator);
}

KB_EXPORT curandStatus_t curandSetStream(curandGenerator_t generator, cudaStream_t stream) {
  Call call;
  if (device_generators().count(generator)) device_generators()[generator].handle.stream = stream;
  return CURAND_STATUS_SUCCESS;
}

#define KB_PLAIN(name, T)                                                                                  \
  KB_EXPORT curandStatus_t name(curandGenerator_t generator, T* out, size_t count) {                       \
    return generate(generator, out, count, [=](T* to) { return KB_NVIDIAS(name)(generator, to, count); }); \
  }
#define KB_SHAPED(name, T)                                                                                \
  KB_EXPORT curandStatus_t name(curandGenerator_t generator, T* out, size_t count, T mean, T deviation) { \
    return generate(generator, out, count,                                                                \
                    [=](T* to) { return KB_NVIDIAS(name)(generator, to, count, mean, deviation); });      \
  }

KB_PLAIN(curandGenerate, unsigned)
KB_PLAIN(curandGenerateLongLong, unsigned long long)
KB_PLAIN(curandGenerateUniform, float)
KB_PLAIN(curandGenerateUniformDouble, double)
KB_SHAPED(curandGenerateNormal, float)
KB_SHAPED(curandGenerateNormalDouble, double)
KB_SHAPED(curandGenerateLogNormal, float)
KB_SHAPED(curandGenerateLogNormalDouble, double)
