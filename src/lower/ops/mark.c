// The operators with which a program marks where a composite begins and ends, a tensor at a time:
//   mark_tensor(Tensor x, str name, int pos, str id, bool is_input, attr=None) -> Tensor
// Unless text is being written they are aliases, and cost nothing.
#include <math.h>
#include <string.h>

#include "base/json_load.h"
#include "lower/composite.h"

// One use of a composite, as far as it has been marked.
typedef struct Use {
  struct Use *outer;  // One of the same name and id that is still open.
  Boundary boundary;
  Values inputs, results;
  VEC(Tensor *) aliases;  // Of the results.
  Value marks;            // What they read.
  int64_t position;       // Of the last mark.
} Use;

// ---- Attributes

// JSON has no words for infinity and NaN, which therefore come as {"float": "inf"}.
static Arg from_json(Call *c, const json_t *json) {
  if (json_is_boolean(json)) return as_bool(c, json_is_true(json));
  if (json_is_integer(json)) return as_int(c, json_integer_value(json));
  if (json_is_real(json)) return as_float(c, json_real_value(json));
  if (json_is_string(json)) return as_string(json_string_value(json));
  const char *word = json_string_value(json_object_get(json, "float"));
  if (word) return as_float(c, *word == 'n' ? NAN : *word == '-' ? -INFINITY : INFINITY);
  if (json_is_object(json)) invalid(c, "the attributes of a composite cannot nest");
  if (!json_is_array(json)) return AS_NONE;
  Args items = {0};
  for (size_t i = 0; i < json_array_size(json); i++)
    VEC_PUSH(c->b->arena, items, from_json(c, json_array_get(json, i)));
  return (Arg){ARG_LIST, .list = items};
}

// Floats are f32, as torch_xla writes them and their consumers expect.
static void add_json(Call *c, Text *text, const char *source) {
  size_t size = strlen(source);
  json_t *all = json_load_in(c->b->arena, (Bytes){(char *)source, size}, size, &(json_error_t){0}),
         *item;
  if (!json_is_object(all)) invalid(c, "the attributes of a composite must be a JSON object");
  const char *name;
  json_object_foreach(all, name, item) {
    Arg value = from_json(c, item);
    attribute_add(c, text, name, &value, HLOW_FLOAT32);
  }
}

// hlow's operator has JSON, and torch_xla's a list of pairs.
static const char *read_attributes(Call *c) {
  Text text = {.arena = c->b->arena};
  bool is_json = arg_named(c, "5")->kind == ARG_STRING;
  if (is_json) add_json(c, &text, arg_string(c, "5"));
  Args pairs = is_json ? (Args){0} : arg_list(c, "5");
  for (const Arg *pair = pairs.at; pair < pairs.at + pairs.count; pair++) {
    if (pair->kind == ARG_LIST && pair->list.count == 2 && pair->list.at[0].kind == ARG_STRING)
      attribute_add(c, &text, pair->list.at[0].string, &pair->list.at[1], HLOW_FLOAT32);
    else
      invalid(c, "the attributes of a composite must be pairs of a name and a value");
  }
  return text_string(&text);
}

// ---- Marks

// StableHLO asks for a namespace.
static bool is_composite_name(Arena *arena, const char *name) {
  Text written = {.arena = arena};
  ir_form_name(&written, name);
  const char *dot = strrchr(name, '.');
  return *text_string(&written) != '"' && *name != '_' && dot && dot[1] && !strstr(name, "..");
}

// Positions rise within the inputs and within the results of one use, so one that does not belongs
// to another. That lets a module be called again, and composites of one name nest.
static Use *use_for(Call *c, const char *name, bool is_input, int64_t position) {
  Arena *arena = c->b->arena;
  const char *key = arena_printf(arena, "%s %s", name, arg_string(c, "3"));
  void **slot = map_slot_string(&c->lowering->marks, key);
  Use *use = *slot;
  if (use && use->results.count && (is_input || position <= use->position)) use = use->outer;
  if (!use || (is_input && position <= use->position))
    use = COPY_ARRAY(arena, Use, (&(Use){use, {BOUNDARY_COMPOSITE, name, ""}}), 1);
  use->position = position;
  return *slot = use;
}

// Nothing says how many results there are. Each one makes the marks anew, for those before it too.
static Tensor *mark_result(Call *c, Use *use, Tensor *t) {
  Value x = tensor_read(t);
  if (arg_given(c, "5")) use->boundary.attributes = read_attributes(c);
  VEC_PUSH(c->b->arena, use->results, x);
  int last = VEC_PUSH(c->b->arena, use->aliases, marked_alias(t, x));
  Value marks = ir_mark_results(&use->boundary, use->results, use->inputs);
  for (int i = 0; i <= last; i++) {
    Tensor *alias = use->aliases.at[i];
    if (i == last || ir_same(alias->cached, ir_result(use->marks, i)))
      alias->cached = ir_result(marks, i);
  }
  use->marks = marks;
  return use->aliases.at[last];
}

static Value mark_tensor(Call *c) {
  Tensor *t = arg_alias(c, "0");
  if (!c->lowering->composites || c->b->scope->isolated) return result_alias(c, t);
  const char *name = arg_string(c, "1");
  if (!is_composite_name(c->b->arena, name))
    return invalid(c, "'%s' cannot name a composite; use words with a dot between, as in my.norm",
                   name);
  bool is_input = arg_bool(c, "4");
  Use *use = use_for(c, name, is_input, arg_int(c, "2"));
  if (!is_input) return result_alias(c, mark_result(c, use, t));
  Value marked = ir_mark_input(tensor_read(t), &use->boundary, use->inputs.count);
  VEC_PUSH(c->b->arena, use->inputs, marked);
  return result_alias(c, marked_alias(t, marked));
}

const Op mark_ops[] = {
    {"hlow.mark_tensor.default xla.mark_tensor.default", mark_tensor},
    {0},
};
