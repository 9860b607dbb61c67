// The bytes that a library's call reads and writes.
#pragma once
#include <optional>
#include <vector>

#include "core/streams.h"
#include "libraries/elements.h"

namespace kb {

enum Use { kRead = 1, kWritten = 2, kUpdated = kRead | kWritten };

// A scalar argument: copied at the call if it is on the host, and read in stream order if it is on the
// device.
class Scalar {
 public:
  Scalar() = default;
  Scalar(const void* place, cudaDataType type, bool is_on_device);
  const u8* bytes() const { return is_on_device_ ? storage(address_) : copy_; }
  s64 size() const { return size_of(type_); }
  operator double() const { return load_element(bytes(), type_); }
  bool is_zero() const;

 private:
  u64 address_ = 0;
  cudaDataType type_ = CUDA_R_64F;
  bool is_on_device_ = false;
  alignas(16) u8 copy_[16] = {};
};

struct Operand {
  std::vector<Span> spans;  // They lie in one allocation, in the order of the elements.
  Use use;
  bool is_valid = true;
  bool may_be_on_host = false;
  std::optional<Scalar> weight = {};  // If it is zero, the operand is not read.

  bool reads() const { return use & kRead && !(weight && weight->is_zero()); }
  bool writes() const { return use & kWritten; }
};
using Operands = std::vector<Operand>;

struct Axis {
  s64 count, step;  // The step is in elements.
};

// The first axis varies fastest.
Operand strided(const void* start, s64 element_size, const std::vector<Axis>& axes, Use use);
Operand matrix(const void* start, s64 element_size, s64 rows, s64 columns, s64 leading, Use use);
Operand triangle(const void* start, s64 element_size, s64 n, s64 leading, bool is_lower, bool has_diagonal,
                 Use use);
Operand weighted(Operand operand, const Scalar& weight);
Operand anywhere(Operand operand);  // On the host, or on the device.

template <class T>
Operand matrix(const T* start, s64 rows, s64 columns, s64 leading, Use use) {
  return matrix(start, sizeof(T), rows, columns, leading, use);
}
template <class T>
Operand elements(const T* start, s64 count, Use use, s64 step = 1) {
  return strided(start, sizeof(T), {{count, std::abs(step)}}, use);
}

void each_row(const Operand& operand, const std::function<void(u8* bytes, u64 size)>& visit);

}  // namespace kb
