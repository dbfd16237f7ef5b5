// Reads the form that graph_json.h describes. Errors stick to the graph, whose builders check
// whatever is not checked here.
#include <string.h>

#include "base/nibbles.h"
#include "graph/entries.h"
#include "saved/custom.h"
#include "saved/graph_json.h"

typedef struct {
  Graph *graph;
  Arena *scratch;
  VEC(Origin) places;
  Map blocks;               // From a block's number in the file to its hlow_block.
  PrivateCopy *unpacks_to;  // NULL in the body of a custom operator.
} Reader;

static bool expect(const Reader *r, bool holds, const char *what) {
  if (!holds) graph_fail(r->graph, HLOW_INVALID, "its graph is damaged: expected %s", what);
  return !r->graph->status;
}

static const json_t *list_at(const Reader *r, const json_t *object, const char *key) {
  const json_t *list = json_object_get(object, key);
  expect(r, json_is_array(list), key);
  return list;
}

static const char *string_at(const json_t *object, const char *key) {
  return json_string_value(json_object_get(object, key));
}

// A position below `count`, or with `least` -1 perhaps none.
static int read_position(const Reader *r, const json_t *json, int least, size_t count) {
  json_int_t position = json_integer_value(json);
  bool fits = json_is_integer(json) && position >= least && position < (json_int_t)count;
  return expect(r, fits, "a position that exists") ? (int)position : least;
}

static hlow_value read_value(const Reader *r, const json_t *json) {
  return read_position(r, json, HLOW_NO_VALUE, r->graph->values.count);
}

static const hlow_value *read_values(const Reader *r, const json_t *list) {
  hlow_value *values = NEW_ARRAY(r->scratch, hlow_value, json_array_size(list));
  for (size_t i = 0; i < json_array_size(list); i++)
    values[i] = read_value(r, json_array_get(list, i));
  return values;
}

static int read_choice(const Reader *r, const json_t *json, const char *const *names, int count) {
  for (int i = 0; i < count && json_is_string(json); i++)
    if (!strcmp(json_string_value(json), names[i])) return i;
  expect(r, false, "a kind or a role that exists");
  return 0;
}

static DType read_dtype(const Reader *r, const json_t *json) {
  if (!json || json_is_null(json)) return HLOW_NO_DTYPE;
  DType dtype = json_is_string(json) ? dtype_named(json_string_value(json)) : HLOW_NO_DTYPE;
  expect(r, dtype, "a dtype");
  return dtype;
}

static double read_float(const Reader *r, const json_t *json) {
  double value;
  expect(r, json_to_float(json, &value), "a float");
  return value;
}

// ---- Values

static hlow_size read_size(const Reader *r, const json_t *json) {
  expect(r, json_is_integer(json) || json_is_string(json), "a size");
  return (hlow_size){json_integer_value(json), json_string_value(json)};
}

static const hlow_size *read_sizes(const Reader *r, const json_t *list, size_t count) {
  hlow_size *sizes = NEW_ARRAY(r->scratch, hlow_size, count);
  for (size_t i = 0; i < count; i++) sizes[i] = read_size(r, json_array_get(list, i));
  return sizes;
}

static hlow_type read_type(const Reader *r, const json_t *json) {
  const json_t *shape = json_array_get(json, 2), *strides = json_array_get(json, 3);
  size_t rank = json_array_size(shape);
  return (hlow_type){read_choice(r, json_array_get(json, 0), KIND_NAMES, COUNT_OF(KIND_NAMES)),
                     read_dtype(r, json_array_get(json, 1)),
                     (int)rank,
                     read_sizes(r, shape, rank),
                     json_is_null(strides) ? NULL : read_sizes(r, strides, rank),
                     read_size(r, json_array_get(json, 4)),
                     read_size(r, json_array_get(json, 5))};
}

