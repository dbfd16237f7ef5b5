// JSON values that the schema promises, checked because the archive is untrusted.
#include <string.h>

#include "pt2/reader.h"

bool reader_failed(const Reader *r) { return r->graph->status; }

void reader_damaged(Reader *r, const char *expected) {
  graph_fail(r->graph, HLOW_INVALID, "its graph is damaged: expected %s", expected);
}

bool reader_check(Reader *r, Status *status) {
  if (reader_failed(r))
    hlow_status_free(status);
  else
    r->graph->status = status;
  return !reader_failed(r);
}

const char *read_string(Reader *r, const json_t *json) {
  if (json_is_string(json)) return json_string_value(json);
  reader_damaged(r, "a string");
  return "";
}

bool is_wide_integer(const json_t *json) {
  const char *text = json_string_value(json);
  return text && strlen(text) >= strlen("9223372036854775808") &&
         !text[strspn(text, "-0123456789")];
}

int64_t read_int(Reader *r, const json_t *json) {
  // Python's bool is an int, and is sometimes saved as one.
  if (json_is_boolean(json)) return json_is_true(json);
  if (is_wide_integer(json))
    graph_fail(r->graph, HLOW_UNSUPPORTED,
               "it has the integer %.40s, which does not fit in 64 bits", json_string_value(json));
  if (!json_is_integer(json)) reader_damaged(r, "an integer");
  return json_integer_value(json);
}

double read_float(Reader *r, const json_t *json) {
  double value;
  if (!json_to_float(json, &value)) reader_damaged(r, "a float");
  return value;
}

bool read_bool(Reader *r, const json_t *json) {
  if (!json_is_boolean(json)) reader_damaged(r, "true or false");
  return json_is_true(json);
}

json_t *read_array(Reader *r, json_t *object, const char *key) {
  json_t *array = json_object_get(object, key);
  if (json_is_array(array)) return array;
  reader_damaged(r, arena_printf(r->scratch, "a list of %s", key));
  return NULL;
}

TaggedValue read_variant(Reader *r, json_t *json) {
  if (json_object_size(json) != 1) {
    reader_damaged(r, "an object with one key");
    return (TaggedValue){"", NULL};
  }
  void *only = json_object_iter(json);
  return (TaggedValue){json_object_iter_key(only), json_object_iter_value(only)};
}

bool variant_is(TaggedValue variant, const char *tag) { return !strcmp(variant.tag, tag); }
