// Compiled programs on disk. Threads and processes can share a cache. Whatever goes wrong with it
// is a miss, never an error.
#pragma once

#include <stdatomic.h>

#include "base/file.h"

typedef struct {
  const char *directory;  // NULL when the cache is off.
  int64_t limit;          // In bytes.
  _Atomic int64_t slack;  // What may be written before the directory is measured again.
} Cache;

// An entry is found only if both parts match, byte for byte.
typedef struct {
  Bytes fingerprint;  // Everything but the program that decides what the compiler makes.
  Bytes program;
} CacheKey;

// `directory` is hlow_engine_options' cache_dir. Nothing is created until the first store.
Status *cache_init(Arena *arena, const char *directory, Cache *cache);
// `*value` lives as long as the arena.
bool cache_load(Arena *arena, const Cache *cache, CacheKey key, Bytes *value);
void cache_store(Arena *arena, Cache *cache, CacheKey key, Bytes value);