static void declare_values(const Reader *r, const json_t *root) {
  const json_t *listed = list_at(r, root, "types"), *item;
  hlow_type *types = NEW_ARRAY(r->scratch, hlow_type, json_array_size(listed));
  size_t i;
  json_array_foreach(listed, i, item) types[i] = read_type(r, item);
  json_array_foreach(list_at(r, root, "values"), i, item) {
    int type = read_position(r, json_array_get(item, 1), 0, json_array_size(listed));
    if (r->graph->status) return;
    graph_value(r->graph, json_string_value(json_array_get(item, 0)), &types[type]);
  }
}

// ---- Steps

static hlow_arg read_list(const Reader *r, const json_t *json);

static hlow_arg read_arg(const Reader *r, const json_t *json) {
  const json_t *inner;
  if (json_is_null(json)) return (hlow_arg){HLOW_ARG_NONE};
  if (json_is_integer(json)) return (hlow_arg){HLOW_ARG_INT, .integer = json_integer_value(json)};
  if (json_is_boolean(json)) return (hlow_arg){HLOW_ARG_BOOL, .integer = json_is_true(json)};
  if (json_is_string(json)) return (hlow_arg){HLOW_ARG_STRING, .string = json_string_value(json)};
  if ((inner = json_object_get(json, "value")))
    return (hlow_arg){HLOW_ARG_VALUE, .value = read_value(r, inner)};
  if ((inner = json_object_get(json, "float")))
    return (hlow_arg){HLOW_ARG_FLOAT, .real = read_float(r, inner)};
  if ((inner = json_object_get(json, "uint"))) {
    hlow_arg arg = {HLOW_ARG_UINT};
    expect(r, json_to_uint(inner, &arg.unsigned_integer), "an unsigned integer");
    return arg;
  }
  if ((inner = json_object_get(json, "dtype")))
    return (hlow_arg){HLOW_ARG_DTYPE, .dtype = read_dtype(r, inner)};
  if ((inner = json_object_get(json, "complex")))
    return (hlow_arg){HLOW_ARG_COMPLEX, .parts = {read_float(r, json_array_get(inner, 0)),
                                                  read_float(r, json_array_get(inner, 1))}};
  if (!(inner = json_object_get(json, "block"))) return read_list(r, json);
  json_int_t number = json_integer_value(inner);
  const hlow_block *block = map_get(&r->blocks, &number, sizeof number);
  return (hlow_arg){HLOW_ARG_BLOCK, .block = block ? *block : 0};
}

static hlow_arg read_list(const Reader *r, const json_t *json) {
  const json_t *list = json_is_array(json) ? json : list_at(r, json, "items"), *item;
  hlow_arg *items = NEW_ARRAY(r->scratch, hlow_arg, json_array_size(list));
  size_t i;
  json_array_foreach(list, i, item) {
    items[i] = read_arg(r, item);
    items[i].name = json_string_value(json_array_get(json_object_get(json, "names"), i));
  }
  return (hlow_arg){HLOW_ARG_LIST, .list = {items, json_array_size(list)}};
}

static void read_places(Reader *r, const json_t *root) {
  const json_t *item;
  size_t i;
  json_array_foreach(list_at(r, root, "places"), i, item) {
    Arena *arena = r->graph->arena;
    Origin place = {
        .file = origin_text(arena, json_string_value(json_array_get(item, 0)), SIZE_MAX),
        .line = (int)json_integer_value(json_array_get(item, 1)),
        .source = origin_text(arena, json_string_value(json_array_get(item, 2)), SIZE_MAX)};
    VEC_PUSH(r->scratch, r->places, place);
  }
}

static void read_node(const Reader *r, const json_t *json) {
  Graph *graph = r->graph;
  hlow_arg args = read_list(r, json_object_get(json, "args"));
  const json_t *results = list_at(r, json, "results");
  int place = read_position(r, json_object_get(json, "place"), 0, r->places.count);
  graph_node(
      graph,
      &(hlow_node){HLOW_NODE_SIZE, string_at(json, "op"), string_at(json, "name"), args.list.items,
                   args.list.count, read_values(r, results), json_array_size(results),
                   .default_dtype = read_dtype(r, json_object_get(json, "default_dtype")),
                   .module = string_at(json, "module")});
  if (graph->status) return;
  const Block *block = &graph->blocks.at[graph->open_block];
  Origin *origin = &block->nodes.at[block->nodes.count - 1].origin;
  origin->file = r->places.at[place].file;
  origin->line = r->places.at[place].line;
  origin->source = r->places.at[place].source;
}

