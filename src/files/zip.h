// Reading a zip that lies in memory.
#pragma once

#include "base/file.h"
#include "base/map.h"

typedef struct {
  const char *name;
  uint64_t size, packed_size;
  uint64_t header;  // The offset of its local header.
  uint32_t crc;
  bool stored;   // Not compressed, so that its contents lie within the zip's own bytes.
  Bytes opened;  // The contents, once they have been asked for.
} ZipEntry;

typedef struct {
  Bytes bytes;
  uint64_t position;
  void *handle;
  VEC(ZipEntry) entries;  // The files, without directories, in the zip's order.
  Map by_name;
} Zip;

// The zip lasts until the arena is freed, and `bytes` must too.
Status *zip_open(Arena *arena, Bytes bytes, Zip **out);

ZipEntry *zip_find(const Zip *zip, const char *name);  // NULL if there is none.
// The first folder, with its slash, that holds a file of this name. "" is the top, NULL is nowhere.
const char *zip_folder_of(const Zip *zip, const char *name);

// An entry's contents: in place and untouched if they are stored, or else inflated into the arena.
Status *zip_map(Arena *arena, Zip *zip, ZipEntry *entry, Bytes *out);
// The same, but it verifies the checksum of stored contents too, which reads them all.
Status *zip_read(Arena *arena, Zip *zip, ZipEntry *entry, Bytes *out);
