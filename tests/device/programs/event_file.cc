// `event_file PATH COUNT FIRST` appends numbered events, and is killed.
#include <csignal>

#include "core/event_file.cc"

int main(int, char** words) {
  kb::EventFile file;
  if (!file.open(words[1])) return 1;
  for (int i = 0; i < std::stoi(words[2]); i++)
    if (!file.append(R"({"type":"NanSeen","work":)" + std::to_string(std::stoi(words[3]) + i) + "}\n"))
      return 1;
  raise(SIGKILL);
}
