// Reads XLA_FLAGS in the plugin's stead, with the same syntax.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/os/links.h"
#include "target/xla/xla.h"

#define SPACES " \t\r\n"

// The variable has the flags themselves, or names a file that does.
static Status *read_flags(Arena *arena, const char **out) {
  const char *value = getenv("XLA_FLAGS");
  *out = value ? value + strspn(value, SPACES) : "";
  if (!**out || **out == '-') return NULL;
  Bytes file;
  Status *status = file_read(arena, value, &file);
  if (!status) *out = arena_strndup(arena, file.data, file.size);
  return status_prefix(status, "XLA_FLAGS must begin with -- or name a file");
}

// What follows an equals sign. Within double quotes, a backslash escapes the next character.
static const char *read_value(Arena *arena, const char **at) {
  Text value = {.arena = arena};
  const char *c = *at;
  if (*c == '"' || *c == '\'') {
    char quote = *c++;
    for (; *c && *c != quote; c++) text_append(&value, c += quote == '"' && *c == '\\' && c[1], 1);
    *at = c + (*c != '\0');
  } else {
    text_append(&value, c, strcspn(c, SPACES));
    *at = c + value.size;
  }
  return text_string(&value);
}

// An option spells a truth as Python does.
static const char *option_value(const char *value) {
  return !strcasecmp(value, "true") ? "True" : !strcasecmp(value, "false") ? "False" : value;
}

Status *xla_flags_as_options(Arena *arena, const char *ignored, CompileOptions *options) {
  const char *at;
  TRY(read_flags(arena, &at));
  for (at += strspn(at, SPACES); *at == '-'; at += strspn(at, SPACES)) {
    at += strspn(at, "-");
    size_t length = strcspn(at, "=" SPACES);
    if (!length) break;  // "--" ends the flags, as a word with no dash does.
    CompileOption option = {arena_strndup(arena, at, length), "True"};
    at += length;
    if (*at == '=') {
      at++;
      option.value = option_value(read_value(arena, &at));
    }
    if (strncmp(option.name, ignored, strlen(ignored)) != 0) VEC_PUSH(arena, *options, option);
  }
  return NULL;
}

// A plugin that has started has read the flags, and never does so again.
bool xla_replace_getenv(const PluginLibrary *plugin, Getenv *replacement) {
  if (plugin->library.was_loaded || plugin->is_initialized) return false;
  void **link = os_link(plugin->library.handle, "getenv");
  if (link) *link = (void *)replacement;
  return link;
}

const char *xla_getenv(const char *name, const char *flags) {
  return strcmp(name, "XLA_FLAGS") != 0 ? getenv(name) : flags;
}
