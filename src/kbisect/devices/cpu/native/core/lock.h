// One host thread at a time is inside the device. Calls nest, and a thread that waits lets others in.
#pragma once
#include <condition_variable>
#include <mutex>

#include "core/channel.h"

namespace kb {

class DeviceLock {
 public:
  void lock() {
    if (!depth_++) mutex_.lock();
  }
  void unlock() {
    if (!--depth_) mutex_.unlock();
  }
  void wake_all() { changed_.notify_all(); }
  void wait() { changed_.wait(mutex_); }
  template <class Condition>
  bool wait_for(std::chrono::milliseconds time, Condition condition) {
    return changed_.wait_for(mutex_, time, condition);
  }

 private:
  static inline thread_local int depth_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
};

inline DeviceLock& device_lock() { return immortal<DeviceLock>(); }

}  // namespace kb
