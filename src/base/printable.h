// Text from a file, made safe to show on a terminal.
#pragma once

#include "base/arena.h"

// The number of bytes in the character at `at`, which is before `end`. 0 unless it is safe to show:
// valid UTF-8, and no control, line break or change of direction.
size_t printable_length(const char *at, const char *end);
// A copy with the bytes of all other characters written as \x1b. Its lines are indented, so that
// none can pass for the start of another message.
const char *printable_copy(Arena *arena, const char *string);
