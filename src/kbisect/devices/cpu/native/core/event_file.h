// The file of one process's events. It is a shared mapping, so an event costs no system call, and is there
// for kbisect even if the process crashes, is killed or stands still. Zeros follow the last event.
#pragma once
#include <ctime>
#include <string>
#include <string_view>

namespace kb {

class EventFile {
 public:
  // Each is false, with errno set, if it fails.
  bool open(const std::string& path);
  bool append(std::string_view line);

  void was_emptied() { used_ = room_ = 0; }

 private:
  bool make_room(size_t size);

  int file_ = -1;
  char* bytes_ = nullptr;
  size_t used_ = 0, room_ = 0, mapped_ = 0;
  timespec touched_ = {};
};

}  // namespace kb
