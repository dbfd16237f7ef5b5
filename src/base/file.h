// Writing files whole or not at all. byte_range.h reads files.
#pragma once

#include <stdio.h>
#include <string.h>

#include "base/arena.h"
#include "base/status.h"

typedef struct {
  char *data;
  size_t size;
} Bytes;

static inline bool bytes_equal(Bytes a, Bytes b) {
  return a.size == b.size && (!a.size || !memcmp(a.data, b.data, a.size));
}

// For arena_defer. `mapping` points to the Bytes that mmap gave, which may be empty.
void file_unmap(void *mapping);

// Says that `verb`, such as "read", failed for the reason in errno.
Status *file_error(const char *verb, const char *path);
// Says that the contents cannot be read. `what` is a noun, such as "safetensors file".
Status *file_damaged(const char *what);

typedef Status *FileWriter(FILE *file, const void *context);  // It need not check for errors.

// Lets `write` fill a new file, which takes the place of the one that `path` leads to, and its
// mode, if all went well. A device, a pipe or a descriptor such as /dev/stdout is given the bytes
// instead.
Status *file_replace(const char *path, FileWriter *write, const void *context);
// The same for a name that is hlow's own. Whatever has it is replaced, a link too, and only the
// owner can write to the new file.
Status *file_install(const char *path, FileWriter *write, const void *context);
