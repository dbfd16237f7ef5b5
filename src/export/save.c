// Lowers a graph, and has its format's writer fill a draft of the directory.
#include "export/export.h"
#include "graph/entries.h"
#include "saved/custom.h"
#include "saved/saved.h"

// ---- hlow's format

// Lowers the graph as a program would, to see what its decompositions give.
static const Graph *with_bodies(Arena *arena, const Graph *original) {
  const Graph *graph = custom_recording(arena, original);
  const hlow_datum *inputs[] = {lower_samples(arena, graph), NULL};
  for (int i = 0; graph->custom_ops && i < COUNT_OF(inputs); i++)
    hlow_status_free(
        lower(arena, graph, &(Request){inputs[i], true, .data_symbols = true}, &(Lowered){0}));
  return graph;
}

// `names` are those of the archive's programs, or NULL.
static Status *write_program(Arena *arena, const Graph *graph, const hlow_save_options *options,
                             json_t *names, const char *directory) {
  if (graph->foreign)
    return status_new(HLOW_UNSUPPORTED,
                      "a program from torch_xla's directory can be saved only in that format");
  TRY(graph_require_nodes(arena, &graph));
  Export export;
  Text text = {arena};
  SavedParts parts = {.with_weights = !options->without_weights};
  hlow_lower_options lowering;
  TRY(options_read(options->lowering, &lowering, HLOW_LOWER_OPTIONS_SIZE));
  if (parts.with_weights && !lowering.without_int4) TRY(int4_find(arena, graph, &parts.packed));
  if (!options->without_text) {
    TRY(export_new(arena, graph, options->lowering, parts.packed, &export));
    TRY(export_text(&export, &text));
    parts.text = &text;
    parts.text_has_weights = export.options.weights == HLOW_WEIGHTS_INLINE;
  }
  TRY(signature_new(arena, graph, parts.text ? &export : NULL, parts.packed, &parts.signature));
  if (names && json_object_set(parts.signature, "programs", names)) return status_out_of_memory();
  return saved_write(arena, with_bodies(arena, graph), &parts, directory);
}

typedef VEC(const Graph *) Graphs;

// What a reader would find under its name, or NULL.
static const Weight *saved_earlier(const Weight *weight, Graphs earlier) {
  for (int e = 0; e < earlier.count; e++) {
    int index = weight_named(earlier.at[e], weight->port.name);
    const Weight *other = index < 0 ? NULL : &earlier.at[e]->weights.at[index];
    if (other && weights_alike(weight, other)) return other;
  }
  return NULL;
}

static const Graph *without_shared_weights(Arena *arena, const Graph *whole, Graphs earlier) {
  Graph *graph = graph_share(arena, whole);
  Weight *weights = graph->weights.at =
      COPY_ARRAY(arena, Weight, whole->weights.at, whole->weights.count);
  const Weight **found = NEW_ARRAY(arena, const Weight *, whole->weights.count);
  for (int i = 0; i < graph->weights.count; i++)
    if (!found[weights[i].tied_to]) found[weights[i].tied_to] = saved_earlier(&weights[i], earlier);
  for (int i = 0; i < graph->weights.count; i++) {
    const Weight *other = found[weights[i].tied_to];
    if (!other || other->serial != weights[i].serial) continue;
    hlow_datum *type = COPY_ARRAY(arena, hlow_datum, weights[i].port.sample, 1);
    type->tensor.data = NULL;
    weights[i].port.sample = type;
  }
  return graph;
}

// The other entries are for hlow alone, and have no text.
static Status *write_hlow(Arena *arena, const Graph *graph, const hlow_save_options *options,
                          const char *directory) {
  if (graph->entries.count < 2) return write_program(arena, graph, options, NULL, directory);
  hlow_save_options bare = *options;
  bare.without_text = true;
  json_t *names = json_keep(arena, json_array());
  Graphs saved = {0};
  TRY(directory_make(path_join(arena, directory, SAVED_ENTRIES)));
  for (int i = 0; i < graph->entries.count; i++) {
    int e = (graph->entries.own + i) % graph->entries.count;
    const Graph *entry = entry_graph(graph, e);
    if (!entry) continue;
    if (json_array_append_new(names, json_string(graph->entries.at[e].name)))
      return status_out_of_memory();
    const char *folder = arena_printf(arena, "%s/" SAVED_ENTRIES "/%d", directory, saved.count);
    if (i) TRY(directory_make(folder));
    if (i)
      TRY(write_program(arena, without_shared_weights(arena, entry, saved), &bare, NULL, folder));
    VEC_PUSH(arena, saved, entry);
  }
  return write_program(arena, graph, options, names, directory);
}

// ---- torch_xla's format

// It records a size that varies as that of the sample. With no sample, that is taken as 1.
static XlaPort xla_port(const Port *port, const Port *at_sample) {
  Value x = port->value;
  int64_t *shape = NEW_ARRAY(x.b->arena, int64_t, ir_rank(x));
  XlaPort xla = {{ir_dtype(x), ir_rank(x), shape},
                 .input = port->kind == PORT_INPUT ? port->index : -1,
                 .weight = port->kind == PORT_WEIGHT ? port->index : -1};
  for (int d = 0; d < ir_rank(x); d++) {
    Size size = ir_dim(at_sample->value, d);
    shape[d] = size_is_constant(size) ? size.value : 1;
    if (!size_is_constant(ir_dim(x, d))) xla.dynamic_dims |= UINT32_C(1) << d;
  }
  if (port->data) xla.type = *port->data;
  return xla;
}

