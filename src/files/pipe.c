// Reads a pipe into pages that grow without being copied, and are aligned as a file's would be.
#include "files/pipe.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os/memory.h"
#include "files/format.h"

enum { FIRST_SIZE = 1 << 20, LARGEST_STEP = 1 << 28 };

bool pipe_exists(const char *path) {
  struct stat info;
  return !stat(path, &info) && S_ISFIFO(info.st_mode);
}

static bool grow(Bytes *pages) {
  size_t step = pages->size < LARGEST_STEP ? pages->size : LARGEST_STEP;
  size_t size = step ? pages->size + step : FIRST_SIZE;
  void *data = os_grow_pages(pages->data, pages->size, size);
  if (data) *pages = (Bytes){data, size};
  return data;
}

static Status *fill(int fd, const char *path, Bytes *pages, size_t *used) {
  for (;;) {
    if (*used == pages->size && *used && !format_has_reader(format_identify(*pages))) return NULL;
    if (*used == pages->size && !grow(pages)) return status_out_of_memory();
    ssize_t got = read(fd, pages->data + *used, pages->size - *used);
    if (!got) return NULL;
    if (got < 0 && errno != EINTR) return file_error("read", path);
    if (got > 0) *used += got;
  }
}

Status *pipe_read(Arena *arena, const char *path, Bytes *out) {
  Bytes *pages = NEW(arena, Bytes);
  arena_defer(arena, file_unmap, pages);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return file_error("read", path);
  size_t used = 0;
  Status *status = fill(fd, path, pages, &used);
  close(fd);
  *out = (Bytes){pages->data, used};
  if (status || used) return status;
  return status_new(HLOW_IO, "nothing came through the pipe %s, which can be read only once", path);
}
