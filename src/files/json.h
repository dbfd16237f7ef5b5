// JSON documents that an arena owns.
#pragma once

#include <jansson.h>

#include "base/file.h"

// `text` may hold any one value. `what` names it in the message if it does not.
Status *json_parse(Arena *arena, Bytes text, const char *what, json_t **out);
// The same for a string within a document. NULL if it is no string or holds no JSON.
json_t *json_parse_string(Arena *arena, const json_t *string);
