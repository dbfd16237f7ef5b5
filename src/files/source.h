// Opening a file, a pipe or an unzipped folder, and telling from its contents what it is.
#pragma once

#include "files/format.h"
#include "files/zip.h"

// The entries by which PyTorch's zips are known.
#define ARCHIVE_MARK "archive_format"
#define ARCHIVE_MARK_OF_2_7 "serialized_exported_program.json"
#define SAVED_MARK "data.pkl"

typedef struct {
  Format format;
  ByteRange bytes;
  Zip *zip;  // NULL unless it is a zip, or the folder that one was unzipped into.
} Source;

// What is read into memory lasts as long as `arena`. The zip and the files last as long as
// `scratch`.
Status *source_open(Arena *arena, Arena *scratch, const char *path, Source *out);
