// File mapping and atomic replacement.
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static Status *io_error(const char *verb, const char *path) {
  return status_new(HLOW_IO, "cannot %s %s: %s", verb, path, strerror(errno));
}

static void unmap(void *mapping) {
  Bytes *bytes = mapping;
  if (bytes->size) munmap(bytes->data, bytes->size);
}

static Status *map_descriptor(int fd, const char *path, bool writable, Bytes *out) {
  struct stat info;
  if (fstat(fd, &info)) return io_error("read", path);
  if (!S_ISREG(info.st_mode))
    return status_new(HLOW_IO, "cannot read %s: it is %s", path,
                      S_ISDIR(info.st_mode) ? "a directory" : "not a regular file");
  if (!info.st_size) return NULL;
  void *data =
      mmap(NULL, info.st_size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_PRIVATE, fd, 0);
  if (data == MAP_FAILED) return io_error("map", path);
  *out = (Bytes){data, info.st_size};
  return NULL;
}

Status *file_map(Arena *arena, const char *path, bool writable, Bytes *out) {
  Bytes *mapping = NEW(arena, Bytes);
  mapping->data = arena_strdup(arena, "");
  arena_defer(arena, unmap, mapping);
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return io_error("read", path);
  Status *status = map_descriptor(fd, path, writable, mapping);
  close(fd);
  *out = *mapping;
  return status;
}

void file_release_pages(Bytes part) {
  size_t into_page = (uintptr_t)part.data % sysconf(_SC_PAGESIZE);
  if (part.size) madvise(part.data - into_page, part.size + into_page, MADV_DONTNEED);
}

static Status *fill_and_close(FILE *file, const char *path, Status *(*write)(FILE *, const void *),
                              const void *context) {
  Status *status = write(file, context);
  if (!status && (fflush(file) || ferror(file))) status = io_error("write", path);
  if (fclose(file) && !status) status = io_error("write", path);
  return status;
}

Status *file_replace(const char *path, Status *(*write)(FILE *file, const void *context),
                     const void *context) {
  struct stat old;
  bool exists = stat(path, &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    FILE *stream = fopen(path, "we");
    return stream ? fill_and_close(stream, path, write, context) : io_error("write", path);
  }

  // Renaming onto a symbolic link would replace the link and not its file.
  char resolved[PATH_MAX], draft[PATH_MAX + 48];
  const char *target = exists && realpath(path, resolved) ? resolved : path;
  static atomic_uint serial;
  snprintf(draft, sizeof draft, "%s.%d-%u.part", target, (int)getpid(), serial++);
  FILE *file = fopen(draft, "wxe");
  if (!file) return io_error("write", path);
  if (exists) fchmod(fileno(file), old.st_mode & 0777);
  Status *status = fill_and_close(file, path, write, context);
  if (!status && rename(draft, target)) status = io_error("write", path);
  if (status) unlink(draft);
  return status;
}
