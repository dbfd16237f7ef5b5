// Builds a graph, checking that each value is defined once and before it is used.
#include "graph/graph.h"

#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "base/os/threads.h"

uint64_t serials_new(uint64_t count) {
  static _Atomic uint64_t next = 1;
  return atomic_fetch_add(&next, count);
}

static void release_status(void *graph) { hlow_status_free(((Graph *)graph)->status); }

Graph *graph_in(Arena *arena, atomic_int *references, PrivateCopy *stored, Serials *serials) {
  Graph *graph = NEW(arena, Graph);
  arena_defer(arena, release_status, graph);
  graph->arena = graph->formulas.arena = graph->traces.arena = arena;
  graph->weight_identities.arena = arena;
  graph->references = references;
  graph->stored = stored;
  graph->serials = serials;
  graph->sizes = size_pool_new(arena);
  VEC_PUSH(arena, graph->blocks, (Block){0});
  return graph;
}

const Graph *graph_retain(const Graph *graph) {
  atomic_fetch_add(graph->references, 1);
  return graph;
}

void graph_release(void *graph) { hlow_graph_free(graph); }

int graph_packing(const Graph *graph) {
  if (graph->packing) return graph->packing;
  const char *asked = getenv("ATEN_CPU_CAPABILITY");
  if (asked && !strcmp(asked, "avx512")) return 512;
  if (asked && !strcmp(asked, "avx2")) return 256;
  int bits = os_x86_vector_bits();
  if (!bits) return PACKED_ELSEWHERE;
  return asked && !strcmp(asked, "default") ? 128 : bits;
}

Graph *graph_share(Arena *arena, const Graph *original) {
  arena_defer(arena, graph_release, (Graph *)graph_retain(original));
  Graph *graph = COPY_ARRAY(arena, Graph, original, 1);
  graph->arena = arena;
  graph->references = NEW(arena, atomic_int);
  *graph->references = 1;
  return graph;
}

void graph_fail(Graph *graph, hlow_code code, const char *format, ...) {
  if (graph->status) return;
  va_list args;
  va_start(args, format);
  graph->status = status_vat(NULL, code, format, args);
  va_end(args);
}

static bool accepting(const Graph *graph) { return !graph->status && !graph->finished; }

static const char *keep_name(Graph *graph, const char *name) {
  if (name && strnlen(name, MOST_NAME_BYTES + 1) > MOST_NAME_BYTES)
    graph_fail(graph, HLOW_UNSUPPORTED, "a name is past the limit of %d bytes", MOST_NAME_BYTES);
  return arena_strdup(graph->arena, name);
}

static const char *name_or(Graph *graph, const char *name, const char *prefix, int index) {
  return name ? keep_name(graph, name) : arena_printf(graph->arena, "%s%d", prefix, index);
}

// ---- Values

static Size read_size(Graph *graph, hlow_size size) {
  if (!size.formula) return size_of(size.value);
  void **slot = map_slot_string(&graph->formulas, size.formula);
  if (!*slot) {
    Size parsed = size_parse(graph->sizes, size.formula);
    *slot = COPY_ARRAY(graph->arena, Size, &parsed, 1);
  }
  return *(Size *)*slot;
}

static const Size *read_sizes(Graph *graph, const hlow_size *sizes, int count) {
  Size *result = NEW_ARRAY(graph->arena, Size, count);
  for (int i = 0; i < count; i++) result[i] = read_size(graph, sizes[i]);
  return result;
}

static void record_type(Graph *graph, GraphValue *value, const hlow_type *type) {
  if ((unsigned)type->kind > HLOW_KIND_BOOL)
    graph_fail(graph, HLOW_INVALID, "%s is neither a tensor nor a number", value->name);
  value->kind = type->kind;
  if (type->kind == HLOW_KIND_INT) value->number = read_size(graph, type->number);
  if (type->kind != HLOW_KIND_TENSOR) return;
  if (!hlow_dtype_name(type->dtype))
    graph_fail(graph, HLOW_UNSUPPORTED, "%s has a dtype that hlow does not know", value->name);
  if (type->rank < 0 || type->rank > HLOW_MAX_RANK)
    graph_fail(graph, HLOW_UNSUPPORTED, "%s has %d dimensions, and the limit is %d", value->name,
               type->rank, HLOW_MAX_RANK);
  if (graph->status) return;
  value->dtype = type->dtype;
  value->rank = type->rank;
  value->shape = read_sizes(graph, type->shape, type->rank);
  if (type->strides) value->strides = read_sizes(graph, type->strides, type->rank);
  value->offset = read_size(graph, type->offset);
  for (int d = 0; d < type->rank; d++)
    if (value->shape[d].value < 0)
      graph_fail(graph, HLOW_INVALID, "%s has a negative size", value->name);
}

