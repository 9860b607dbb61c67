// Preloaded into a compiler, so that it reads a patch that is not in the sources yet. Files are known by
// their inodes, however their names are spelled.
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(rest, int) : 0;
  va_end(rest);
  int file = syscall(SYS_openat, AT_FDCWD, path, flags, mode);
  const char* folder = getenv("KBISECT_OVERLAY");
  struct stat status;
  if (file < 0 || (flags & O_ACCMODE) != O_RDONLY || !folder || fstat(file, &status)) return file;
  char patched[PATH_MAX + 8];
  snprintf(patched, PATH_MAX, "%s/%lu-%lu", folder, status.st_dev, status.st_ino);
  if (access(patched, R_OK)) return file;
  close(file);
  file = syscall(SYS_openat, AT_FDCWD, patched, flags);
  mkdir(strcat(patched, ".read"), 0700);
  return file;
}

int open64(const char* path, int flags, ...) __attribute__((alias("open")));
