// Nodes, their arguments and results, and the subgraphs that higher-order operators take.
#include <inttypes.h>
#include <string.h>

#include "base/limits.h"
#include "pt2/reader.h"

// ---- Names

Scope scope_new(Reader *r, json_t *graph) { return (Scope){r, graph, {r->scratch}, {r->scratch}}; }

static hlow_value assign(Scope *scope, const char *name, hlow_value value) {
  *map_slot_string(&scope->values, name) =
      COPY_ARRAY(scope->reader->scratch, hlow_value, &value, 1);
  return value;
}

hlow_value scope_find(Scope *scope, const char *name) {
  const hlow_value *value = map_get_string(&scope->values, name);
  if (value) return *value;
  refuse_wrapper(scope, name);
  graph_fail(scope->reader->graph, HLOW_INVALID, "its graph is damaged: nothing defines %s", name);
  return HLOW_NO_VALUE;
}

json_t *scope_tensor_meta(const Scope *scope, const char *name) {
  json_t *meta = json_object_get(json_object_get(scope->graph, "tensor_values"), name);
  return document_shared(&scope->reader->document, meta);
}

static hlow_value declare(Scope *scope, const char *name, const hlow_type *type) {
  if (reader_failed(scope->reader)) return HLOW_NO_VALUE;
  return assign(scope, name, graph_value(scope->reader->graph, name, type));
}

hlow_value scope_declare_tensor(Scope *scope, const char *name) {
  hlow_type type = read_tensor_type(scope->reader, scope_tensor_meta(scope, name));
  return declare(scope, name, &type);
}

void scope_declare_token(Scope *scope, const char *name) { assign(scope, name, HLOW_NO_VALUE); }

hlow_value scope_declare(Scope *scope, json_t *argument, const char **name) {
  static const struct {
    const char *tag, *table;
    hlow_kind kind;
  } numbers[] = {{"as_sym_int", "sym_int_values", HLOW_KIND_INT},
                 {"as_sym_bool", "sym_bool_values", HLOW_KIND_BOOL},
                 {"as_sym_float", "sym_float_values", HLOW_KIND_FLOAT}};
  Reader *r = scope->reader;
  TaggedValue v = read_variant(r, argument);
  *name = NULL;
  if (variant_is(v, "as_optional_tensor")) v = read_variant(r, v.value);
  if (variant_is(v, "as_tensor"))
    return scope_declare_tensor(scope, *name = read_string(r, json_object_get(v.value, "name")));
  for (int i = 0; i < COUNT_OF(numbers); i++) {
    if (!variant_is(v, numbers[i].tag) || !json_object_get(v.value, "as_name")) continue;
    *name = read_string(r, json_object_get(v.value, "as_name"));
    json_t *symbolic = json_object_get(json_object_get(scope->graph, numbers[i].table), *name);
    hlow_type type = read_number_type(r, numbers[i].kind, symbolic);
    return declare(scope, *name, &type);
  }
  return HLOW_NO_VALUE;
}

// ---- Arguments

static hlow_arg read_tagged(Scope *scope, TaggedValue v);

static hlow_arg reference(Scope *scope, const json_t *name) {
  hlow_value value = scope_find(scope, read_string(scope->reader, name));
  if (value == HLOW_NO_VALUE) return (hlow_arg){HLOW_ARG_NONE};
  return (hlow_arg){HLOW_ARG_VALUE, .value = value};
}

static hlow_arg string(const char *text) { return (hlow_arg){HLOW_ARG_STRING, .string = text}; }

static hlow_arg integer(Reader *r, const json_t *json) {
  hlow_arg wide = {HLOW_ARG_UINT};
  if (is_wide_integer(json) && json_to_uint(json, &wide.unsigned_integer)) return wide;
  return (hlow_arg){HLOW_ARG_INT, .integer = read_int(r, json)};
}

static const char *operator_name(const char *target) {
  static const char prefix[] = "torch.ops.";
  return strncmp(target, prefix, strlen(prefix)) != 0 ? target : target + strlen(prefix);
}

static const char *device_name(Reader *r, const json_t *device) {
  const char *type = read_string(r, json_object_get(device, "type"));
  const json_t *index = json_object_get(device, "index");
  if (!json_is_integer(index)) return type;
  return arena_printf(r->scratch, "%s:%" PRId64, type, read_int(r, index));
}

static hlow_arg read_list(Scope *scope, const char *item_tag, const json_t *array) {
  if (!json_is_array(array)) reader_damaged(scope->reader, "a list");
  size_t count = json_array_size(array);
  hlow_arg *items = NEW_ARRAY(scope->reader->scratch, hlow_arg, count);
  for (size_t i = 0; i < count; i++)
    items[i] = read_tagged(scope, (TaggedValue){item_tag, json_array_get(array, i)});
  return (hlow_arg){HLOW_ARG_LIST, .list = {items, count}};
}