hlow_value graph_value(Graph *graph, const char *name, const hlow_type *type) {
  if (!accepting(graph)) return HLOW_NO_VALUE;
  GraphValue value = {name_or(graph, name, "value_", graph->values.count)};
  if (type) record_type(graph, &value, type);
  return VEC_PUSH(graph->arena, graph->values, value);
}

static GraphValue *declared(Graph *graph, hlow_value id) {
  if (id >= 0 && id < graph->values.count) return &graph->values.at[id];
  graph_fail(graph, HLOW_INVALID, "value %d was never declared", id);
  return NULL;
}

static GraphValue *define(Graph *graph, hlow_value id) {
  GraphValue *value = declared(graph, id);
  if (!value) return NULL;
  if (value->defined) graph_fail(graph, HLOW_INVALID, "%s is defined twice", value->name);
  value->defined = true;
  return value;
}

static void use(Graph *graph, hlow_value id) {
  GraphValue *value = declared(graph, id);
  if (value) value->used = true;
  if (value && !value->defined)
    graph_fail(graph, HLOW_INVALID, "%s is used before it is defined", value->name);
}

void graph_bound(Graph *graph, const char *symbol, int64_t min, int64_t max) {
  if (!accepting(graph)) return;
  Bound bound = {read_size(graph, (hlow_size){.formula = symbol}), {min, max}};
  VEC_PUSH(graph->arena, graph->bounds, bound);
}

void graph_guard(Graph *graph, const char *code) {
  if (accepting(graph)) VEC_PUSH(graph->arena, graph->guards, arena_strdup(graph->arena, code));
}

// ---- Nodes and blocks

static const hlow_arg *copy_args(Graph *graph, const hlow_arg *args, size_t count, int depth) {
  if (count > INT32_MAX) graph_fail(graph, HLOW_INVALID, "an argument is too long");
  if (depth > MOST_NESTING)
    graph_fail(graph, HLOW_UNSUPPORTED, "lists are nested past the limit of %d", MOST_NESTING);
  if (graph->status) return NULL;
  hlow_arg *copies = COPY_ARRAY(graph->arena, hlow_arg, args, count);
  for (hlow_arg *arg = copies; arg < copies + count; arg++) {
    arg->name = arg->name && *arg->name ? arena_strdup(graph->arena, arg->name) : NULL;
    if (arg->kind == HLOW_ARG_UINT && arg->integer >= 0) arg->kind = HLOW_ARG_INT;
    if (arg->kind == HLOW_ARG_VALUE) use(graph, arg->value);
    if (arg->kind == HLOW_ARG_STRING)
      arg->string = arena_strdup(graph->arena, arg->string ? arg->string : "");
    if (arg->kind == HLOW_ARG_LIST)
      arg->list.items = copy_args(graph, arg->list.items, arg->list.count, depth + 1);
    if (arg->kind == HLOW_ARG_BLOCK && (arg->block < 1 || arg->block >= graph->blocks.count ||
                                        graph->blocks.at[arg->block].parent != graph->open_block))
      graph_fail(graph, HLOW_INVALID, "block %d does not belong here", arg->block);
    if ((unsigned)arg->kind > HLOW_ARG_UINT)
      graph_fail(graph, HLOW_INVALID, "unknown kind of argument %d", arg->kind);
  }
  return copies;
}

// Many nodes share a traceback.
static Origin origin_of(Graph *graph, const char *stack_trace) {
  if (!stack_trace) return (Origin){0};
  void **slot = map_slot_string(&graph->traces, stack_trace);
  if (!*slot) {
    Origin origin = origin_from_trace(graph->arena, stack_trace);
    *slot = COPY_ARRAY(graph->arena, Origin, &origin, 1);
  }
  return *(Origin *)*slot;
}

Status *graph_check_node_count(int64_t count) {
  if (count <= MOST_NODES) return NULL;
  return status_new(HLOW_UNSUPPORTED, "the graph is past the limit of %d nodes", MOST_NODES);
}

