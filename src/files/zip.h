// Reading a zip that lies in a file or in memory, whichever tool wrote it.
#pragma once

#include "base/map.h"
#include "files/storage.h"

typedef struct {
  const char *name;  // With forward slashes.
  uint64_t size, packed_size;
  uint64_t header;  // The offset of its local header.
  uint32_t crc;
  int method;  // 0 if it is stored, so that its contents lie within the zip's own bytes.
  bool encrypted;

  // These are known once the contents have been asked for.
  bool is_open, is_viewed;
  ByteRange contents;
  Checksum *checksum;  // What covers the contents. NULL if nothing does, or they are verified.
} ZipEntry;

typedef struct {
  Arena *arena;
  ByteRange bytes;
  bool inflated;       // The bytes came out of a compressed entry of another zip.
  Checksum *checksum;  // That of the entry of another zip that holds them. May be NULL.
  struct {
    char data[512];
    uint64_t start, size;
    bool failed;
  } window;  // The bytes that were read last, as records are read a field at a time.
  uint64_t position;
  void *handle;
  // In the zip's order, without directories and litter. Of two with one name, the later counts.
  VEC(ZipEntry *) entries;
  Map by_name;
} Zip;

// The zip lasts until the arena is freed, and `bytes` must too.
Status *zip_open(Arena *arena, ByteRange bytes, Zip **out);
// Opens a zip within a zip. Its bytes last as long as `arena`, and it as long as `scratch`.
Status *zip_open_entry(Arena *arena, Arena *scratch, Zip *outer, ZipEntry *entry, Zip **out);

// Presents parts that lie elsewhere as the entries of a zip.
Zip *zip_new(Arena *arena);
void zip_add(Zip *zip, const char *name, ByteRange contents);

// Whether a path is among what macOS and Windows leave beside people's files.
bool zip_is_litter(const char *path);

ZipEntry *zip_find(const Zip *zip, const char *name);  // NULL if there is none.
// The outermost folder, with its slash, that has a file of this name. "" is the top, NULL nowhere.
const char *zip_folder_of(const Zip *zip, const char *name);

// Where an entry's contents are: unread if they are stored, or else inflated into the arena.
Status *zip_locate(Arena *arena, Zip *zip, ZipEntry *entry, ByteRange *out);
// storage_fetch, with an entry as the storage.
Status *zip_tensor(Arena *arena, PrivateCopy *copy, Zip *zip, ZipEntry *entry, int64_t offset,
                   hlow_tensor *tensor);
// An entry's contents in memory, with their checksum verified.
Status *zip_read(Arena *arena, Zip *zip, ZipEntry *entry, Bytes *out);
// The same for what will be parsed. It refuses an entry that inflates as no real document does.
Status *zip_read_document(Arena *arena, Zip *zip, const ZipEntry *entry, Bytes *out);
