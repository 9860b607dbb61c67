#include "core/event_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace kb {

// After an exec, the file already holds the events of the earlier program.
bool EventFile::open(const std::string& path) {
  file_ = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file_ < 0 || !make_room(lseek(file_, 0, SEEK_END))) return false;
  used_ = strnlen(bytes_, room_);
  return true;
}

// The disk's space is claimed first: to run out of it in a mapping would be a crash.
bool EventFile::make_room(size_t size) {
  constexpr size_t kStep = 64 << 10;
  size = (size / kStep + 1) * kStep;
  while ((errno = posix_fallocate(file_, room_, size - room_)))
    if (errno != EINTR) return false;
  if (size > mapped_) {
    if (bytes_) munmap(bytes_, mapped_);
    mapped_ = 2 * size;
    bytes_ = static_cast<char*>(mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0));
  }
  room_ = size;
  return bytes_ != MAP_FAILED;
}

bool EventFile::append(std::string_view line) {
  if (used_ + line.size() > room_ && !make_room(used_ + line.size())) return false;
  used_ += line.copy(bytes_ + used_, line.size());
  // kbisect orders processes by their files' times, which a store does not change.
  timespec now;
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  if (now.tv_nsec != touched_.tv_nsec || now.tv_sec != touched_.tv_sec) futimens(file_, nullptr);
  touched_ = now;
  return true;
}

}  // namespace kb
