// Steps from string to string through the text, and judges nothing: whatever it does not recognise
// it copies, for Jansson to accept or refuse.
#include "pt2/condense.h"

#include <string.h>

#include "base/map.h"
#include "base/text.h"
#include "graph/graph.h"

typedef struct {
  Document *document;
  Text out;
  Map seen;            // From a value's text to its index in `shared`.
  const char *copied;  // The text before this is already in `out`.
  const char *end;
  int64_t nodes;
} Condenser;

#define LOOKING_AT(c, at, literal) \
  ((c)->end - (at) >= (ptrdiff_t)sizeof(literal) && !memcmp(at, literal, sizeof(literal) - 1))

// Leaves the text from `start` to `stop` out.
static void skip(Condenser *c, const char *start, const char *stop) {
  text_append(&c->out, c->copied, start - c->copied);
  c->copied = stop;
}

// A value that does not parse is shared as NULL. So a trace through a file whose name is not
// Unicode is merely absent, and a damaged type is refused where it is used.
static const char *share(Condenser *c, const char *start, const char *stop) {
  Arena *arena = c->out.arena;
  int **index = (int **)map_slot(&c->seen, start, stop - start);
  if (!*index) {
    json_t *value;
    hlow_status_free(json_parse(arena, (Bytes){(char *)start, stop - start}, "", &value));
    *index = COPY_ARRAY(arena, int, &c->document->shared.count, 1);
    VEC_PUSH(arena, c->document->shared, value);
  }
  skip(c, start, stop);
  text_int(&c->out, **index);
  return stop;
}

static bool is_unused_key(const Condenser *c, const char *key) {
  return LOOKING_AT(c, key, "\"kind\"") || LOOKING_AT(c, key, "\"torch_fn\"") ||
         LOOKING_AT(c, key, "\"source_fn_stack\"") || LOOKING_AT(c, key, "\"from_node\"") ||
         LOOKING_AT(c, key, "\"is_param\"") ||
         LOOKING_AT(c, key, "\"is_hop_single_tensor_return\"");
}

// Drops a member that is not its object's first. A table may have any key, but its values are
// objects, and those stay.
static const char *drop(Condenser *c, const char *key, const char *value) {
  if (*value == '{' || *value == '[' || key - c->copied < 2 || key[-2] != ',') return value;
  const char *stop = *value == '"' ? json_string_end(value, c->end) : value;
  while (stop < c->end && *stop != ',' && *stop != '}') stop++;
  skip(c, key - 2, stop);
  return stop;
}

// Deals with the string at `at`, and with its value if it is a key of interest.
static const char *step(Condenser *c, const char *at) {
  const char *after = json_string_end(at, c->end);
  if (!LOOKING_AT(c, after, ": ")) return after;
  const char *value = after + 2;
  c->nodes += *value == '"' && LOOKING_AT(c, at, "\"target\"");
  if (*value == '"' &&
      (LOOKING_AT(c, at, "\"stack_trace\"") || LOOKING_AT(c, at, "\"nn_module_stack\"")))
    return share(c, value, json_string_end(value, c->end));
  // The digit tells a type from a table of values whose first is named dtype.
  if (LOOKING_AT(c, value, "{\"dtype\": ") && value[10] >= '0' && value[10] <= '9')
    return share(c, value, json_nest_end(value, c->end));
  return is_unused_key(c, at) ? drop(c, at, value) : value;
}

Status *document_parse(Arena *arena, Bytes text, const char *what, Document *out) {
  *out = (Document){0};
  Condenser c = {out, {.arena = arena}, {.arena = arena}, text.data, text.data + text.size};
  // Reserving all at once saves copies, and pages that stay unused cost nothing.
  text_extend(&c.out, text.size / 2);
  c.out.size = 0;
  for (const char *at = text.data; (at = memchr(at, '"', c.end - at));) at = step(&c, at);
  TRY(graph_check_node_count(c.nodes));  // Parsing so many would take gigabytes.
  text_append(&c.out, c.copied, c.end - c.copied);
  Bytes condensed = {c.out.data, c.out.size};
  Status *status = json_parse(arena, condensed, what, &out->root);
  if (hlow_status_code(status) != HLOW_INVALID) return status;
  hlow_status_free(status);
  // Python's integers have any width, though few documents need the pass that this takes.
  return json_parse(arena, json_quote_wide_integers(arena, condensed), what, &out->root);
}

json_t *document_shared(const Document *document, json_t *json) {
  if (!json_is_integer(json)) return json;
  json_int_t index = json_integer_value(json);
  return index >= 0 && index < document->shared.count ? document->shared.at[index] : NULL;
}
