// Reads torch_xla's directory as a graph of one node, which takes the arguments of @main in order.
#include <stdlib.h>
#include <string.h>

#include "base/printable.h"
#include "files/npy.h"
#include "files/tree.h"
#include "saved/folder.h"
#include "saved/torch_xla.h"

enum { MOST_INPUTS = 1 << 20 };

typedef struct {
  Graph *graph;
  Arena *scratch;
  Folder folder;
  VEC(hlow_value) inputs;  // By position. HLOW_NO_VALUE for one that @main does not take.
  VEC(hlow_arg) arguments;
} Reader;

static Status *damaged(const char *what) {
  return status_new(HLOW_INVALID, XLA_META " is damaged: expected %s", what);
}

static Status *read_signature(const Reader *r, json_t *signature, hlow_tensor *out) {
  const char *dtype;
  json_t *shape;
  if (!json_extract(r->scratch, signature, "{s:s, s:o}", "dtype", &dtype, "shape", &shape))
    return damaged("a tensor's signature");
  if (json_array_size(json_object_get(signature, "dynamic_dims")))
    return status_new(HLOW_UNSUPPORTED,
                      "it has dynamic dimensions, which XLA cannot compile; save it with fixed "
                      "sizes, or in hlow's format");
  return json_to_tensor(r->scratch, dtype, shape, out);
}

static hlow_value declare(const Reader *r, const char *name, const hlow_tensor *type) {
  hlow_size shape[HLOW_MAX_RANK];
  for (int d = 0; d < type->rank; d++) shape[d] = (hlow_size){type->shape[d]};
  return graph_value(r->graph, name,
                     &(hlow_type){HLOW_KIND_TENSOR, type->dtype, type->rank, shape});
}

static Status *add_weight(const Reader *r, const char *name, const char *file, hlow_role role,
                          hlow_tensor tensor, hlow_value value) {
  // A directory can be saved without its parameters.
  if (role == HLOW_ROLE_CONSTANT || directory_has(r->scratch, r->folder.path, file)) {
    const char *wanted = host_describe(r->scratch, &tensor);
    ByteRange bytes;
    TRY(folder_open_file(&r->folder, file, &bytes));
    TRY(range_close(r->scratch, bytes));
    TRY(status_prefix(npy_fetch(r->graph->arena, r->scratch, r->graph->stored, bytes, &tensor),
                      "%s", file));
    if (strcmp(host_describe(r->scratch, &tensor), wanted) != 0)
      return status_new(HLOW_INVALID, "%s is %s, but the program needs %s", file,
                        host_describe(r->scratch, &tensor), wanted);
  }
  graph_weight(r->graph, name, role, value, &tensor, DATA_IN_ARENA);
  return NULL;
}

static Status *place_input(Reader *r, int position, hlow_value value) {
  if (position < 0 || position >= MOST_INPUTS) return damaged("an input's position");
  while (r->inputs.count <= position) VEC_PUSH(r->scratch, r->inputs, HLOW_NO_VALUE);
  if (r->inputs.at[position] != HLOW_NO_VALUE) return damaged("each input once");
  r->inputs.at[position] = value;
  return NULL;
}

static Status *add_argument(Reader *r, json_t *location, json_t *signature) {
  const char *type, *name;
  int position;
  hlow_tensor tensor;
  if (!json_extract(r->scratch, location, "{s:s, s:i, s:s}", "type_", &type, "position", &position,
                    "name", &name))
    return damaged("an argument's location");
  TRY(read_signature(r, signature, &tensor));
  hlow_value value = declare(r, NULL, &tensor);
  VEC_PUSH(r->scratch, r->arguments, (hlow_arg){HLOW_ARG_VALUE, .value = value});
  if (!strcmp(type, "input_arg")) return place_input(r, position, value);
  if (!strcmp(type, "constant")) {
    const char *file = arena_printf(r->scratch, XLA_CONSTANTS "%d", position);
    return add_weight(r, file, file, HLOW_ROLE_CONSTANT, tensor, value);
  }
  if (strcmp(type, "parameter") != 0 || !torch_xla_can_name(name))
    return damaged("an input, a constant, or a parameter with a plain name");
  return add_weight(r, name, arena_printf(r->scratch, XLA_PARAMETERS "%s", name),
                    HLOW_ROLE_PARAMETER, tensor, value);
}

// By position, the values that inputs were fixed at. hlow records them, and torch_xla does not.
static const hlow_datum **fixed_values(const Reader *r, const json_t *unused) {
  const hlow_datum **values = NEW_ARRAY(r->scratch, const hlow_datum *, r->inputs.count);
  for (size_t i = 0; i < json_array_size(unused); i++) {
    int position;
    json_t *name;
    const char *type;
    if (!json_extract(r->scratch, json_array_get(unused, i), "[{s:i, s:o} {s:s}]", "position",
                      &position, "name", &name, "dtype", &type) ||
        position < 0 || position >= r->inputs.count)
      continue;
    const json_t *value = json_array_get(json_parse_string(r->scratch, name), 0);
    for (int kind = 0; value && kind < COUNT_OF(XLA_TYPE_NAMES); kind++) {
      hlow_datum datum = {kind};
      if (!strcmp(type, XLA_TYPE_NAMES[kind]) && json_to_datum(value, &datum))
        values[position] = COPY_ARRAY(r->scratch, hlow_datum, &datum, 1);
    }
  }
  return values;
}

