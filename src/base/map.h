// A hash table from byte strings to pointers. Start one as `Map map = {.arena = arena};`.
#pragma once

#include <stdint.h>

#include "base/arena.h"

typedef struct {
  Arena *arena;
  struct MapEntry *entries;
  size_t count, capacity;
} Map;

// Fast, and not cryptographic. Pass one hash as the seed of the next to chain them.
uint64_t hash_bytes(uint64_t seed, const void *data, size_t size);

// NULL if the key is absent.
void *map_get(const Map *map, const void *key, size_t size);
// Where the key's pointer is kept, until the next insertion. A new key is copied and holds NULL.
void **map_slot(Map *map, const void *key, size_t size);

void *map_get_string(const Map *map, const char *key);
void **map_slot_string(Map *map, const char *key);
