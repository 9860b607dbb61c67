// A vector clock: for each stream, how much of its work has gone before. Clocks are trees that share their
// equal parts, so an operation costs what two of them differ by, however many streams there have been.
#pragma once
#include <functional>
#include <memory>

#include "kernel/abi.h"

namespace kb {

class Clock {
 public:
  struct Node;
  u64 operator[](u32 stream) const;
  void tick(u32 stream);
  void join(const Clock& other);
  // Visits the streams in which this is further than `other`, newest first. False if `visit` returns that.
  bool each_ahead_of(const Clock& other, const std::function<bool(u32 stream)>& visit) const;

 private:
  std::shared_ptr<const Node> root_;
};

inline u64 ticks(const Clock& clock, u32 stream) { return clock[stream]; }

}  // namespace kb
