// Reading a pipe, as /dev/stdin and the shell's <(...) are.
#pragma once

#include "base/file.h"

bool pipe_exists(const char *path);
// Reads into writable memory that lasts as long as the arena. It stops early if the beginning
// shows that nothing will read the rest.
Status *pipe_read(Arena *arena, const char *path, Bytes *out);
