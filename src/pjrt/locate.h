// Finding a plugin's file.
#pragma once

#include "pjrt/platform.h"

// Both give an absolute path. `search_path` is as in hlow_engine_options.
Status *plugin_find_installed(Arena *arena, const Platform *platform, const char *search_path,
                              const char **path);
Status *plugin_resolve(Arena *arena, const char *plugin, const char **path);
