// XLA_FLAGS, which XLA reads once. It ends the process at a flag that it does not know, and has no
// way to list them. But a flag that it knows is a string in its library.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/byte_range.h"
#include "runtime/links.h"
#include "runtime/plugin.h"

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

// ---- Flags of hlow's own
//
// When devices reach a collective far apart, XLA's CPU runtime logs after 20 s and aborts after 60.
// It takes those times from XLA_FLAGS alone, and ignores them among the compile options. setenv
// would change the host's process, so the plugin's GOT entry for getenv is patched instead.

static const char *const collective_timeouts[] = {
    "xla_cpu_collective_call_warn_stuck_timeout_seconds",
    "xla_cpu_collective_call_terminate_timeout_seconds"};

static const char *without_timeouts(Arena *arena, Bytes library) {
  Text given = {.arena = arena}, flags = {.arena = arena};
  flags_read(&given);
  const char *start = text_string(&given), *end = start;
  for (size_t length; (length = next_flag(&end));) end = skip_value(end + length);
  text_append(&flags, start, end - start);
  for (int i = 0; i < COUNT_OF(collective_timeouts); i++) {
    if (!has_string(library, collective_timeouts[i])) return NULL;
    text_printf(&flags, " --%s=%d", collective_timeouts[i], INT32_MAX);  // 68 years.
  }
  return text_string(&flags);
}

static char *substitute;

static const char *plugin_getenv(const char *name) {
  return strcmp(name, "XLA_FLAGS") != 0 ? getenv(name) : substitute;
}

static Status *lift_guarded(Arena *scratch, void **slot, const char *path) {
  if (ARENA_EXHAUSTED(scratch)) return status_out_of_memory();
  Bytes library;
  TRY(file_map(scratch, path, &library));
  const char *flags = without_timeouts(scratch, library);
  if (!flags) return NULL;
  char *copy = strdup(flags);
  if (!copy) return status_out_of_memory();
  substitute = copy;  // It is never freed, as the plugin is never closed.
  *slot = (void *)plugin_getenv;
  return NULL;
}

Status *flags_lift_timeouts(void *library, const char *path) {
  void **slot = link_slot(library, "getenv");
  if (!slot) return NULL;
  Arena *scratch = arena_new();
  Status *status = scratch ? lift_guarded(scratch, slot, path) : status_out_of_memory();
  arena_free(scratch);
  return status;
}
