// What reading and writing files share. replace.c writes them.
#include "base/file.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

Status *file_error(const char *verb, const char *path) {
  if (errno == ENOMEM) return status_prefix(status_out_of_memory(), "cannot %s %s", verb, path);
  return status_new(HLOW_IO, "cannot %s %s: %s", verb, path, strerror(errno));
}

Status *file_damaged(const char *what) {
  return status_new(HLOW_INVALID, "the %s is truncated or damaged; copy or download it again",
                    what);
}

void file_unmap(void *mapping) {
  Bytes *bytes = mapping;
  if (bytes->size) munmap(bytes->data, bytes->size);
}
