// Reads with pread, and after each read holds the file's size and time against those it had.
#include "base/byte_range.h"

#include <errno.h>
#include <fcntl.h>
#include <libdeflate.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A chunk stays in the L2 cache between being read, summed and written.
enum { CHUNK_SIZE = 256 << 10 };

// A named pipe in the place of a file must not block.
static int open_to_read(const char *path) { return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); }

void file_close(void *open_file) {
  OpenFile *file = open_file;
  if (file->fd >= 0) close(file->fd);
  file->fd = -1;
}

Status *range_open(Arena *arena, const char *path, ByteRange *out) {
  OpenFile *file = NEW(arena, OpenFile);
  *file = (OpenFile){arena_strdup(arena, path), -1};
  *out = (ByteRange){file};
  arena_defer(arena, file_close, file);
  file->fd = open_to_read(path);
  if (file->fd < 0 || fstat(file->fd, &file->info)) return file_error("read", path);
  if (!S_ISREG(file->info.st_mode))
    return status_new(HLOW_IO, "cannot read %s: it is %s", path,
                      S_ISDIR(file->info.st_mode) ? "a directory" : "not a regular file");
  out->size = file->info.st_size;
  return NULL;
}

// The process may change its directory before the next read.
Status *range_close(Arena *arena, ByteRange range) {
  char real[PATH_MAX];
  if (!realpath(range.file->path, real)) return file_error("read", range.file->path);
  range.file->path = arena_strdup(arena, real);
  file_close(range.file);
  return NULL;
}

ByteRange range_of(Bytes bytes) { return (ByteRange){.data = bytes.data, .size = bytes.size}; }

ByteRange range_part(ByteRange whole, uint64_t offset, size_t size) {
  return (ByteRange){whole.file, whole.file ? NULL : whole.data + offset, whole.offset + offset,
                     size};
}

ByteRange range_head(ByteRange whole, size_t most) {
  return range_part(whole, 0, whole.size < most ? whole.size : most);
}

// ---- Reading

static Status *changed(const OpenFile *file) {
  return status_new(HLOW_IO,
                    "%s has changed since hlow opened it; load it again once it has been written",
                    file->path);
}

// Not the time of the last change of status, which renaming and deleting move too.
static bool is_unchanged(const struct stat *then, const struct stat *now) {
  return then->st_dev == now->st_dev && then->st_ino == now->st_ino &&
         then->st_size == now->st_size && then->st_mtim.tv_sec == now->st_mtim.tv_sec &&
         then->st_mtim.tv_nsec == now->st_mtim.tv_nsec;
}

static Status *copy_from(int fd, ByteRange range, char *to) {
  for (size_t done = 0; done < range.size;) {
    ssize_t got =
        TEMP_FAILURE_RETRY(pread(fd, to + done, range.size - done, (off_t)(range.offset + done)));
    if (got < 0) return file_error("read", range.file->path);
    if (!got) return changed(range.file);
    done += got;
  }
  struct stat now;
  if (fstat(fd, &now)) return file_error("read", range.file->path);
  return is_unchanged(&range.file->info, &now) ? NULL : changed(range.file);
}

Status *range_copy(ByteRange range, void *to) {
  if (!range.file) {
    if (range.size) memcpy(to, range.data, range.size);
    return NULL;
  }
  if (range.file->fd >= 0) return copy_from(range.file->fd, range, to);
  int fd = open_to_read(range.file->path);
  if (fd < 0) return file_error("read", range.file->path);
  Status *status = copy_from(fd, range, to);
  close(fd);
  return status;
}

Status *range_check_unchanged(ByteRange range) { return range_copy(range_head(range, 0), NULL); }

Status *range_read(Arena *arena, ByteRange range, Bytes *out) {
  *out = (Bytes){range.file ? arena_alloc_aligned(arena, range.size) : range.data, range.size};
  return range.file ? range_copy(range, out->data) : NULL;
}

Status *range_visit(ByteRange range, ChunkVisitor *visit, void *context) {
  if (!range.file) return visit(context, (Bytes){range.data, range.size}, range.offset);
  char *buffer = malloc(CHUNK_SIZE);
  Status *status = buffer ? NULL : status_out_of_memory();
  while (!status && range.size) {
    ByteRange chunk = range_head(range, CHUNK_SIZE - range.offset % CHUNK_SIZE);
    status = range_copy(chunk, buffer);
    if (!status) status = visit(context, (Bytes){buffer, chunk.size}, chunk.offset);
    range = range_part(range, chunk.size, range.size - chunk.size);
  }
  free(buffer);
  return status;
}

Status *file_read(Arena *arena, const char *path, Bytes *out) {
  ByteRange range;
  Status *status = range_open(arena, path, &range);
  if (!status) status = range_read(arena, range, out);
  file_close(range.file);
  return status;
}

// ---- Checksums

// libdeflate's uses carry-less multiplication, and is several times as fast as zlib's.
uint32_t crc32_add(uint32_t crc, Bytes bytes) {
  return bytes.size ? libdeflate_crc32(crc, bytes.data, bytes.size) : crc;
}

static Status *add_chunk(void *crc, Bytes chunk, uint64_t offset) {
  (void)offset;
  *(uint32_t *)crc = crc32_add(*(uint32_t *)crc, chunk);
  return NULL;
}

Status *checksum_compare(const Checksum *checksum, uint32_t found) {
  return found == checksum->crc ? NULL : status_new(HLOW_INVALID, "%s", checksum->damage);
}

Status *checksum_verify(Checksum *checksum) {
  if (!checksum || checksum->verified) return NULL;
  uint32_t crc = 0;
  TRY(range_visit(checksum->range, add_chunk, &crc));
  TRY(checksum_compare(checksum, crc));
  checksum->verified = true;
  return NULL;
}
