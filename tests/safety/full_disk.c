// Preloaded. While the file $FULL_WHEN exists, a process can grow files only by as much as it has
// deleted, and with $NO_REFUND not at all. A write to a file whose name ends in $CUT_SHORT gets half way,
// and then the process is killed.
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_named(int file, const char* ending) {
  char link[32], name[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  ssize_t start = readlink(link, name, sizeof name - 1) - (ssize_t)strlen(ending);
  return start >= 0 && !strcmp(name + start, ending);
}

static off_t freed;

static int is_full(void) { return getenv("FULL_WHEN") && !access(getenv("FULL_WHEN"), F_OK); }

int unlink(const char* name) {
  struct stat status;
  if (is_full() && !getenv("NO_REFUND") && !lstat(name, &status)) freed += status.st_size;
  return syscall(SYS_unlink, name);
}

ssize_t write(int file, const void* data, size_t size) {
  const char* ending = getenv("CUT_SHORT");
  if (ending && is_named(file, ending)) {
    syscall(SYS_write, file, data, size / 2);
    raise(SIGKILL);
  }
  struct stat status;
  if (size && is_full() && !fstat(file, &status) && S_ISREG(status.st_mode)) {
    off_t inside = status.st_size - lseek(file, 0, SEEK_CUR), room = inside + freed;
    if (room <= 0) return errno = ENOSPC, -1;
    if ((size_t)room < size) size = room;
    if ((off_t)size > inside) freed -= size - inside;
  }
  return syscall(SYS_write, file, data, size);
}
