// A worker's memory for one launch. It is kept for the next, since fresh pages cost more than the work.
#pragma once
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "core/memory.h"

namespace kb::warps {

[[noreturn]] void give_up(const char* reason);

class Scratch {
 public:
  Scratch() { madvise(start_ + kSmall, kSize - kSmall, MADV_HUGEPAGE); }

  template <class T>
  T* take(u64 count = 1) {
    u64 size = round_up(count * sizeof(T), 64);
    if (KB_UNLIKELY(size > kSize - used_)) give_up("it touches too much memory");
    return reinterpret_cast<T*>(start_ + std::exchange(used_, used_ + size));
  }
  template <class T>
  T* zeros(u64 count = 1) {
    return static_cast<T*>(memset(static_cast<void*>(take<T>(count)), 0, count * sizeof(T)));
  }

  void clear() { peak_ = std::max(peak_, std::exchange(used_, 0)); }
  // Gives back what has not been used since the last time.
  void trim() {
    u64 kept = round_up(std::max(std::exchange(peak_, 0), used_) + 1, kSmall);
    if (kept < kSize) madvise(start_ + kept, kSize - kept, MADV_DONTNEED);
  }

 private:
  static constexpr u64 kSize = 4 * kGiB, kSmall = 2 << 20;
  u8* start_ = static_cast<u8*>(reserve(kSize));
  u64 used_ = 0, peak_ = 0;
};

}  // namespace kb::warps