// A dict becomes a list whose items have names.
static hlow_arg read_dict(Scope *scope, json_t *object) {
  hlow_arg *items = NEW_ARRAY(scope->reader->scratch, hlow_arg, json_object_size(object));
  size_t count = 0;
  const char *key;
  json_t *item;
  json_object_foreach(object, key, item) {
    items[count] = read_argument(scope, item);
    items[count++].name = key;
  }
  return (hlow_arg){HLOW_ARG_LIST, .list = {items, count}};
}

static hlow_block read_subgraph(const Scope *parent, json_t *json) {
  Reader *r = parent->reader;
  if (reader_failed(r)) return 0;
  Scope scope = scope_new(r, json);
  json_t *inputs = read_array(r, json, "inputs");
  hlow_value *parameters = NEW_ARRAY(r->scratch, hlow_value, json_array_size(inputs));
  for (size_t i = 0; i < json_array_size(inputs); i++) {
    // A constant is inlined where it is used, but still takes its place among the operands.
    const char *name;
    parameters[i] = scope_declare(&scope, json_array_get(inputs, i), &name);
  }
  graph_begin_block(r->graph, parameters, json_array_size(inputs));
  read_nodes(&scope);
  hlow_arg results = read_list(&scope, "argument", read_array(r, json, "outputs"));
  return graph_end_block(r->graph, results.list.items, results.list.count);
}

// The tag of a list's items. NULL if `v` is no list.
static const char *item_tag(TaggedValue v) {
  static const char *const lists[][2] = {
      {"as_ints", "as_int"},
      {"as_tensors", "as_tensor"},
      {"as_floats", "as_float"},
      {"as_bools", "as_bool"},
      {"as_strings", "as_string"},
      {"as_sym_ints", "argument"},
      {"as_sym_bools", "argument"},
      {"as_sym_floats", "argument"},
      {"as_optional_tensors", "argument"},
      {"as_nested_tensors", "as_tensors"},
      {"as_int_lists", "as_ints"},
      {"as_float_lists", "as_floats"},
  };
  for (int i = 0; i < COUNT_OF(lists); i++)
    if (variant_is(v, lists[i][0])) return lists[i][1];
  return NULL;
}

// The unions within an Argument reuse its tags, adding only as_name, so one function reads them
// all.
static bool holds_union(TaggedValue v) {
  return variant_is(v, "argument") || variant_is(v, "as_sym_int") || variant_is(v, "as_sym_bool") ||
         variant_is(v, "as_sym_float") || variant_is(v, "as_optional_tensor");
}

static hlow_arg read_tagged(Scope *scope, TaggedValue v) {
  Reader *r = scope->reader;
  json_t *json = v.value;
  if (variant_is(v, "as_tensor")) return reference(scope, json_object_get(json, "name"));
  if (variant_is(v, "as_int")) return integer(r, json);
  if (variant_is(v, "as_float")) return (hlow_arg){HLOW_ARG_FLOAT, .real = read_float(r, json)};
  if (variant_is(v, "as_bool")) return (hlow_arg){HLOW_ARG_BOOL, .integer = read_bool(r, json)};
  if (variant_is(v, "as_none")) return (hlow_arg){HLOW_ARG_NONE};
  if (variant_is(v, "as_name")) return reference(scope, json);
  if (item_tag(v)) return read_list(scope, item_tag(v), json);
  if (holds_union(v)) return read_argument(scope, json);
  if (variant_is(v, "as_string")) return string(read_string(r, json));
  if (variant_is(v, "as_device")) return string(device_name(r, json));
  if (variant_is(v, "as_layout")) return string(read_layout(r, json));
  if (variant_is(v, "as_memory_format")) return string(read_memory_format(r, json));
  if (variant_is(v, "as_operator")) return string(operator_name(read_string(r, json)));
  if (variant_is(v, "as_scalar_type"))
    return (hlow_arg){HLOW_ARG_DTYPE, .dtype = read_dtype(r, json)};
  if (variant_is(v, "as_complex"))
    return (hlow_arg){HLOW_ARG_COMPLEX, .parts = {read_float(r, json_object_get(json, "real")),
                                                  read_float(r, json_object_get(json, "imag"))}};
  if (variant_is(v, "as_graph"))
    return (hlow_arg){HLOW_ARG_BLOCK,
                      .block = read_subgraph(scope, json_object_get(json, "graph"))};
  if (variant_is(v, "as_string_to_argument")) return read_dict(scope, json);
  if (variant_is(v, "as_custom_obj"))
    graph_fail(r->graph, HLOW_UNSUPPORTED, "%s is a custom object; only tensors can be lowered",
               read_string(r, json_object_get(json, "name")));
  graph_fail(r->graph, HLOW_UNSUPPORTED, "it has an argument of the unknown kind %s", v.tag);
  return (hlow_arg){HLOW_ARG_NONE};
}

hlow_arg read_argument(Scope *scope, json_t *argument) {
  return read_tagged(scope, read_variant(scope->reader, argument));
}

// ---- Nodes

typedef struct {
  VEC(hlow_value) values;
  const char *first_name;
} Results;

static void add_result(Scope *scope, Results *results, hlow_value value, const char *name) {
  VEC_PUSH(scope->reader->scratch, results->values, value);
  if (!results->first_name) results->first_name = name;
}

