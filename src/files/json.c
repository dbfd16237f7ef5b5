// Ties Jansson's documents to arenas and its errors to statuses.
#include "files/json.h"

static void release(void *json) { json_decref(json); }

Status *json_parse(Arena *arena, Bytes text, const char *what, json_t **out) {
  json_error_t error;
  *out = json_loadb(text.data, text.size, JSON_DECODE_ANY, &error);
  if (!*out) return status_new(HLOW_INVALID, "%s is damaged: %s", what, error.text);
  arena_defer(arena, release, *out);
  return NULL;
}

json_t *json_parse_string(Arena *arena, const json_t *string) {
  json_t *json = json_loads(json_string_value(string), JSON_DECODE_ANY, NULL);
  if (json) arena_defer(arena, release, json);
  return json;
}
