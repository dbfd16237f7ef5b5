// Jansson's parser does not survive a failed allocation: it drops characters, or aborts. Its
// allocator can only be replaced for the whole process. So hlow looks first whether there is room.
#include "base/json_load.h"

#include <stdlib.h>

static void release(void *json) { json_decref(json); }

json_t *json_keep(Arena *arena, json_t *json) {
  arena_defer(arena, release, json);
  return json;
}

// A string is in the lexer's buffer, which doubles as it grows, and then in the document.
static bool has_room(size_t text_size, size_t values) {
  enum { BYTES_FOR_A_VALUE = 512, BYTES_FOR_A_CHARACTER = 4 };
  void *volatile trial =
      malloc(BYTES_FOR_A_VALUE * (values + 1) + BYTES_FOR_A_CHARACTER * text_size);
  bool fits = trial;
  free(trial);
  return fits;
}

json_t *json_load_in(Arena *arena, Bytes text, size_t values, json_error_t *error) {
  if (!has_room(text.size, values)) arena_give_up(arena);
  json_t *json = json_loadb(text.data, text.size, JSON_DECODE_ANY, error);
  if (!json && !*error->text) arena_give_up(arena);  // It says nothing of a failed allocation.
  return json_keep(arena, json);
}