static void read_result(Scope *scope, json_t *output, bool is_token, Results *results) {
  Reader *r = scope->reader;
  TaggedValue v = read_variant(r, output);
  const char *name;
  json_t *item;
  size_t i;
  if (is_token && variant_is(v, "as_tensor")) {
    scope_declare_token(scope, read_string(r, json_object_get(v.value, "name")));
    add_result(scope, results, HLOW_NO_VALUE, NULL);
  } else if (variant_is(v, "as_tensors")) {
    json_array_foreach(v.value, i, item) {
      name = read_string(r, json_object_get(item, "name"));
      add_result(scope, results, scope_declare_tensor(scope, name), name);
    }
  } else if (json_is_array(v.value)) {
    json_array_foreach(v.value, i, item) read_result(scope, item, false, results);
  } else {
    hlow_value value = scope_declare(scope, output, &name);
    add_result(scope, results, value, name);
  }
}

static const hlow_arg *read_named_arguments(Scope *scope, const json_t *inputs) {
  hlow_arg *args = NEW_ARRAY(scope->reader->scratch, hlow_arg, json_array_size(inputs));
  for (size_t i = 0; i < json_array_size(inputs); i++) {
    const json_t *input = json_array_get(inputs, i);
    const char *name = read_string(scope->reader, json_object_get(input, "name"));
    args[i] = read_argument(scope, json_object_get(input, "arg"));
    args[i].name = *name ? name : NULL;
  }
  return args;
}

// The length of a field that ends at a comma. A slice's commas, within brackets, do not count.
static size_t field_length(const char *field) {
  size_t length = 0;
  for (int depth = 0; field[length] && (depth > 0 || field[length] != ','); length++)
    depth += !!strchr("([", field[length]) - !!strchr(")]", field[length]);
  return length;
}

// Any number of nodes can share one stack, so one that is too long to read for each is left out.
static const char *stack_at(Reader *r, json_t *metadata, const char *key) {
  const json_t *stack = document_shared(&r->document, json_object_get(metadata, key));
  return json_string_length(stack) <= MOST_TRACE_BYTES ? json_string_value(stack) : NULL;
}

// The innermost module's path, from a stack that reads "key,path,class;key,path,class".
static const char *module_path(Reader *r, json_t *metadata) {
  const char *stack = stack_at(r, metadata, "nn_module_stack");
  if (!stack) return NULL;
  const char *last = strrchr(stack, ';'), *key = last ? last + 1 : stack,
             *comma = key + field_length(key);
  return *comma ? origin_text(r->scratch, comma + 1, field_length(comma + 1)) : NULL;
}

static const json_t *argument_at(const json_t *inputs, size_t index, const char *tag) {
  return json_object_get(json_object_get(json_array_get(inputs, index), "arg"), tag);
}

// Export records how a tensor subclass, such as a quantized weight of torchao's, reads its parts.
static void read_access(Scope *scope, const json_t *inputs, const json_t *outputs) {
  Reader *r = scope->reader;
  const char *wrapper =
      read_string(r, json_object_get(argument_at(inputs, 0, "as_tensor"), "name"));
  const char *attribute = read_string(r, argument_at(inputs, 1, "as_string"));
  const json_t *result = json_object_get(json_array_get(outputs, 0), "as_tensor");
  const char *name = read_string(r, json_object_get(result, "name"));
  hlow_value value = read_inner_tensor(scope, wrapper, attribute, name);
  if (value != HLOW_NO_VALUE) assign(scope, name, value);
}

static void read_node(Scope *scope, json_t *json) {
  Reader *r = scope->reader;
  hlow_node node = {HLOW_NODE_SIZE, operator_name(read_string(r, json_object_get(json, "target")))};
  const json_t *inputs = read_array(r, json, "inputs"), *outputs = read_array(r, json, "outputs");
  if (!strcmp(node.op, "export.access_subclass_inner_tensor.default")) {
    read_access(scope, inputs, outputs);
    return;
  }
  node.args = read_named_arguments(scope, inputs);
  node.arg_count = json_array_size(inputs);

  Results results = {0};
  bool has_token = !strcmp(node.op, "higher_order.with_effects");
  for (size_t i = 0; i < json_array_size(outputs); i++)
    read_result(scope, json_array_get(outputs, i), has_token && i == 0, &results);
  node.results = results.values.at;
  node.result_count = results.values.count;

  // Older releases do not name nodes.
  const char *name = json_string_value(json_object_get(json, "name"));
  node.name = name ? name : results.first_name;
  json_t *metadata = json_object_get(json, "metadata");
  node.module = module_path(r, metadata);
  node.stack_trace = stack_at(r, metadata, "stack_trace");
  if (!reader_failed(r)) graph_node(r->graph, &node);
}

void read_nodes(Scope *scope) {
  const json_t *nodes = read_array(scope->reader, scope->graph, "nodes");
  for (size_t i = 0; i < json_array_size(nodes) && !reader_failed(scope->reader); i++)
    read_node(scope, json_array_get(nodes, i));
}
