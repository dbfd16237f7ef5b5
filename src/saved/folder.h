// The files of a saved program, which may not lead outside it.
#pragma once

#include "base/byte_range.h"

typedef struct {
  Arena *scratch;
  const char *path;  // As the user gave it.
  const char *root;  // Where its files really are, with a final slash.
} Folder;

// `main` is the file that makes the directory a program. Hugging Face's cache keeps a directory as
// links into a folder named blobs. If `main` leads to such a one, all the files belong there.
Status *folder_open(Arena *scratch, const char *path, const char *main, Folder *out);
// As range_open, but it refuses a link that leads elsewhere.
Status *folder_open_file(const Folder *folder, const char *name, ByteRange *out);
// The same, reading the whole file into `arena`.
Status *folder_read(const Folder *folder, Arena *arena, const char *name, Bytes *out);
