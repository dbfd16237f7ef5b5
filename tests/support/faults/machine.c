// Preloaded into a process, it makes the machine misbehave as these variables say.
//
//   KILL_AT=N       SIGKILL comes at the Nth change to the disk, halfway through it if it is a
//   write. FULL_AT=N       From the Nth change on, the disk has no room. NETWORK_DISK=1  As on NFS,
//   files must have names, and two names cannot be exchanged. SYSTEM=PATH     A file of /proc or
//   /sys that is also under PATH is read from there.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

static _Atomic int changes;

static bool reached(const char *name, int change) {
  return getenv(name) && change >= atoi(getenv(name));
}

static int failure(int error) {
  errno = error;
  return -1;
}

// Counts a change, and tells whether there is room for it.
static bool begin_change(void) {
  int change = ++changes;
  if (reached("KILL_AT", change)) raise(SIGKILL);
  return !reached("FULL_AT", change);
}

ssize_t write(int fd, const void *data, size_t size) {
  if (fd <= STDERR_FILENO) return REAL(write)(fd, data, size);
  if (reached("KILL_AT", changes + 1)) REAL(write)(fd, data, size / 2);
  return begin_change() ? REAL(write)(fd, data, size) : failure(ENOSPC);
}

int mkdir(const char *path, mode_t mode) {
  if (!access(path, F_OK)) return failure(EEXIST);
  return begin_change() ? REAL(mkdir)(path, mode) : failure(ENOSPC);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
  return begin_change() ? REAL(linkat)(from_folder, from, to_folder, to, flags) : failure(ENOSPC);
}

int rename(const char *from, const char *to) {
  begin_change();
  return REAL(rename)(from, to);
}

int renameat2(int from_folder, const char *from, int to_folder, const char *to, unsigned flags) {
  if (getenv("NETWORK_DISK")) return failure(EINVAL);
  begin_change();
  return REAL(renameat2)(from_folder, from, to_folder, to, flags);
}

int remove(const char *path) {
  begin_change();
  return REAL(remove)(path);
}

int open(const char *path, int flags, ...) {
  bool nameless = (flags & O_TMPFILE) == O_TMPFILE;
  if (nameless && getenv("NETWORK_DISK")) return failure(EOPNOTSUPP);
  va_list rest;
  va_start(rest, flags);
  mode_t mode = nameless || flags & O_CREAT ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return REAL(open)(path, flags, mode);
}

FILE *fopen(const char *path, const char *mode) {
  char other[PATH_MAX] = "";
  if (getenv("SYSTEM")) snprintf(other, sizeof other, "%s%s", getenv("SYSTEM"), path);
  return REAL(fopen)(access(other, F_OK) ? path : other, mode);
}
