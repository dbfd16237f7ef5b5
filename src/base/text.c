// Growing strings, and the public text object.
#include "base/text.h"

#include <errno.h>
#include <jansson.h>
#include <string.h>

#include "base/file.h"
#include "base/json_load.h"

char *text_extend(Text *text, size_t size) {
  if (text->size + size >= text->capacity) {
    size_t capacity = 2 * (text->size + size) + 64;
    char *data = arena_alloc(text->arena, capacity, 1);
    if (text->size) memcpy(data, text->data, text->size);
    text->data = data;
    text->capacity = capacity;
  }
  text->size += size;
  return text->data + text->size - size;
}

void text_append(Text *text, const char *data, size_t size) {
  memcpy(text_extend(text, size), data, size);
}

void text_add(Text *text, const char *string) { text_append(text, string, strlen(string)); }

void text_int(Text *text, int64_t number) {
  char digits[20], *first = digits + sizeof digits;
  uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
  do *--first = (char)('0' + rest % 10);
  while (rest /= 10);
  if (number < 0) *--first = '-';
  text_append(text, first, digits + sizeof digits - first);
}

void text_printf(Text *text, const char *format, ...) {
  va_list args;
  va_start(args, format);
  text_add(text, arena_vprintf(text->arena, format, args));
  va_end(args);
}

const char *text_cut(Arena *arena, const char *string, size_t length) {
  length = strnlen(string, length);
  while (length && (string[length] & 0xc0) == 0x80) length--;
  return arena_strndup(arena, string, length);
}

bool text_accept(const char **at, const char *token) {
  *at += strspn(*at, " ");
  size_t length = strlen(token);
  if (strncmp(*at, token, length) != 0) return false;
  *at += length;
  return true;
}

const char *text_string(const Text *text) { return text->data ? text->data : ""; }

json_t *json_text_or_null(const char *string) {
  errno = 0;
  json_t *json = json_string(string);
  return json || errno == ENOMEM ? json : json_null();
}

static Status *dump(Text *text, json_t *json, size_t flags) {
  if (!json) return status_out_of_memory();
  json_keep(text->arena, json);
  flags |= JSON_ENSURE_ASCII;  // Otherwise C1 controls would reach the terminal.
  size_t size = json_dumpb(json, NULL, 0, flags);
  if (!size || !json_dumpb(json, text_extend(text, size), size, flags))
    return status_out_of_memory();
  text_add(text, "\n");
  return NULL;
}

Status *text_json(Text *text, json_t *json) { return dump(text, json, JSON_INDENT(2)); }
Status *text_json_compact(Text *text, json_t *json) { return dump(text, json, JSON_COMPACT); }

Status *text_produce(Status *(*write)(Text *text, const void *context), const void *context,
                     hlow_text **out) {
  *out = NULL;
  Arena *arena = arena_new();
  if (!arena) return status_out_of_memory();
  if (ARENA_EXHAUSTED(arena)) {
    arena_free(arena);
    return status_out_of_memory();
  }
  Text *text = NEW(arena, Text);
  text->arena = arena;
  Status *status = write(text, context);
  if (status)
    arena_free(arena);
  else
    *out = text;
  return status;
}

const char *hlow_text_data(const hlow_text *text) { return text_string(text); }
size_t hlow_text_size(const hlow_text *text) { return text->size; }

static Status *write_text(FILE *file, const void *context) {
  const Text *text = context;
  fwrite(text_string(text), 1, text->size, file);
  return NULL;
}

hlow_status *hlow_text_save(const hlow_text *text, const char *path) {
  return file_replace(path, write_text, text);
}

void hlow_text_free(hlow_text *text) {
  if (text) arena_free(text->arena);
}
