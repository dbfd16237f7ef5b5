// Finding a plugin's file.
#pragma once

#include "base/arena.h"
#include "base/status.h"

// `plugin` and `search_path` are as in hlow_engine_options. The path is absolute.
Status *plugin_locate(Arena *arena, const char *plugin, const char *search_path, const char **path);
