// Bytes that lie in memory or in a file. A file is read and never mapped: a mapping changes when
// the file is rewritten, and raises SIGBUS when it is cut short.
#pragma once

#include <sys/stat.h>

#include "base/file.h"

typedef struct {
  const char *path;
  int fd;            // -1 if each read opens `path`.
  struct stat info;  // From when it was opened.
} OpenFile;

typedef struct {
  OpenFile *file;  // NULL if the bytes are in memory, at `data`.
  char *data;
  uint64_t offset;  // In the file.
  size_t size;
} ByteRange;

// A whole regular file, which stays open until the arena is freed.
Status *range_open(Arena *arena, const char *path, ByteRange *out);
void file_close(void *open_file);  // As arena_defer takes it. Closing again does nothing.
// Gives back the descriptor, for one of the files of a folder that may have thousands.
Status *range_close(Arena *arena, ByteRange range);

ByteRange range_of(Bytes bytes);
ByteRange range_part(ByteRange whole, uint64_t offset, size_t size);  // It must lie within.
ByteRange range_head(ByteRange whole, size_t most);

// Each of these refuses a file that has changed since it was opened.
Status *range_check_unchanged(ByteRange range);
Status *range_copy(ByteRange range, void *to);
// Memory is given as it is. A file's bytes are copied into the arena, aligned as a tensor's are.
Status *range_read(Arena *arena, ByteRange range, Bytes *out);
// Shows all the bytes in order, a chunk at a time, with each chunk's offset in the file.
typedef Status *ChunkVisitor(void *context, Bytes chunk, uint64_t offset);
Status *range_visit(ByteRange range, ChunkVisitor *visit, void *context);

// Opens, reads and closes a whole file.
Status *file_read(Arena *arena, const char *path, Bytes *out);

// ---- Checksums

// The CRC-32 of zip and zlib. Start from 0.
uint32_t crc32_add(uint32_t crc, Bytes bytes);

// The CRC-32 that a file records for some of its bytes.
typedef struct {
  ByteRange range;
  uint32_t crc;
  const char *damage;  // What to say if it does not hold.
  bool verified;
} Checksum;

// Reads the range, unless an earlier call has. NULL, for no checksum, passes.
Status *checksum_verify(Checksum *checksum);
Status *checksum_compare(const Checksum *checksum, uint32_t found);