void graph_node(Graph *graph, const hlow_node *node) {
  if (accepting(graph)) graph->status = graph_check_node_count(++graph->node_count);
  if (!node->op) graph_fail(graph, HLOW_INVALID, "a node has no operator");
  if (!accepting(graph)) return;
  GraphNode added = {
      .origin = origin_of(graph, node->stack_trace),
      .args = copy_args(graph, node->args, node->arg_count, 0),
      .arg_count = (int)node->arg_count,
      .results = COPY_ARRAY(graph->arena, hlow_value, node->results, node->result_count),
      .result_count = (int)node->result_count,
      .default_dtype = node->default_dtype,
  };
  added.origin.op = keep_name(graph, node->op);
  added.origin.node = keep_name(graph, node->name);
  if (node->module && *node->module)
    added.origin.module = origin_text(graph->arena, node->module, SIZE_MAX);
  for (int i = 0; i < added.result_count; i++) {
    const GraphValue *result =
        added.results[i] == HLOW_NO_VALUE ? NULL : define(graph, added.results[i]);
    if (result && !added.origin.node) added.origin.node = result->name;
  }
  VEC_PUSH(graph->arena, graph->blocks.at[graph->open_block].nodes, added);
}

static void add_results(Graph *graph, int block, const hlow_arg *results, size_t count) {
  const hlow_arg *copies = copy_args(graph, results, count, 0);
  for (size_t i = 0; copies && i < count; i++)
    VEC_PUSH(graph->arena, graph->blocks.at[block].results, copies[i]);
}

void graph_begin_block(Graph *graph, const hlow_value *parameters, size_t count) {
  if (!accepting(graph)) return;
  int depth = 0;
  for (int block = graph->open_block; block; block = graph->blocks.at[block].parent) depth++;
  if (depth == MOST_NESTING)
    graph_fail(graph, HLOW_UNSUPPORTED, "subgraphs are nested past the limit of %d", MOST_NESTING);
  for (size_t i = 0; i < count; i++)
    if (parameters[i] != HLOW_NO_VALUE) define(graph, parameters[i]);
  Block block = {COPY_ARRAY(graph->arena, hlow_value, parameters, count), (int)count,
                 .parent = graph->open_block};
  graph->open_block = VEC_PUSH(graph->arena, graph->blocks, block);
}

hlow_block graph_end_block(Graph *graph, const hlow_arg *results, size_t count) {
  int block = graph->open_block;
  if (!block) graph_fail(graph, HLOW_INVALID, "no block is open");
  if (!accepting(graph)) return 0;
  add_results(graph, block, results, count);
  graph->open_block = graph->blocks.at[block].parent;
  return block;
}

// ---- The signature

static hlow_port port_of_value(Graph *graph, const char *name, const GraphValue *value) {
  int64_t *shape = NEW_ARRAY(graph->arena, int64_t, value->rank);
  for (int d = 0; d < value->rank; d++)
    shape[d] = size_is_constant(value->shape[d]) ? value->shape[d].value : -1;
  return (hlow_port){name, value->kind, value->dtype, value->rank, shape};
}

static const hlow_datum *keep_datum(Graph *graph, const hlow_datum *datum, DataOwner owner) {
  Arena *arena = graph->arena;
  hlow_datum *kept = COPY_ARRAY(arena, hlow_datum, datum, 1);
  if (kept->kind == HLOW_KIND_STRING) kept->string = arena_strdup(arena, kept->string);
  if (kept->kind != HLOW_KIND_TENSOR || graph->status) return kept;
  hlow_tensor *t = &kept->tensor;
  if ((graph->status = host_validate(t))) return kept;
  if (owner == DATA_SNAPSHOT && t->data) {
    *t = host_clone(arena, t);
    return kept;
  }
  if (t->data && host_dense_bytes(t) > MOST_REPEATED_BYTES &&
      host_dense_bytes(t) > host_span(t).size)
    graph_fail(graph, HLOW_UNSUPPORTED,
               "a stored %s repeats its elements past the limit of 1 GiB; expand it in the program",
               host_describe(arena, t));
  t->shape = COPY_ARRAY(arena, int64_t, t->shape, t->rank);
  if (t->strides) t->strides = COPY_ARRAY(arena, int64_t, t->strides, t->rank);
  return kept;
}

