// Writing a zip of stored entries.
#pragma once

#include "base/file.h"

typedef struct {
  const char *name;
  Bytes header, body;  // Its contents are one and then the other.
} ZipPart;

// Writes the whole file, or on failure leaves `path` as it was.
Status *zip_save(const char *path, const ZipPart *parts, int count);