static void read_steps(Reader *r, const json_t *owner);

static void read_block(Reader *r, const json_t *json) {
  const json_t *parameters = list_at(r, json, "parameters");
  graph_begin_block(r->graph, read_values(r, parameters), json_array_size(parameters));
  read_steps(r, json);
  hlow_arg results = read_list(r, json_object_get(json, "results"));
  hlow_block block = graph_end_block(r->graph, results.list.items, results.list.count);
  json_int_t number = json_integer_value(json_object_get(json, "block"));
  *map_slot(&r->blocks, &number, sizeof number) = COPY_ARRAY(r->scratch, hlow_block, &block, 1);
}

static void read_steps(Reader *r, const json_t *owner) {
  const json_t *steps = list_at(r, owner, "steps");
  for (size_t i = 0; i < json_array_size(steps) && !r->graph->status; i++) {
    const json_t *step = json_array_get(steps, i);
    if (json_object_get(step, "block"))
      read_block(r, step);
    else
      read_node(r, step);
  }
}

// ---- Weights and inputs

static Map index_store(Arena *arena, const Bundle *store) {
  Map index = {arena};
  for (int i = 0; i < store->entries.count; i++)
    *map_slot_string(&index, store->entries.at[i].name) = &store->entries.at[i].datum.tensor;
  return index;
}

// As stored, a complex128 is a pair of float64.
static bool is_stored_as(const hlow_tensor *wanted, const hlow_tensor *stored) {
  bool pairs = wanted->dtype == HLOW_COMPLEX128;
  return stored->dtype == (pairs ? HLOW_FLOAT64 : wanted->dtype) &&
         stored->rank == wanted->rank + pairs && (!pairs || stored->shape[wanted->rank] == 2) &&
         !memcmp(stored->shape, wanted->shape, wanted->rank * sizeof(int64_t));
}

static Status *unpack(Arena *arena, PrivateCopy *copy, const hlow_tensor *stored,
                      hlow_tensor *out) {
  hlow_tensor packed = nibbles_type(arena, out);
  if (!is_stored_as(&packed, stored))
    return status_new(
        HLOW_INVALID, "it is stored as %s, but the program needs %s, or its 4 bits packed as %s",
        host_describe(arena, stored), host_describe(arena, out), host_describe(arena, &packed));
  return private_copy_unpack(copy, host_span(stored), host_numel(out), out->shape[out->rank - 1],
                             &out->data);
}

// `copy` is NULL for a tensor that cannot be packed. One that may be can also be replaced by int8.
static Status *find_tensor(Arena *arena, const json_t *json, const Map *store, PrivateCopy *copy,
                           hlow_tensor *out) {
  const char *dtype = string_at(json, "dtype"), *key = string_at(json, "key");
  TRY(json_to_tensor(arena, dtype ? dtype : "None", json_object_get(json, "shape"), out));
  if (!key) return NULL;
  const hlow_tensor *stored = map_get_string(store, key);
  if (!stored) return status_new(HLOW_INVALID, "the safetensors file lacks %s", key);
  const json_t *bits = json_object_get(json, "bits");
  if (bits && !(copy && json_integer_value(bits) == 4 && out->dtype == HLOW_INT8 && out->rank &&
                host_numel(out)))
    return status_new(HLOW_INVALID,
                      "its graph is damaged: only int8 weights are packed, in 4 bits");
  if (bits && !is_stored_as(out, stored)) return unpack(arena, copy, stored, out);
  if (!is_stored_as(out, stored))
    return status_new(HLOW_INVALID, "it is stored as %s, but the program needs %s",
                      host_describe(arena, stored), host_describe(arena, out));
  out->data = stored->data;
  return NULL;
}

