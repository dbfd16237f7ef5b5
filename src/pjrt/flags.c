// XLA_FLAGS, which XLA reads once. It ends the process at a flag that it does not know, and has no
// way to list them. But a flag that it knows is a string in its library.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/byte_range.h"
#include "pjrt/plugin.h"

#define SPACES " \t\r\n"

// The variable's value, unless that is empty or has the flags themselves.
static const char *named_file(void) {
  const char *value = getenv("XLA_FLAGS");
  return value && *value && value[strspn(value, SPACES)] != '-' ? value : NULL;
}

void flags_read(Text *text) {
  const char *value = getenv("XLA_FLAGS");
  Bytes file = {0};
  if (named_file())
    hlow_status_free(file_read(text->arena, value, &file));
  else if (value)
    text_add(text, value);
  if (file.size) text_append(text, file.data, file.size);
}

static const char *skip_value(const char *at) {
  if (at[0] != '=' || (at[1] != '"' && at[1] != '\'')) return at + strcspn(at, SPACES);
  char quote = at[1];
  for (at += 2; *at && *at != quote; at++) at += quote == '"' && at[0] == '\\' && at[1];
  return at + (*at != '\0');
}

static bool has_string(Bytes library, const char *string) {
  return memmem(library.data, library.size, string, strlen(string) + 1);
}

// Moves to the next flag and gives the length of its name. As XLA does, it stops at "--" and at the
// first word that has no dash, and then gives 0.
static size_t next_flag(const char **at) {
  *at += strspn(*at, SPACES);
  size_t length = strcspn(*at, "=" SPACES);
  return **at != '-' || (length == 2 && (*at)[1] == '-') ? 0 : length;
}

static Status *check_names(Arena *arena, const char *at, Bytes library, const char *path) {
  for (size_t length; (length = next_flag(&at)); at = skip_value(at + length)) {
    const char *flag = arena_strndup(arena, at, length);
    if (flag[1] != '-' || !has_string(library, flag + 2))
      return status_new(HLOW_ENGINE, "XLA_FLAGS has %s, which %s does not know; take it out", flag,
                        path);
  }
  return NULL;
}

size_t flags_length(const char *flags) {
  const char *end = flags;
  for (size_t length; (length = next_flag(&end));) end = skip_value(end + length);
  return end - flags;
}

Status *flags_check(Arena *arena, const char *path) {
  Text flags = {.arena = arena};
  flags_read(&flags);
  if (!flags.size && !named_file()) return NULL;
  Bytes library;
  TRY(file_map(arena, path, &library));
  if (!has_string(library, "xla_dump_to")) return NULL;  // XLA is not in it.
  if (named_file() && access(named_file(), R_OK))
    return status_new(HLOW_ENGINE,
                      "XLA_FLAGS must begin with -- or name a file, but cannot read '%s': %s",
                      named_file(), strerror(errno));
  return check_names(arena, text_string(&flags), library, path);
}
