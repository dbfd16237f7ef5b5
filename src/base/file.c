// Maps files. replace.c writes them.
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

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

static Status *map_descriptor(int fd, const char *path, Bytes *out) {
  struct stat info;
  if (fstat(fd, &info)) return file_error("read", path);
  if (!S_ISREG(info.st_mode))
    return status_new(HLOW_IO, "cannot read %s: it is %s", path,
                      S_ISDIR(info.st_mode) ? "a directory" : "not a regular file");
  if (!info.st_size) return NULL;
  void *data = mmap(NULL, info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (data == MAP_FAILED) return file_error("map", path);
  *out = (Bytes){data, info.st_size};
  return NULL;
}

Status *file_map(Arena *arena, const char *path, Bytes *out) {
  Bytes *mapping = NEW(arena, Bytes);
  mapping->data = arena_strdup(arena, "");
  arena_defer(arena, file_unmap, mapping);
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return file_error("read", path);
  Status *status = map_descriptor(fd, path, mapping);
  close(fd);
  *out = *mapping;
  return status;
}