void graph_input(Graph *graph, const char *name, hlow_value value, const hlow_datum *sample,
                 DataOwner owner) {
  if (!accepting(graph)) return;
  hlow_port port = {name_or(graph, name, "in_", graph->inputs.count), .fixed = true};
  if (value != HLOW_NO_VALUE) {
    const GraphValue *defined = define(graph, value);
    if (defined) port = port_of_value(graph, port.name, defined);
    if (!port.kind) graph_fail(graph, HLOW_INVALID, "input %s has no type", port.name);
  } else if (sample && sample->kind != HLOW_KIND_TENSOR) {
    port.kind = sample->kind;
  } else {
    graph_fail(graph, HLOW_INVALID, "fixed input %s needs a number, a string or None", port.name);
  }
  if (sample) port.sample = keep_datum(graph, sample, owner);
  VEC_PUSH(graph->arena, graph->inputs, (GraphInput){port, value});
}

// The first weight with the same memory and layout, or the one about to be added.
static int first_alike(Graph *graph, const hlow_tensor *data) {
  if (!data->data || !host_numel(data)) return graph->weights.count;
  int64_t key[3 + 2 * HLOW_MAX_RANK] = {(intptr_t)data->data, data->dtype, data->rank};
  for (int d = 0; d < data->rank; d++) key[3 + d] = data->shape[d];
  host_strides(data, key + 3 + data->rank);
  void **slot = map_slot(&graph->weight_identities, key, (3 + 2 * data->rank) * sizeof *key);
  if (!*slot) *slot = COPY_ARRAY(graph->arena, int, &graph->weights.count, 1);
  return *(int *)*slot;
}

// A large snapshot goes to the private copy, so that it takes no memory once it has been packed.
static const hlow_datum *keep_weight(Graph *graph, hlow_tensor data, DataOwner owner) {
  enum { LARGE_BYTES = 256 << 10 };
  bool is_large = data.data && host_dense_bytes(&data) >= LARGE_BYTES &&
                  host_span(&data).data == data.data &&
                  host_span(&data).size <= host_dense_bytes(&data);
  void *copied = owner == DATA_SNAPSHOT && is_large
                     ? private_copy_snapshot(graph->stored, host_span(&data))
                     : NULL;
  if (copied) data.data = copied;
  return keep_datum(graph, &(hlow_datum){HLOW_KIND_TENSOR, .tensor = data},
                    copied ? DATA_IN_ARENA : owner);
}

void graph_weight(Graph *graph, const char *name, hlow_role role, hlow_value value,
                  const hlow_tensor *data, DataOwner owner) {
  if (!accepting(graph)) return;
  name = name_or(graph, name, "weight_", graph->weights.count);
  define(graph, value);
  if (graph->status || (graph->status = status_prefix(host_validate(data), "%s", name))) return;
  Weight weight = {.value = value,
                   .serial = graph->serials->next++,
                   .is_transient = role == HLOW_ROLE_TRANSIENT_BUFFER,
                   .tied_to = first_alike(graph, data),
                   .source = data->data ? host_span(data) : (Bytes){0}};
  const hlow_datum *kept = weight.tied_to < graph->weights.count
                               ? graph->weights.at[weight.tied_to].port.sample
                               : keep_weight(graph, *data, owner);
  if (private_copy_holds(graph->stored, kept->tensor.data))
    weight.mapped = host_span(&kept->tensor);
  weight.port = (hlow_port){name,
                            HLOW_KIND_TENSOR,
                            data->dtype,
                            data->rank,
                            kept->tensor.shape,
                            kept,
                            .role = weight.is_transient ? HLOW_ROLE_BUFFER : role};
  if (weight.tied_to < graph->weights.count)
    weight.serial = graph->weights.at[weight.tied_to].serial;
  weight.range = NEW(graph->arena, WeightRange);
  weight.without_data = weight.port;
  weight.without_data.sample = NULL;
  VEC_PUSH(graph->arena, graph->weights, weight);
}

void weight_take_data(Weight *weight, const Weight *from) {
  weight->port.sample = from->port.sample;
  weight->serial = from->serial;
  weight->mapped = from->mapped;
  weight->range = from->range;
  weight->source = from->source;
  weight->donor = from->donor;
}