static hlow_tensor read_tensor(const Reader *r, const json_t *json, const Map *store,
                               PrivateCopy *copy, const char *name) {
  hlow_tensor tensor = {0};
  if (expect(r, name, "a name"))
    r->graph->status =
        status_prefix(find_tensor(r->scratch, json, store, copy, &tensor), "%s", name);
  return tensor;
}

// Ties the latest weight, which has no data, to an earlier one that has none either.
static void read_tie(const Reader *r, const json_t *tied_to) {
  if (!tied_to || r->graph->status) return;
  Weight *weights = r->graph->weights.at, *last = &weights[r->graph->weights.count - 1];
  json_int_t first = json_is_integer(tied_to) ? json_integer_value(tied_to) : -1;
  bool fits = first >= 0 && first < last - weights && weights_alike(last, &weights[first]) &&
              !last->port.sample->tensor.data && !weights[first].port.sample->tensor.data;
  if (!expect(r, fits, "an earlier weight of the same type to be tied to")) return;
  last->tied_to = weights[first].tied_to;
  last->serial = weights[first].serial;
}

static void read_weight(const Reader *r, const json_t *json, const Map *store) {
  const char *name = string_at(json, "name");
  hlow_tensor data = read_tensor(r, json_object_get(json, "data"), store, r->unpacks_to, name);
  hlow_role role = read_choice(r, json_object_get(json, "role"), ROLE_NAMES, COUNT_OF(ROLE_NAMES));
  if (json_is_false(json_object_get(json, "persistent"))) role = HLOW_ROLE_TRANSIENT_BUFFER;
  graph_weight(r->graph, name, role, read_value(r, json_object_get(json, "value")), &data,
               DATA_IN_ARENA);
  read_tie(r, json_object_get(json, "tied_to"));
}

static hlow_datum read_sample(const Reader *r, const json_t *json, const Map *store,
                              const char *name) {
  const json_t *is = json_object_get(json, "is");
  hlow_datum sample = {
      read_choice(r, json_object_get(json, "kind"), KIND_NAMES, COUNT_OF(KIND_NAMES))};
  if (sample.kind == HLOW_KIND_TENSOR)
    sample.tensor = read_tensor(r, is, store, NULL, name);
  else
    expect(r, json_to_datum(is, &sample), "a sample of its kind");
  return sample;
}

static void read_input(const Reader *r, const json_t *json, const Map *store) {
  const json_t *given = json_object_get(json, "sample");
  const char *name = string_at(json, "name");
  hlow_datum sample = json_is_object(given) ? read_sample(r, given, store, name) : (hlow_datum){0};
  graph_input(r->graph, name, read_value(r, json_object_get(json, "value")),
              json_is_object(given) ? &sample : NULL, DATA_IN_ARENA);
}

// ---- The whole

static void read_conditions(const Reader *r, const json_t *root) {
  json_t *item;
  size_t i;
  json_array_foreach(list_at(r, root, "bounds"), i, item) {
    const char *size;
    json_int_t min, max;
    if (expect(r, !json_unpack(item, "[s I I]", &size, &min, &max), "a bound"))
      graph_bound(r->graph, size, min, max);
  }
  json_array_foreach(list_at(r, root, "guards"), i, item) {
    if (expect(r, json_is_string(item), "a guard")) graph_guard(r->graph, json_string_value(item));
  }
}

static void read_outputs(const Reader *r, const json_t *root) {
  hlow_arg outputs = read_list(r, json_object_get(root, "outputs"));
  for (size_t i = 0; i < outputs.list.count; i++) graph_output(r->graph, &outputs.list.items[i]);
  const json_t *item;
  size_t i;
  json_array_foreach(list_at(r, root, "write_backs"), i, item) {
    graph_write_back(r->graph, read_value(r, json_array_get(item, 0)),
                     read_value(r, json_array_get(item, 1)));
  }
}

