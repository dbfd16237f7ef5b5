// The data of an input file, and the readers that fill it in.
#pragma once

#include "files/saved.h"

typedef struct {
  const char *name;
  hlow_datum datum;
} BundleEntry;

typedef struct {
  const char *name, *reason;
} SkippedEntry;

typedef struct hlow_bundle {
  Arena *arena;
  VEC(BundleEntry) entries;
  VEC(SkippedEntry) skipped;
} Bundle;

// `name` may be NULL. It and `datum` must point into the bundle's arena.
void bundle_add(Bundle *bundle, const char *name, hlow_datum datum);
// Takes over the status of reading an entry. It gives NULL, and notes the entry as skipped, if that
// is of a sort that hlow does not read and has a name, so that no other takes its position.
Status *bundle_skip(Bundle *bundle, const char *name, Status *status);

// `copy` is as in storage_fetch.
Status *bundle_read_safetensors(Bundle *bundle, ByteRange bytes, PrivateCopy *copy);
// Every entry must be a tensor with a name of its own. Each gets a checksum.
Status *bundle_save_safetensors(const Bundle *bundle, const char *path);
Status *bundle_read_saved(Bundle *bundle, const Saved *saved);
Status *bundle_save_torch(const Bundle *bundle, const char *path);
