// Writes torch_xla's directory. Its loader knows each JSON object by its exact set of keys.
#include <limits.h>
#include <string.h>

#include "base/printable.h"
#include "files/format.h"
#include "files/npy.h"
#include "saved/torch_xla.h"

const char *const XLA_TYPE_NAMES[] = {"NoneType", "Tensor", "int",    "float",
                                      "bool",     "str",    "Tensor", "int"};

bool torch_xla_can_name(const char *name) {
  enum { ROOM_FOR_A_DRAFT = 32 };
  const char *end = name + strlen(name);
  for (size_t length, at = 0; name[at]; at += length)
    if (!(length = printable_length(name + at, end))) return false;
  return name[strspn(name, ".")] && !strchr(name, '/') && end - name < NAME_MAX - ROOM_FOR_A_DRAFT;
}

static bool recognises(Arena *arena, const char *directory) {
  return directory_has(arena, directory, XLA_META) && directory_has(arena, directory, XLA_ARTIFACT);
}

static bool owns(Arena *arena, const char *directory, const char *name) {
  static const char *const names[] = {"functions/", XLA_META,       XLA_ARTIFACT,
                                      XLA_TEXT,     XLA_PARAMETERS, XLA_CONSTANTS};
  for (int i = 0; i < COUNT_OF(names); i++)
    if (!strcmp(name, names[i])) return true;
  const char *suffix = strrchr(name, '.');
  if (!strchr(name, '/') || (suffix && !strcmp(suffix, ".npy"))) return false;
  ByteRange file;
  Format format = FORMAT_UNKNOWN;
  Status *status = range_open(arena, path_join(arena, directory, name), &file);
  status_ignore(arena, status ? status : format_of_range(file, &format));
  status_ignore(arena, range_close(arena, file));
  return format == FORMAT_NPY;
}

const DirectoryFormat TORCH_XLA_DIRECTORY = {recognises, owns};

typedef struct {
  Arena *arena;
  const Graph *graph;
  const XlaParts *parts;
  const char *directory;
  const char **keys;  // By weight.
  int constant_count;
} Writer;

static json_t *location(const char *type, int position, const char *name) {
  return json_pack("{s:s, s:i, s:s}", "type_", type, "position", position, "name", name);
}

static json_t *signature(const char *dtype, const XlaPort *port) {
  json_t *dims = json_array();
  for (int d = 0; d < port->type.rank; d++)
    if (port->dynamic_dims >> d & 1) dims = json_push(dims, json_integer(d));
  return json_pack("{s:o, s:s, s:o}", "shape", json_from_shape(&port->type), "dtype", dtype,
                   "dynamic_dims", dims);
}

static json_t *signatures(const XlaPort *ports, int count) {
  json_t *list = json_array();
  for (int i = 0; i < count; i++)
    list = json_push(list, signature(hlow_dtype_name(ports[i].type.dtype), &ports[i]));
  return list;
}

// An input's location has no use for a name, so the value that it was fixed at goes there, as JSON.
static const char *fixed_value(Arena *arena, const GraphInput *input) {
  if (input->is_ignored) return "";
  Text text = {arena};
  status_ignore(arena,
                text_json_compact(&text, json_pack("[o]", json_from_datum(input->port.sample))));
  return text_string(&text);
}

// The inputs that were fixed at export, each with the name of its Python type.
static json_t *unused_inputs(Arena *arena, const Graph *graph) {
  const char **values = NEW_ARRAY(arena, const char *, graph->inputs.count);
  for (int i = 0; i < graph->inputs.count; i++)
    if (graph->inputs.at[i].port.fixed) values[i] = fixed_value(arena, &graph->inputs.at[i]);
  json_t *list = json_array();
  for (int i = 0; i < graph->inputs.count; i++) {
    const hlow_port *port = &graph->inputs.at[i].port;
    if (port->fixed)
      list = json_push(list, json_pack("[oo]", location("input_arg", i, values[i]),
                                       signature(XLA_TYPE_NAMES[port->kind], &(XlaPort){0})));
  }
  return json_keep(arena, list);
}

static Status *save_array(const Writer *w, const char *name, const hlow_tensor *tensor) {
  if (!npy_class(tensor->dtype))
    return status_new(HLOW_UNSUPPORTED,
                      "torch_xla stores weights as NumPy arrays, which cannot be %s; save with "
                      "inline weights",
                      hlow_dtype_name(tensor->dtype));
  return npy_save(w->arena, path_join(w->arena, w->directory, name), tensor);
}

// Stores an argument unless it is an input, and says in `locations` where it comes from.
static Status *place_argument(Writer *w, const XlaPort *port, json_t *locations) {
  const char *key = port->weight < 0 ? "" : w->keys[port->weight];
  json_t *json;
  if (port->input >= 0) {
    json = location("input_arg", port->input, "");
  } else if (torch_xla_can_name(key) &&
             w->graph->weights.at[port->weight].port.role != HLOW_ROLE_CONSTANT) {
    if (w->parts->with_weights)
      TRY(save_array(w, arena_printf(w->arena, XLA_PARAMETERS "%s", key), &port->type));
    json = location("parameter", -1, key);
  } else {
    if (!port->type.data && host_numel(&port->type)) return graph_require_data(w->graph);
    TRY(graph_load_data(w->graph));
    TRY(save_array(w, arena_printf(w->arena, XLA_CONSTANTS "%d", w->constant_count), &port->type));
    json = location("constant", w->constant_count++, "");
  }
  return json_array_append_new(locations, json) ? status_out_of_memory() : NULL;
}

static Status *save_bytes(const Writer *w, const char *name, Bytes bytes) {
  return hlow_text_save(&(Text){.data = bytes.data, .size = bytes.size},
                        path_join(w->arena, w->directory, name));
}

Status *torch_xla_write(Arena *arena, const Graph *graph, const XlaParts *parts,
                        const char *directory) {
  Writer w = {arena, graph, parts, directory, saved_weight_keys(arena, graph)};
  TRY(directory_make(path_join(arena, directory, "functions")));
  TRY(directory_make(path_join(arena, directory, XLA_CONSTANTS)));
  if (parts->with_weights) TRY(graph_require_data(graph));
  if (parts->with_weights) TRY(directory_make(path_join(arena, directory, XLA_PARAMETERS)));
  json_t *locations = json_keep(arena, json_array());
  for (int i = 0; i < parts->arguments.count; i++)
    TRY(place_argument(&w, &parts->arguments.at[i], locations));
  json_t *unused = unused_inputs(arena, graph);
  Text meta = {arena};
  TRY(text_json(
      &meta,
      json_pack("{s:s, s:s, s:o, s:o, s:O, s:O, s:s?, s:s?}", "name", "forward",
                "stablehlo_version", "0.0.0", "input_signature",
                signatures(parts->arguments.at, parts->arguments.count), "output_signature",
                signatures(parts->results.at, parts->results.count), "input_locations", locations,
                "unused_inputs", unused, "input_pytree_spec", graph->trees[HLOW_INPUTS],
                "output_pytree_spec", graph->trees[HLOW_OUTPUTS])));
  TRY(save_bytes(&w, XLA_META, (Bytes){meta.data, meta.size}));
  if (parts->text.size) TRY(save_bytes(&w, XLA_TEXT, parts->text));
  return save_bytes(&w, XLA_ARTIFACT, parts->artifact);
}