void graph_shared_weight(Graph *graph, const char *name, hlow_value value, const Graph *owner,
                         size_t index) {
  if (!accepting(graph) || (graph->status = graph_require_finished(owner))) return;
  if (index >= (size_t)owner->weights.count)
    graph_fail(graph, HLOW_INVALID, "the other graph has no weight %zu", index);
  if (graph->status || (graph->status = graph_require_data(owner))) return;
  const Weight *shared = &owner->weights.at[index];
  arena_defer(graph->arena, graph_release, (Graph *)graph_retain(owner));
  graph_weight(graph, name, shared->port.role, value, &shared->port.sample->tensor, DATA_IN_ARENA);
  if (!graph->status) weight_take_data(&graph->weights.at[graph->weights.count - 1], shared);
}

void graph_output(Graph *graph, const hlow_arg *output) {
  static const hlow_kind kinds[HLOW_ARG_UINT + 1] = {[HLOW_ARG_INT] = HLOW_KIND_INT,
                                                     [HLOW_ARG_UINT] = HLOW_KIND_UINT,
                                                     [HLOW_ARG_FLOAT] = HLOW_KIND_FLOAT,
                                                     [HLOW_ARG_BOOL] = HLOW_KIND_BOOL,
                                                     [HLOW_ARG_STRING] = HLOW_KIND_STRING};
  if (accepting(graph)) add_results(graph, 0, output, 1);
  if (!accepting(graph)) return;
  hlow_port port = {name_or(graph, NULL, "out_", graph->outputs.count), kinds[output->kind]};
  if (output->kind == HLOW_ARG_VALUE)
    port = port_of_value(graph, port.name, &graph->values.at[output->value]);
  else if (!port.kind && output->kind != HLOW_ARG_NONE)
    graph_fail(graph, HLOW_UNSUPPORTED, "%s is not a tensor, a number, a string or None",
               port.name);
  VEC_PUSH(graph->arena, graph->outputs, port);
}

void graph_write_back(Graph *graph, hlow_value target, hlow_value source) {
  if (!accepting(graph)) return;
  use(graph, target);
  use(graph, source);
  VEC_PUSH(graph->arena, graph->write_backs, (WriteBack){target, source});
}

void graph_set_tree(Graph *graph, hlow_side side, const char *json) {
  if (accepting(graph) && (side == HLOW_INPUTS || side == HLOW_OUTPUTS))
    graph->trees[side] = arena_strdup(graph->arena, json);
}

Status *graph_finish(Graph *graph) {
  if (graph->open_block) graph_fail(graph, HLOW_INVALID, "a block is still open");
  if (graph->status)
    return status_new(hlow_status_code(graph->status), "%s", status_reason(graph->status));
  private_copy_end_snapshots(graph->stored);
  graph->finished = true;
  return NULL;
}

Status *graph_require_finished(const Graph *graph) {
  return graph->finished ? NULL : status_new(HLOW_INVALID, "the graph has not been finished");
}

Status *graph_require_nodes(Arena *arena, const Graph **graph) {
  TRY(graph_require_finished(*graph));
  if (!(*graph)->unread) return NULL;
  const Graph *whole;
  TRY((*graph)->unread->read((*graph)->unread, &whole));
  Graph *copy = COPY_ARRAY(arena, Graph, *graph, 1);
  copy->unread = NULL;
  copy->values = whole->values;
  copy->blocks = whole->blocks;
  copy->node_count = whole->node_count;
  *graph = copy;
  return NULL;
}

Status *graph_load_data(const Graph *graph) { return private_copy_load(graph->stored); }

Status *graph_load_weight(const Graph *graph, int index) {
  return private_copy_load_span(graph->stored, graph->weights.at[index].mapped);
}

Status *graph_read_weight(const Graph *graph, int index, hlow_tensor *out, void **owned) {
  *out = graph->weights.at[index].port.sample->tensor;
  TRY(private_copy_read_part(graph->stored, graph->weights.at[index].mapped, owned));
  if (*owned) out->data = *owned;
  return *owned ? NULL : graph_load_weight(graph, index);
}

Status *graph_require_data(const Graph *graph) {
  TRY(graph_require_values(graph));
  return graph_load_data(graph);
}

Status *graph_require_values(const Graph *graph) {
  for (int i = 0; i < graph->weights.count; i++) {
    const hlow_port *port = &graph->weights.at[i].port;
    if (!port->sample->tensor.data && host_numel(&port->sample->tensor))
      return status_new(
          HLOW_INVALID,
          "%s has no values, as it was exported from the meta device or saved without weights",
          port->name);
  }
  return NULL;
}
