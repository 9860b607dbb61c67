// Preloaded into the build that puts the user's own back. A compiler whose output was saved gives way to a
// script that copies it.
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { kMostLeadingWords = 4 };  // such as a shell, a compiler cache and the compiler

// FNV-1a, with the zero that ends the text. saved.py has the same.
static uint64_t with_text(uint64_t hash, const char* text) {
  do hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
  while (*text++);
  return hash;
}

__attribute__((constructor)) static void copy_instead(int count, char** arguments) {
  char directory[PATH_MAX], script[PATH_MAX];
  const char* folder = getenv("KBISECT_SAVED");
  if (!folder || !getcwd(directory, sizeof directory)) return;
  for (int first = 1; first <= kMostLeadingWords && first < count; first++) {
    uint64_t hash = with_text(0xcbf29ce484222325, directory);
    for (int i = first; i < count; i++) hash = with_text(hash, arguments[i]);
    snprintf(script, sizeof script, "%s/%016" PRIx64, folder, hash);
    if (!access(script, R_OK)) execl("/bin/sh", "sh", script, (char*)NULL);
  }
}
