// A string that grows in an arena. Start one as `Text text = {.arena = arena};`.
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "base/status.h"

typedef struct hlow_text {
  Arena *arena;
  char *data;
  size_t size, capacity;
} Text;

void text_append(Text *text, const char *data, size_t size);
#define TEXT_PUT(text, field) \
  text_append(text, (const char *)&(field), sizeof(field))  // Its bytes.
void text_add(Text *text, const char *string);
void text_int(Text *text, int64_t number);
__attribute__((format(printf, 2, 3))) void text_printf(Text *text, const char *format, ...);
// Appends `size` bytes for the caller to fill in.
char *text_extend(Text *text, size_t size);
const char *text_string(const Text *text);

// A copy of at most `length` bytes, which does not end within a character.
const char *text_cut(Arena *arena, const char *string, size_t length);

// Moves `*at` past any spaces, and past `token` if that comes next.
bool text_accept(const char **at, const char *token);

// Runs `write` on a text with an arena of its own, which hlow_text_free releases.
Status *text_produce(Status *(*write)(Text *text, const void *context), const void *context,
                     hlow_text **out);

// Appends `json`, indented, and takes over the reference. NULL counts as out of memory.
struct json_t;
Status *text_json(Text *text, struct json_t *json);
Status *text_json_compact(Text *text, struct json_t *json);  // The same on one line.
// JSON cannot hold text that is not UTF-8, so that is null, like none. NULL when out of memory.
struct json_t *json_text_or_null(const char *string);
