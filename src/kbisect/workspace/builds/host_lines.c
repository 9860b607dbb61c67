// Preloaded into a build that is to give line numbers: starts each host compiler again, with -g.
#include <fnmatch.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool fits_any(const char* const* patterns, const char* text) {
  while (*patterns)
    if (!fnmatch(*patterns++, text, 0)) return true;
  return false;
}

__attribute__((constructor)) static void add_lines(int count, char** arguments) {
  static const char* const kCompilers[] = {"*g++",  "*g++-[0-9]*",  "*gcc", "*gcc-[0-9]*",
                                           "clang", "clang-[0-9]*", NULL};
  static const char* const kSources[] = {"*.[cC]", "*.cc", "*.cpp", "*.cxx", NULL};
  char program[PATH_MAX];
  if (count < 2 || !strcmp(arguments[count - 1], "-g") || !strncmp(arguments[1], "-cc1", 4)) return;
  if (!realpath("/proc/self/exe", program) || !fits_any(kCompilers, strrchr(program, '/') + 1)) return;
  char* more[count + 2];
  bool has_source = false;
  for (int i = 0; i < count; i++) has_source |= fits_any(kSources, more[i] = arguments[i]);
  more[count] = "-g";
  more[count + 1] = NULL;
  if (has_source) execv(program, more);
}
