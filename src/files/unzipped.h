// The folder that one of PyTorch's zips was unzipped into, seen as that zip.
#pragma once

#include "files/zip.h"

// The folder, at `path` or alone within it, that holds such a zip's entries. NULL if there is none.
const char *unzipped_find(Arena *scratch, const char *path);
// It reads only the beginning of each file.
Status *unzipped_open(Arena *scratch, const char *folder, Zip **out);
