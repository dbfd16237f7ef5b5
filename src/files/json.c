// Ties Jansson's documents to arenas and its errors to statuses.
#include "files/json.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "base/tensor.h"
#include "base/text.h"

const char *json_string_end(const char *at, const char *end) {
  while ((at = memchr(at + 1, '"', end - at - 1))) {
    size_t slashes = 0;
    while (*(at - 1 - slashes) == '\\') slashes++;
    if (slashes % 2 == 0) return at + 1;
  }
  return end;
}

const char *json_nest_end(const char *at, const char *end) {
  ptrdiff_t depth = 0;
  do {
    depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
    at = *at == '"' ? json_string_end(at, end) : at + 1;
  } while (depth && at < end);
  return at;
}

// Whoever walks a document recurses, and Jansson takes hundreds of bytes for each value.
static Status *check_limits(Bytes text, const char *what, size_t *count) {
  if (text.size > MOST_DOCUMENT_BYTES)
    return status_new(HLOW_UNSUPPORTED, "%s is past the limit of 2 GiB", what);
  int64_t depth = 0, values = 0;
  for (const char *at = text.data, *end = at + text.size; at < end;) {
    bool opens = *at == '[' || *at == '{';
    depth += opens - (*at == ']' || *at == '}');
    values += opens || *at == ',';
    if (depth > MOST_JSON_DEPTH)
      return status_new(HLOW_UNSUPPORTED, "%s is nested past the limit of %d levels", what,
                        MOST_JSON_DEPTH);
    at = *at == '"' ? json_string_end(at, end) : at + 1;
  }
  *count = values;
  if (values <= MOST_JSON_VALUES) return NULL;
  return status_new(HLOW_UNSUPPORTED, "%s is past the limit of %d values", what, MOST_JSON_VALUES);
}

Status *json_parse(Arena *arena, Bytes text, const char *what, json_t **out) {
  *out = NULL;
  size_t values = 0;
  TRY(check_limits(text, what, &values));
  json_error_t error;
  *out = json_load_in(arena, text, values, &error);
  return *out ? NULL : status_new(HLOW_INVALID, "%s is damaged: %s", what, error.text);
}

static bool is_wide_integer(const char *text, size_t length) {
  bool negative = *text == '-';
  const char *limit = negative ? "-9223372036854775808" : "9223372036854775807";
  for (size_t i = negative; i < length; i++)
    if (!isdigit((unsigned char)text[i])) return false;
  return length > strlen(limit) || (length == strlen(limit) && memcmp(text, limit, length) > 0);
}

// Jansson refuses the whole document for one such number.
Bytes json_quote_wide_integers(Arena *arena, Bytes text) {
  Text out = {arena};
  const char *copied = text.data, *end = text.data + text.size;
  for (const char *at = text.data; at < end;) {
    const char *start = at;
    if (*at == '"') {
      at = json_string_end(at, end);
      continue;
    }
    while (at < end && *at && strchr("0123456789+-.eE", *at)) at++;
    if (at == start) at++;
    if (!is_wide_integer(start, at - start)) continue;
    text_append(&out, copied, start - copied);
    text_printf(&out, "\"%.*s\"", (int)(at - start), start);
    copied = at;
  }
  text_append(&out, copied, end - copied);
  return (Bytes){out.data, out.size};
}

Bytes json_without(Arena *arena, Bytes text, const char *const *keys) {
  Text out = {arena};
  const char *copied = text.data, *end = text.data + text.size;
  bool is_unwanted = false;
  for (const char *at = text.data + (text.size > 0), *next; at < end; at = next) {
    bool opens = *at == '{' || *at == '[';
    next = opens ? json_nest_end(at, end) : *at == '"' ? json_string_end(at, end) : at + 1;
    if (*at == '"') is_unwanted = false;
    for (const char *const *key = keys; *at == '"' && *key; key++)
      is_unwanted |=
          next - at == (ptrdiff_t)strlen(*key) + 2 && !memcmp(at + 1, *key, strlen(*key));
    if (!opens || !is_unwanted) continue;
    text_append(&out, copied, at - copied);
    text_add(&out, "null");
    copied = next;
  }
  text_append(&out, copied, end - copied);
  return (Bytes){out.data, out.size};
}

