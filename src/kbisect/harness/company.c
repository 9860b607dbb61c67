// Preloaded into a test that runs beside others. At the first call that another run could notice, it leaves a
// note and ends the test, before the call has any effect.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static char own_folder[PATH_MAX];  // the run's

static void note(const char* name) {
  char path[PATH_MAX + 16];
  snprintf(path, sizeof path, "%s/%s", own_folder, name);
  syscall(SYS_mkdir, path, 0700);
}

// Another library's constructor may call in first.
__attribute__((constructor)) static void arrive(void) {
  const char* folder = getenv("KBISECT_IN_COMPANY");
  if (*own_folder || !folder) return;
  snprintf(own_folder, sizeof own_folder, "%s", folder);
  note("guarded");
}

static void withdraw(void) {
  arrive();
  note("withdrew");
  syscall(SYS_exit_group, 125);
}

static void before_writing(const char* path) {
  arrive();
  size_t length = strlen(own_folder);
  if (!path || (length && !strncmp(path, own_folder, length) && path[length] == '/')) return;
  if (strcmp(path, "/dev/null") && strcmp(path, "/dev/stdout") && strcmp(path, "/dev/stderr")) withdraw();
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define WRITES(flags) ((flags) & (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC))

#define OPEN(name, ...)                                               \
  {                                                                   \
    if (WRITES(flags)) before_writing(path);                          \
    va_list rest;                                                     \
    va_start(rest, flags);                                            \
    int mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(rest, int) : 0; \
    va_end(rest);                                                     \
    return REAL(name)(__VA_ARGS__, mode);                             \
  }
int open(const char* path, int flags, ...)
    OPEN(open, path, flags) int open64(const char* path, int flags, ...)
        OPEN(open64, path, flags) int openat(int folder, const char* path, int flags, ...)
            OPEN(openat, folder, path, flags) int openat64(int folder, const char* path, int flags, ...)
                OPEN(openat64, folder, path, flags)

    // What _FORTIFY_SOURCE calls instead.
    int __open_2(const char* path, int flags) {
  return open(path, flags, 0);
}
int __open64_2(const char* path, int flags) { return open64(path, flags, 0); }
int __openat_2(int folder, const char* path, int flags) { return openat(folder, path, flags, 0); }
int __openat64_2(int folder, const char* path, int flags) { return openat64(folder, path, flags, 0); }

static const char* checked(const char* path, const char* mode) {
  if (strpbrk(mode, "wa+")) before_writing(path);
  return path;
}
FILE* fopen(const char* path, const char* mode) { return REAL(fopen)(checked(path, mode), mode); }
FILE* fopen64(const char* path, const char* mode) { return REAL(fopen64)(checked(path, mode), mode); }
FILE* freopen(const char* path, const char* mode, FILE* old) {
  return REAL(freopen)(checked(path, mode), mode, old);
}
FILE* freopen64(const char* path, const char* mode, FILE* old) {
  return REAL(freopen64)(checked(path, mode), mode, old);
}

// The CPU device reaches kbisect through a folder that it holds open.
int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t size) {
  const struct sockaddr_un* local = address.__sockaddr_un__;
  if (local->sun_family != AF_UNIX || strncmp(local->sun_path, "/proc/self/fd/", 14)) withdraw();
  return REAL(connect)(socket, address, size);
}

// A child is not followed, since it may shed this library.
#define NEVER(name)                       \
  void never_##name(void) __asm__(#name); \
  void never_##name(void) { withdraw(); }
// clang-format off
NEVER(creat) NEVER(creat64) NEVER(truncate) NEVER(truncate64) NEVER(mkdir) NEVER(mkdirat) NEVER(rmdir)
NEVER(rename) NEVER(renameat) NEVER(renameat2) NEVER(unlink) NEVER(unlinkat) NEVER(remove) NEVER(link)
NEVER(linkat) NEVER(symlink) NEVER(symlinkat) NEVER(mkfifo) NEVER(mkfifoat) NEVER(mknod) NEVER(mknodat)
NEVER(chmod) NEVER(fchmodat) NEVER(utime) NEVER(utimes) NEVER(utimensat) NEVER(mkstemp) NEVER(mkstemp64)
NEVER(mkostemp) NEVER(mkostemp64) NEVER(mkstemps) NEVER(mkstemps64) NEVER(mkdtemp) NEVER(flock) NEVER(lockf)
NEVER(lockf64) NEVER(bind) NEVER(sendto) NEVER(sendmsg) NEVER(shm_open) NEVER(shm_unlink) NEVER(sem_open)
NEVER(sem_unlink) NEVER(mq_open) NEVER(shmget) NEVER(semget) NEVER(msgget) NEVER(fork) NEVER(vfork)
NEVER(system) NEVER(popen) NEVER(posix_spawn) NEVER(posix_spawnp) NEVER(execl) NEVER(execle) NEVER(execlp)
NEVER(execv) NEVER(execve) NEVER(execvp) NEVER(execvpe)
