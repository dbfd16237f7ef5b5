// A plugin's library, which a process loads once and keeps.
#pragma once

#include "base/text.h"
#include "pjrt/pjrt.h"
#include "pjrt/platform.h"

typedef struct {
  const PJRT_Api *api;
  // Its file and its flags as they were then. Later changes to either do not reach it.
  const char *identity;
} Plugin;

// `path` is absolute. Only one thread at a time may call it.
Status *plugin_load(const char *path, const Platform *platform, const Plugin **out);

// Adds to an error, if there is one, that it came as the plugin started.
Status *plugin_start_failure(Status *status, const char *path);

// ---- flags.c

// Appends what XLA_FLAGS holds, or the file that it names does.
void flags_read(Text *text);
// Refuses those for which XLA would end the process, as far as its library's bytes tell.
Status *flags_check(Arena *arena, const char *path);
// How much of a value of XLA_FLAGS comes before the first word at which XLA stops reading.
size_t flags_length(const char *flags);
