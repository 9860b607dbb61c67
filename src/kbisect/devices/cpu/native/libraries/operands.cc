#include "libraries/operands.h"

#include <cstring>

namespace kb {

Scalar::Scalar(const void* place, cudaDataType type, bool is_on_device)
    : address_(address_of(place)), type_(type), is_on_device_(is_on_device) {
  if (place && !is_on_device) memcpy(copy_, place, size());
}

bool Scalar::is_zero() const {
  return *this == 0.0 && (!is_complex(type_) || load_element(bytes() + size() / 2, type_) == 0);
}

Operand strided(const void* start, s64 element_size, const std::vector<Axis>& axes, Use use) {
  for (Axis axis : axes)
    if (axis.count < 0 || axis.step < 0) return {{}, use, false};
  std::vector<Span> spans{{address_of(start), u64(element_size), 1, 0, false}};
  for (Axis axis : axes) {
    if (!axis.count) return {{}, use};
    if (axis.count == 1) continue;
    u64 pitch = axis.step * element_size, inner = spans.size();
    if (Span& only = spans.front(); inner == 1 && only.rows == 1) {
      only = pitch == only.width ? Span{only.address, only.width * axis.count, 1, 0, false}
                                 : Span{only.address, only.width, u64(axis.count), pitch, false};
    } else if (inner == 1 && pitch == only.rows * only.pitch) {
      only.rows *= axis.count;
    } else {
      for (u64 i = inner; i < inner * axis.count; i++) {
        Span next = spans[i - inner];
        next.address += pitch;
        spans.push_back(next);
      }
    }
  }
  return {spans, use};
}

Operand matrix(const void* start, s64 element_size, s64 rows, s64 columns, s64 leading, Use use) {
  if (leading < rows) return {{}, use, false};
  return strided(start, element_size, {{rows, 1}, {columns, leading}}, use);
}

Operand triangle(const void* start, s64 element_size, s64 n, s64 leading, bool is_lower, bool has_diagonal,
                 Use use) {
  Operand operand{{}, use, n >= 0 && leading >= n};
  for (s64 column = 0; operand.is_valid && column < n; column++) {
    s64 first = is_lower ? column + !has_diagonal : 0, end = is_lower ? n : column + has_diagonal;
    u64 address = address_of(start) + (column * leading + first) * element_size;
    if (first < end) operand.spans.push_back({address, u64((end - first) * element_size), 1, 0, false});
  }
  return operand;
}

Operand weighted(Operand operand, const Scalar& weight) { return operand.weight = weight, operand; }
Operand anywhere(Operand operand) { return operand.may_be_on_host = true, operand; }

void each_row(const Operand& operand, const std::function<void(u8*, u64)>& visit) {
  for (const Span& span : operand.spans)
    for (u64 row = 0; row < span.rows; row++) visit(storage(span.address + row * span.pitch), span.width);
}

}  // namespace kb