static Status *read_body(Graph *body, Arena *scratch, json_t *json, const Stores *stores) {
  if (ARENA_EXHAUSTED(body->arena)) return status_out_of_memory();
  return graph_from_json(body, scratch, json, &(Stores){stores->samples, stores->samples, true});
}

static Status *read_bodies(const Reader *r, const json_t *list, const Stores *stores, Bodies *out) {
  Arena *arena = r->graph->arena;
  json_t *item;
  size_t i;
  json_array_foreach(list, i, item) {
    Graph *body;
    TRY(hlow_graph_new(&body));
    arena_defer(arena, graph_release, body);
    TRY(read_body(body, r->scratch, json_object_get(item, "graph"), stores));
    const json_t *args = json_object_get(item, "args");
    json_t *copy = json_keep(arena, json_deep_copy(args));
    if (args && !copy) return status_out_of_memory();
    VEC_PUSH(arena, out->all, (Body){copy, body});
  }
  return NULL;
}

static Status *read_custom_ops(const Reader *r, const json_t *list, const Stores *stores) {
  size_t count = json_array_size(list);
  Bodies *bodies = NEW_ARRAY(r->graph->arena, Bodies, count);
  for (size_t i = 0; i < count; i++)
    TRY(read_bodies(r, json_object_get(json_array_get(list, i), "bodies"), stores, &bodies[i]));
  while (count--) {
    const json_t *op = json_array_get(list, count);
    bool decomposes = json_is_array(json_object_get(op, "bodies"));
    TRY(graph_declare(
        r->graph,
        &(hlow_custom_op){HLOW_CUSTOM_OP_SIZE, string_at(op, "schema"), string_at(op, "target"),
                          decomposes ? custom_replay : NULL, &bodies[count]},
        true));
  }
  return NULL;
}

// All that comes before the steps.
static void read_opening(const Reader *r, const json_t *json, const Stores *stores) {
  Graph *graph = r->graph;
  Map weights = index_store(r->scratch, &stores->weights);
  Map samples = index_store(r->scratch, &stores->samples);
  graph->torch_version = arena_strdup(graph->arena, string_at(json, "torch_version"));
  graph->packing = (uint16_t)json_integer_value(json_object_get(json, "packing"));
  for (hlow_side side = HLOW_INPUTS; side <= HLOW_OUTPUTS; side++)
    graph_set_tree(graph, side, json_string_value(json_array_get(list_at(r, json, "trees"), side)));
  read_conditions(r, json);
  declare_values(r, json);
  const json_t *item;
  size_t i;
  json_array_foreach(list_at(r, json, "weights"), i, item) read_weight(r, item, &weights);
  json_array_foreach(list_at(r, json, "inputs"), i, item) read_input(r, item, &samples);
}

Status *graph_rest_from_json(Graph *graph, Arena *scratch, const json_t *json) {
  Reader r = {graph, scratch, .blocks = {scratch}};
  read_places(&r, json);
  read_steps(&r, json);
  read_outputs(&r, json);
  return graph_finish(graph);
}

Status *graph_from_json(Graph *graph, Arena *scratch, json_t *json, const Stores *stores) {
  Reader r = {graph, scratch, .unpacks_to = stores->of_body ? NULL : graph->stored};
  read_opening(&r, json, stores);
  TRY(graph_rest_from_json(graph, scratch, json));
  return read_custom_ops(&r, json_object_get(json, "custom_ops"), stores);
}

Status *graph_outline_from_json(Graph *graph, Arena *scratch, const json_t *json,
                                const Stores *stores, GraphValues *before) {
  Reader r = {graph, scratch, .blocks = {scratch}, .unpacks_to = graph->stored};
  read_opening(&r, json, stores);
  *before = graph->values;
  graph->values.at = COPY_ARRAY(graph->arena, GraphValue, graph->values.at, graph->values.count);
  for (int i = 0; i < graph->values.count; i++) graph->values.at[i].defined = true;
  read_outputs(&r, json);
  memset(&graph->blocks, 0, sizeof graph->blocks);
  return graph_finish(graph);
}
