// What the targets whose plugins are built from XLA share.
#pragma once

#include "pjrt/platform.h"

// ---- flags.c. XLA ends the process at a flag in XLA_FLAGS that it does not know, or whose value
// it cannot read. As a compile option, the same flag is an ordinary error.

// Adds an option for each flag in XLA_FLAGS, or in the file that it names.
// JAX reads the same variable, so flags for another platform, which begin with `ignored`, are left
// out.
Status *xla_flags_as_options(Arena *arena, const char *ignored, CompileOptions *options);
// Points the plugin's getenv to a function that a target makes from xla_getenv.
typedef const char *Getenv(const char *name);
bool xla_replace_getenv(const PluginLibrary *plugin, Getenv *replacement);
// The environment as it is, but with `flags` for XLA_FLAGS.
const char *xla_getenv(const char *name, const char *flags);

// ---- log.c

// Keeps the plugin's log off standard error, unless TF_CPP_MIN_LOG_LEVEL is set.
bool xla_capture_log(const PluginLibrary *plugin);
// The latest error in a captured log, or "".
const char *xla_logged_error(Arena *arena);
