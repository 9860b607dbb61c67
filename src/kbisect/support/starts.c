// Preloaded into a wrapper script or a build: notes how each program that it starts was started.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

__attribute__((constructor)) static void note_start(int count, char** arguments, char** environment) {
  char name[PATH_MAX], program[PATH_MAX], directory[PATH_MAX];
  const char* folder = getenv("KBISECT_STARTS");
  if (!folder || !realpath("/proc/self/exe", program) || !getcwd(directory, sizeof directory)) return;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  snprintf(name, sizeof name, "%s/%020lld%09ld-%d", folder, (long long)now.tv_sec, now.tv_nsec, getpid());
  FILE* out = fopen(name, "w");
  if (!out) return;
  fprintf(out, "%s%c%s%c%d", program, 0, directory, 0, count);
  for (int i = 0; i < count; i++) fprintf(out, "%c%s", 0, arguments[i]);
  for (; *environment; environment++) fprintf(out, "%c%s", 0, *environment);
  fprintf(out, "%cend%c", 0, 0);
  fclose(out);
}
