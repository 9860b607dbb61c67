// Gives each run of a test the next seed, so that the stand-in's random schedule makes it flaky.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((constructor)) static void reseed(void) {
  const char *ours = getenv("STAND_IN_RUN"), *current = getenv("KBISECT_RUN");
  if (!ours || !current || strcmp(ours, current) || !strstr(program_invocation_short_name, "_test")) return;
  char text[4096];
  snprintf(text, sizeof text, "%s/runs", ours);
  int counter = open(text, O_WRONLY | O_CREAT | O_APPEND, 0600);
  if (write(counter, ".", 1) != 1) abort();
  snprintf(text, sizeof text, "%ld", (long)lseek(counter, 0, SEEK_CUR));
  close(counter);
  setenv("KBISECT_SEED", text, 1);
}