// torch_xla's list of unused inputs misses some that are nested, so the pytree gives the count.
static void add_inputs(Reader *r, const json_t *unused) {
  Graph *graph = r->graph;
  int count = tree_paths(r->scratch, graph->trees[HLOW_INPUTS]).count;
  while (r->inputs.count < count) VEC_PUSH(r->scratch, r->inputs, HLOW_NO_VALUE);
  const hlow_datum **values = fixed_values(r, unused), none = {HLOW_KIND_NONE};
  for (int i = 0; i < r->inputs.count && !graph->status; i++) {
    bool fixed = r->inputs.at[i] == HLOW_NO_VALUE;
    const hlow_datum *sample = !fixed ? NULL : values[i] ? values[i] : &none;
    graph_input(graph, NULL, r->inputs.at[i], sample, DATA_SNAPSHOT);
    graph->inputs.at[i].is_ignored = sample == &none;
  }
}

static Status *add_call(const Reader *r, const json_t *signatures) {
  size_t count = json_array_size(signatures);
  hlow_value *results = NEW_ARRAY(r->scratch, hlow_value, count);
  for (size_t i = 0; i < count; i++) {
    hlow_tensor type;
    TRY(read_signature(r, json_array_get(signatures, i), &type));
    results[i] = declare(r, arena_printf(r->scratch, "out_%zu", i), &type);
  }
  graph_node(r->graph, &(hlow_node){HLOW_NODE_SIZE, "stablehlo.main", "forward", r->arguments.at,
                                    r->arguments.count, results, count});
  for (size_t i = 0; i < count; i++)
    graph_output(r->graph, &(hlow_arg){HLOW_ARG_VALUE, .value = results[i]});
  return NULL;
}

static Status *read_meta(Reader *r, Bytes text) {
  json_t *meta, *locations, *inputs, *outputs;
  TRY(json_parse(r->scratch, text, XLA_META, &meta));
  if (!json_extract(r->scratch, meta, "{s:o, s:o, s:o}", "input_locations", &locations,
                    "input_signature", &inputs, "output_signature", &outputs) ||
      !json_is_array(locations) || !json_array_size(outputs) ||
      json_array_size(inputs) != json_array_size(locations))
    return damaged("a signature for each argument and result");
  graph_set_tree(r->graph, HLOW_INPUTS,
                 json_string_value(json_object_get(meta, "input_pytree_spec")));
  graph_set_tree(r->graph, HLOW_OUTPUTS,
                 json_string_value(json_object_get(meta, "output_pytree_spec")));
  for (size_t i = 0; i < json_array_size(locations); i++)
    TRY(add_argument(r, json_array_get(locations, i), json_array_get(inputs, i)));
  add_inputs(r, json_object_get(meta, "unused_inputs"));
  TRY(add_call(r, outputs));
  return graph_finish(r->graph);
}

static Status *read_file(const Reader *r, const char *name, Bytes *out) {
  return folder_read(&r->folder, r->graph->arena, name, out);
}

// Whether `word` stands at `at`, where any letter may be one of MLIR's escapes, such as \68.
static bool spells(const char *at, const char *end, const char *word) {
  for (; *word && at < end; word++, at++) {
    if (*at == *word) continue;
    if (*at != '\\' || end - at < 3 || strtol((char[]){at[1], at[2], 0}, NULL, 16) != *word)
      return false;
    at += 2;
  }
  return !*word;
}

// hlow's own custom calls trust their operands, so only hlow may write them.
static Status *check_artifact(Bytes code) {
  for (const char *at = code.data, *end = at + code.size; at < end; at++)
    if (spells(at, end, "hlow_" HLOW_VERSION "_"))
      return status_new(HLOW_INVALID, XLA_ARTIFACT " calls hlow's internal kernels");
  return NULL;
}

// The text is passed on as it is, perhaps to a terminal.
static Status *check_text(Bytes text) {
  for (const char *at = text.data, *end = at + text.size; at < end;) {
    size_t length = *at && strchr("\t\n\r", *at) ? 1 : printable_length(at, end);
    if (!length) return status_new(HLOW_INVALID, XLA_TEXT " is not plain text");
    at += length;
  }
  return NULL;
}

static Status *read_program(Reader *r, Bytes meta) {
  TRY(check_artifact(r->graph->foreign->artifact));
  TRY(check_text(r->graph->foreign->text));
  return read_meta(r, meta);
}

Status *torch_xla_read(Graph *graph, Arena *scratch, const char *directory) {
  Reader r = {graph, scratch};
  TRY(folder_open(scratch, directory, XLA_META, &r.folder));
  Foreign *foreign = NEW(graph->arena, Foreign);
  graph->foreign = foreign;
  Bytes meta;
  TRY(read_file(&r, XLA_META, &meta));
  TRY(read_file(&r, XLA_ARTIFACT, &foreign->artifact));
  if (directory_has(scratch, directory, XLA_TEXT)) TRY(read_file(&r, XLA_TEXT, &foreign->text));
  return status_prefix(read_program(&r, meta), "%s", directory);
}
