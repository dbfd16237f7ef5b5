// When devices reach a collective far apart, XLA's CPU runtime logs after 20 s and aborts after 60.
// It takes those times from XLA_FLAGS alone, and ignores them among the compile options. setenv
// would change the host's process, so the plugin's GOT entry for getenv is patched instead.
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "pjrt/plugin.h"
#include "target/cpu/cpu.h"
#include "target/cpu/links.h"

static const char *const collective_timeouts[] = {
    "xla_cpu_collective_call_warn_stuck_timeout_seconds",
    "xla_cpu_collective_call_terminate_timeout_seconds"};

static const char *without_timeouts(Arena *arena, Bytes library) {
  Text given = {.arena = arena}, flags = {.arena = arena};
  flags_read(&given);
  text_append(&flags, text_string(&given), flags_length(text_string(&given)));
  for (int i = 0; i < COUNT_OF(collective_timeouts); i++) {
    const char *name = collective_timeouts[i];
    if (!memmem(library.data, library.size, name, strlen(name) + 1)) return NULL;
    text_printf(&flags, " --%s=%d", name, INT32_MAX);  // 68 years.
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

Status *cpu_lift_timeouts(const PluginLibrary *library) {
  void **slot = link_slot(library->handle, "getenv");
  if (!slot) return NULL;
  Arena *scratch = arena_new();
  Status *status = scratch ? lift_guarded(scratch, slot, library->path) : status_out_of_memory();
  arena_free(scratch);
  return status;
}
