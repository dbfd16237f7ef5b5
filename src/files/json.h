// JSON documents that an arena owns, and the values that go in them.
#pragma once

#include <jansson.h>

#include "base/json_load.h"

// `text` may hold any one value. `what` names it in the message if it does not. The arena holds
// the reference.
Status *json_parse(Arena *arena, Bytes text, const char *what, json_t **out);
// The text with each integer that is no int64 turned into a string of its digits.
Bytes json_quote_wide_integers(Arena *arena, Bytes text);
// The text of an object, in which the members with these keys are null if they were arrays or
// objects. That spares the time to parse them. The keys end with NULL.
Bytes json_without(Arena *arena, Bytes text, const char *const *keys);
// json_parse for a string within a document. NULL if it is no string or holds no JSON.
json_t *json_parse_string(Arena *arena, const json_t *string);
// Just past the string whose opening quote is at `at`, in text that is yet to be parsed.
const char *json_string_end(const char *at, const char *end);
const char *json_nest_end(const char *at, const char *end);  // The same for an array or an object.
// Whether json_unpack could read it. If that is for lack of memory, it takes the arena's jump.
bool json_extract(Arena *arena, json_t *json, const char *format, ...);

// Jansson answers a failed allocation with NULL, and takes NULL as a failure in turn. These take
// over both values, and give back the first, or NULL if either is missing.
json_t *json_push(json_t *array, json_t *item);
json_t *json_put(json_t *object, const char *key, json_t *value);

// JSON has no infinity or NaN, so those are the strings that PyTorch writes for them.
json_t *json_from_float(double value);
bool json_to_float(const json_t *json, double *out);
// Jansson has no integers of 2^63 or more, so those are strings of digits.
json_t *json_from_uint(uint64_t value);
bool json_to_uint(const json_t *json, uint64_t *out);
// A number, a bool or a string. Anything else gives null.
json_t *json_from_datum(const hlow_datum *datum);
bool json_to_datum(const json_t *json, hlow_datum *datum);  // Its kind is set already.
json_t *json_from_shape(const hlow_tensor *tensor);
// Refuses a dtype or a shape that no tensor can have. The tensor has no data.
Status *json_to_tensor(Arena *arena, const char *dtype, const json_t *shape, hlow_tensor *out);
