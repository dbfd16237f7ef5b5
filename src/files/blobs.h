// A file of named byte strings, each with a checksum, and of facts about them in JSON.
//
//   the blobs, each aligned as a tensor is
//   the index   {"facts": ..., "blobs": {name: [offset, size, CRC-32]}}
//   24 bytes    the index's size and its CRC-32, each little-endian in 8 bytes, and "hlowblob"
#pragma once

#include "base/byte_range.h"
#include "base/map.h"
#include "files/json.h"

// ---- Reading. Once it is open, any thread may.

typedef struct {
  ByteRange file;
  const json_t *facts, *index;
  Bytes mapping;  // Empty unless it is mapped.
} Blobs;

Status *blobs_open(Arena *arena, ByteRange file, Blobs *out);
// The same file, in a mapping that lasts as long as this arena.
Status *blobs_map(Arena *arena, const Blobs *blobs, const Blobs **out);
int64_t blobs_size(const Blobs *blobs, const char *name);  // -1 if there is none.
// Refuses a damaged one. Unless the file is mapped it is read into `room`, which has its size.
Status *blobs_read(const Blobs *blobs, const char *name, void *room, Bytes *out);

typedef struct {
  const char *name;
  void *room;
  Bytes bytes;  // With no data unless it could be read.
} BlobRead;
// The same for many, on at most so many threads.
void blobs_read_all(const Blobs *blobs, BlobRead *reads, int count, int threads);

// ---- Writing

typedef struct {
  const char *name;
  Bytes bytes;
} Blob;

typedef struct {
  Map names;  // Start it with an arena.
  VEC(Blob) all;
} BlobList;

// The bytes must last until the list is saved. A second one of a name is ignored.
void blobs_add(BlobList *list, const char *name, Bytes bytes);
Status *blobs_save(const BlobList *list, json_t *facts, const char *path);
