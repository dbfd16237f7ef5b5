// The child of a fork() lacks the plugin's threads, so any call to it could wait for ever. There,
// what was made before is never given back to the plugin, and all else fails.
#pragma once

#include "base/status.h"

bool engine_was_forked(void);
Status *engine_check_process(void);
// Counts the plugins, and the threads that are loading one. Without any, a fork() does no harm.
void process_count_user(int change);
