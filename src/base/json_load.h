// JSON that ends with an arena.
#pragma once

#include <jansson.h>

#include "base/file.h"

// Hands a reference to the arena, and returns it. NULL stays NULL.
json_t *json_keep(Arena *arena, json_t *json);

// NULL if `text` is not one JSON value. It has at most so many `values` within that one. When
// memory runs out it jumps, as any allocation in the arena does.
json_t *json_load_in(Arena *arena, Bytes text, size_t values, json_error_t *error);