json_t *json_parse_string(Arena *arena, const json_t *string) {
  json_t *json = NULL;
  Bytes text = {(char *)json_string_value(string), json_string_length(string)};
  if (text.data) hlow_status_free(json_parse(arena, text, "", &json));
  return json;
}

bool json_extract(Arena *arena, json_t *json, const char *format, ...) {
  json_error_t error;
  va_list args;
  va_start(args, format);
  bool fits = !json_vunpack_ex(json, &error, 0, format, args);
  va_end(args);
  if (!fits && json_error_code(&error) == json_error_out_of_memory) arena_give_up(arena);
  return fits;
}

json_t *json_push(json_t *array, json_t *item) {
  if (!json_array_append_new(array, item)) return array;
  json_decref(array);
  return NULL;
}

json_t *json_put(json_t *object, const char *key, json_t *value) {
  if (!json_object_set_new(object, key, value)) return object;
  json_decref(object);
  return NULL;
}

json_t *json_from_float(double value) {
  if (isfinite(value)) return json_real(value);
  return json_sprintf("%s%s", signbit(value) ? "-" : "", isnan(value) ? "NaN" : "Infinity");
}

bool json_to_float(const json_t *json, double *out) {
  *out = json_number_value(json);
  if (!json_is_string(json)) return json_is_number(json);
  const char *word = json_string_value(json);
  bool negative = *word == '-', infinite = !strcmp(word + negative, "Infinity");
  *out = copysign(infinite ? INFINITY : NAN, negative ? -1 : 1);
  return infinite || !strcmp(word + negative, "NaN");
}

json_t *json_from_uint(uint64_t value) { return json_sprintf("%ju", (uintmax_t)value); }

bool json_to_uint(const json_t *json, uint64_t *out) {
  const char *digits = json_string_value(json);
  if (!digits || !isdigit((unsigned char)*digits)) return false;
  char *end;
  errno = 0;
  *out = strtoull(digits, &end, 10);
  return !errno && !*end;
}

bool json_to_datum(const json_t *json, hlow_datum *datum) {
  if (datum->kind == HLOW_KIND_FLOAT) return json_to_float(json, &datum->real);
  if (datum->kind == HLOW_KIND_UINT) return json_to_uint(json, &datum->unsigned_integer);
  if (datum->kind == HLOW_KIND_STRING) return (datum->string = json_string_value(json));
  datum->integer = json_is_boolean(json) ? json_is_true(json) : json_integer_value(json);
  if (datum->kind == HLOW_KIND_INT) return json_is_integer(json);
  return datum->kind == HLOW_KIND_BOOL ? json_is_boolean(json) : datum->kind == HLOW_KIND_NONE;
}

json_t *json_from_datum(const hlow_datum *datum) {
  if (datum->kind == HLOW_KIND_UINT) return json_from_uint(datum->unsigned_integer);
  if (datum->kind == HLOW_KIND_INT) return json_integer(datum->integer);
  if (datum->kind == HLOW_KIND_BOOL) return json_boolean(datum->integer);
  if (datum->kind == HLOW_KIND_STRING) return json_string(datum->string);
  return datum->kind == HLOW_KIND_FLOAT ? json_from_float(datum->real) : json_null();
}

json_t *json_from_shape(const hlow_tensor *tensor) {
  json_t *shape = json_array();
  for (int d = 0; d < tensor->rank; d++) shape = json_push(shape, json_integer(tensor->shape[d]));
  return shape;
}

Status *json_to_tensor(Arena *arena, const char *dtype, const json_t *shape, hlow_tensor *out) {
  int64_t *sizes = NEW_ARRAY(arena, int64_t, json_array_size(shape));
  *out = (hlow_tensor){dtype_named(dtype), (int)json_array_size(shape), sizes};
  if (!out->dtype) return status_new(HLOW_UNSUPPORTED, "it has the dtype %s", dtype);
  bool whole = json_is_array(shape);
  for (int d = 0; d < out->rank; d++) {
    whole &= json_is_integer(json_array_get(shape, d));
    sizes[d] = json_integer_value(json_array_get(shape, d));
  }
  return whole ? host_validate(out) : status_new(HLOW_INVALID, "its shape is damaged");
}
