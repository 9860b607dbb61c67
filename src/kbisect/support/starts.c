// Preloaded into a wrapper script or a build: notes how each program that it starts was started.
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// The response file that an argument names, if it does: @file, or nvcc's -optf and --options-file.
static const char* response_file(const char* before, const char* word) {
  if (!strcmp(before, "-optf") || !strcmp(before, "--options-file")) return word;
  if (!strncmp(word, "-optf=", 6) || !strncmp(word, "--options-file=", 15)) return strchr(word, '=') + 1;
  return *word == '@' ? word + 1 : NULL;
}

// Its name and its text, since a build may delete it once the compiler is done.
static void note_response_file(FILE* out, const char* name) {
  struct stat status;
  FILE* in = name && !stat(name, &status) && S_ISREG(status.st_mode) ? fopen(name, "r") : NULL;
  if (!in) return;
  fprintf(out, "%c%s%c", 0, name, 0);
  for (int byte; (byte = getc(in)) > 0;) putc(byte, out);
  fclose(in);
}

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
  for (int i = 1; i < count; i++) note_response_file(out, response_file(arguments[i - 1], arguments[i]));
  fprintf(out, "%c", 0);  // no file has an empty name
  for (; *environment; environment++) fprintf(out, "%c%s", 0, *environment);
  fprintf(out, "%cend%c", 0, 0);
  fclose(out);
}
