// Included by speed.py in each program that it builds. The last line printed is then "VmHWM: <peak memory> kB".
#include <cstdio>
#include <cstring>

__attribute__((destructor)) static void print_peak_memory() {
  FILE* status = std::fopen("/proc/self/status", "r");
  for (char line[256]; std::fgets(line, sizeof line, status);)
    if (std::strstr(line, "VmHWM")) std::fputs(line, stdout);
}
