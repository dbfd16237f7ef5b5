// Reading files by mapping them, and writing them whole or not at all.
#pragma once

#include <stdio.h>

#include "base/arena.h"
#include "base/status.h"

typedef struct {
  char *data;
  size_t size;
} Bytes;

// Maps a file until the arena is freed. Writes to a `writable` mapping stay in this process.
Status *file_map(Arena *arena, const char *path, bool writable, Bytes *out);

// Gives back the memory behind part of a read-only mapping. It can still be read afterwards.
void file_release_pages(Bytes part);

// Lets `write` fill a new file beside `path`, and renames it into place if all went well. `write`
// need not check the stream for errors. A device or a pipe is written directly.
Status *file_replace(const char *path, Status *(*write)(FILE *file, const void *context),
                     const void *context);
