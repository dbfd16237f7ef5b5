// Open addressing with linear probing.
#include "base/map.h"

#include <string.h>

typedef struct MapEntry {
  const void *key;  // NULL in a free entry.
  size_t size;
  uint64_t hash;
  void *value;
} MapEntry;

static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
  hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93U;
  return hash ^ hash >> 32;
}

uint64_t hash_bytes(uint64_t seed, const void *data, size_t size) {
  const char *bytes = data;
  uint64_t hash = mix(seed, size), word;
  for (; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
    memcpy(&word, bytes, sizeof word);
    hash = mix(hash, word);
  }
  word = 0;
  if (size) memcpy(&word, bytes, size);
  return mix(hash, word);
}

static MapEntry *probe(const Map *map, uint64_t hash, const void *key, size_t size) {
  for (size_t i = hash;; i++) {
    MapEntry *entry = &map->entries[i & (map->capacity - 1)];
    if (!entry->key) return entry;
    if (entry->hash == hash && entry->size == size && (!size || !memcmp(entry->key, key, size)))
      return entry;
  }
}

static void grow(Map *map) {
  Map larger = *map;
  larger.capacity = map->capacity ? 4 * map->capacity : 16;
  larger.entries = NEW_ARRAY(map->arena, MapEntry, larger.capacity);
  for (size_t i = 0; i < map->capacity; i++) {
    const MapEntry *entry = &map->entries[i];
    if (entry->key) *probe(&larger, entry->hash, entry->key, entry->size) = *entry;
  }
  *map = larger;
}

void *map_get(const Map *map, const void *key, size_t size) {
  return map->count ? probe(map, hash_bytes(0, key, size), key, size)->value : NULL;
}

void **map_slot(Map *map, const void *key, size_t size) {
  if (4 * map->count >= 3 * map->capacity) grow(map);
  uint64_t hash = hash_bytes(0, key, size);
  MapEntry *entry = probe(map, hash, key, size);
  if (!entry->key) {
    *entry = (MapEntry){arena_copy(map->arena, key, size, 1), size, hash, NULL};
    map->count++;
  }
  return &entry->value;
}

void *map_get_string(const Map *map, const char *key) { return map_get(map, key, strlen(key)); }
void **map_slot_string(Map *map, const char *key) { return map_slot(map, key, strlen(key)); }
