// Linux's calls for files.
#include "base/os/files.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

// Without /proc, the file could never be given a name.
int os_open_nameless(const char *folder, mode_t mode) {
  if (access("/proc/self/fd", X_OK)) return -1;
  return open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
}

bool os_give_name(int nameless, const char *path) {
  char source[32];
  snprintf(source, sizeof source, "/proc/self/fd/%d", nameless);
  return !linkat(AT_FDCWD, source, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

int os_open_in_memory(void) { return memfd_create("hlow", MFD_CLOEXEC); }

bool os_exchange(const char *a, const char *b) {
  return !renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE);
}