static Status *require_only_tensors(const Graph *graph, const hlow_lower_options *options) {
  if (options->shapes == HLOW_SHAPES_BOUNDED && lower_has_varying_sizes(graph))
    return status_new(HLOW_UNSUPPORTED, "torch_xla's format has no bounded shapes");
  for (int i = 0; i < graph->inputs.count; i++) {
    const hlow_port *port = &graph->inputs.at[i].port;
    if (!port->fixed && port->kind != HLOW_KIND_TENSOR)
      return status_new(HLOW_UNSUPPORTED,
                        "torch_xla's format cannot pass the number '%s'; make it a tensor",
                        port->name);
  }
  for (int i = 0; i < graph->outputs.count; i++)
    if (graph->outputs.at[i].kind != HLOW_KIND_TENSOR)
      return status_new(HLOW_UNSUPPORTED,
                        "torch_xla's format can return only tensors, and %s is not one",
                        graph->outputs.at[i].name);
  return NULL;
}

// The format has no results but the outputs, and no seed.
static Status *require_no_effects(Arena *arena, const Graph *graph, bool may_drop_writes) {
  Effects effects = {NEW_ARRAY(arena, bool, graph->inputs.count),
                     NEW_ARRAY(arena, bool, graph->weights.count)};
  TRY(lower_effects(graph, &effects));
  if (effects.random)
    return status_new(HLOW_UNSUPPORTED,
                      "torch_xla's format has no seed, so every call would draw the same random "
                      "numbers; export in eval mode, or save in hlow's format");
  const char *written = NULL;
  for (int i = 0; i < graph->inputs.count && !written; i++)
    if (effects.written_inputs[i]) written = graph->inputs.at[i].port.name;
  for (int i = 0; i < graph->weights.count && !written; i++)
    if (effects.written_weights[i]) written = graph->weights.at[i].port.name;
  if (!written || may_drop_writes) return NULL;
  return status_new(HLOW_UNSUPPORTED,
                    "torch_xla's format has no writes, so %s would not be updated; save in hlow's "
                    "format, or drop the writes with outputs_only",
                    written);
}

// The same ports as `export` has, at the samples' sizes if it can be lowered for those.
static Module sample_ports(Arena *arena, const Export *export) {
  hlow_lower_options options = export->options;
  if (options.shapes != HLOW_SHAPES_DYNAMIC || !lower_has_varying_sizes(export->graph))
    return export->plan.lowered.module;
  options.shapes = HLOW_SHAPES_SAMPLE;
  Export fixed;
  Status *status = export_new(arena, export->graph, &options, NULL, &fixed);
  hlow_status_free(status);
  bool alike = !status && fixed.plan.lowered.module.arguments.count ==
                              export->plan.lowered.module.arguments.count;
  return alike ? fixed.plan.lowered.module : export->plan.lowered.module;
}

static Status *write_torch_xla(Arena *arena, const Graph *graph, const hlow_save_options *options,
                               const char *directory) {
  XlaParts parts = {.artifact = {(char *)options->artifact, options->artifact_size},
                    .with_weights = !options->without_weights};
  if (graph->foreign) parts.artifact = graph->foreign->artifact;
  if (!parts.artifact.size)
    return status_new(HLOW_INVALID, "torch_xla's format needs a portable artifact");
  hlow_lower_options lowering;
  TRY(options_read(options->lowering, &lowering, HLOW_LOWER_OPTIONS_SIZE));
  TRY(require_only_tensors(graph, &lowering));
  TRY(require_no_effects(arena, graph, lowering.outputs_only));
  lowering.struct_size = HLOW_LOWER_OPTIONS_SIZE;
  lowering.outputs_only = true;
  Export export;
  TRY(export_new(arena, graph, &lowering, NULL, &export));
  Text text = {arena};
  if (!options->without_text && (!graph->foreign || graph->foreign->text.size))
    TRY(export_text(&export, &text));
  parts.text = (Bytes){text.data, text.size};

  Module module = export.plan.lowered.module, sample = sample_ports(arena, &export);
  for (int i = 0; i < module.arguments.count; i++)
    if (export_takes(&export, &module.arguments.at[i]))
      VEC_PUSH(arena, parts.arguments, xla_port(&module.arguments.at[i], &sample.arguments.at[i]));
  for (int i = 0; i < module.results.count; i++)
    VEC_PUSH(arena, parts.results, xla_port(&sample.results.at[i], &sample.results.at[i]));
  return torch_xla_write(arena, graph, &parts, directory);
}

// ---- Either

Status *export_save(Arena *arena, const Graph *graph, const char *directory,
                    const hlow_save_options *options, Addition *add, void *context) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  bool ours = options->format == HLOW_FORMAT_HLOW;
  const DirectoryFormat *format = ours ? &HLOW_DIRECTORY : &TORCH_XLA_DIRECTORY;
  if (!options->without_weights) TRY(graph_load_data(graph));
  DirectoryDraft draft;
  TRY(directory_draft(arena, directory, format, &draft));
  TRY((ours ? write_hlow : write_torch_xla)(arena, graph, options, draft.path));
  if (add) TRY(add(context, draft.path));
  return directory_commit(arena, &draft, format);
}
