// hlow_lower: a graph as portable StableHLO text.
#include "api/export.h"

#include "api/describe.h"
#include "files/tree.h"
#include "passes/passes.h"

// ---- Results

// An output is named after its place in a dict or a dataclass, or else after its node.
static const char *output_name(const Graph *graph, TreePaths paths, int index) {
  if (paths.count == graph->outputs.count && paths.at[index]) return paths.at[index];
  hlow_value value = output_value(graph, index);
  return value == HLOW_NO_VALUE ? graph->outputs.at[index].name : graph->values.at[value].name;
}

static void name_results(const Graph *graph, Module *module) {
  Arena *arena = module->b->arena;
  TreePaths paths = tree_paths(arena, graph->trees[HLOW_OUTPUTS]);
  for (int i = 0; i < module->results.count; i++) {
    Port *port = &module->results.at[i];
    if (port->kind == PORT_INPUT) port->name = graph->inputs.at[port->index].port.name;
    if (port->kind == PORT_WEIGHT) port->name = graph->weights.at[port->index].port.name;
    if (port->kind == PORT_OUTPUT) port->name = output_name(graph, paths, port->index);
    if (port->kind == PORT_EXTENT)
      port->name = arena_printf(arena, "%s.size()", output_name(graph, paths, port->index));
  }
}

static Status *keep_only_outputs(const Graph *graph, Module *module, bool padded) {
  int kept = 0;
  for (int i = 0; i < module->results.count; i++) {
    const Port *port = &module->results.at[i];
    if (port->kind == PORT_EXTENT && padded)
      return status_new(HLOW_UNSUPPORTED,
                        "%s is padded, as its size varies, so the outputs alone would not tell "
                        "which elements are real",
                        graph->outputs.at[port->index].name);
    if (port->kind == PORT_OUTPUT) module->results.at[kept++] = *port;
  }
  module->results.count = kept;
  return NULL;
}

// ---- Lowering

static Status *read_options(const Graph *graph, const hlow_lower_options *given,
                            hlow_lower_options *out) {
  TRY(options_read(given, out, HLOW_LOWER_OPTIONS_SIZE));
  if ((unsigned)out->weights > HLOW_WEIGHTS_INLINE || (unsigned)out->shapes > HLOW_SHAPES_SAMPLE)
    return status_new(HLOW_INVALID, "unknown choice of weights or shapes");
  if (out->inputs) out->shapes = HLOW_SHAPES_SAMPLE;
  if (out->quantized_types) TRY(graph_load_data(graph));  // The types hold scales.
  if (out->weights != HLOW_WEIGHTS_INLINE) return NULL;
  if (graph->foreign)
    return status_new(HLOW_UNSUPPORTED,
                      "weights cannot be put inline in text that hlow only loaded");
  return graph_require_data(graph);
}

Status *export_new(Arena *arena, const Graph *graph, const hlow_lower_options *options,
                   Export *out) {
  out->graph = graph;
  TRY(read_options(graph, options, &out->options));
  hlow_shapes shapes = out->options.shapes;
  bool varies = lower_has_varying_sizes(graph), dynamic = varies && shapes == HLOW_SHAPES_DYNAMIC;
  Request request = {out->options.inputs, .data_symbols = true};
  request.composites = out->options.composites ? out->options.composites : "marked";
  request.quantized_types = out->options.quantized_types;
  if (shapes == HLOW_SHAPES_BOUNDED) TRY(lower_require_bounds(graph));
  if (varies && shapes == HLOW_SHAPES_SAMPLE && !request.inputs &&
      !(request.inputs = lower_samples(arena, graph)))
    return status_new(HLOW_INVALID, "the program has no sample inputs to take sizes from");

  Lowered *lowered = &out->lowered;
  TRY(lower(arena, graph, &request, lowered));
  Module *module = &lowered->module;
  if (!dynamic && (varies || lowered->has_data_symbols)) pass_bound(module);
  pass_expand(module);
  if (!out->options.without_guards) {
    pass_split_long_dots(module);
    pass_protect(module, true);
    pass_cap_fusions(module);
  }
  if (dynamic) pass_dynamic(module, lowered->has_data_symbols);
  if (out->options.outputs_only) TRY(keep_only_outputs(graph, module, !dynamic));
  if (!out->options.without_guards) pass_keep_nan(module);
  pass_narrow(module);
  pass_partition(module);
  pass_outline(module);
  name_results(graph, module);
  return ir_take_status(module->b);
}

bool export_takes(const Export *export, const Port *argument) {
  return !argument->data || export->options.weights != HLOW_WEIGHTS_INLINE;
}

Status *export_text(const Export *export, Text *text) {
  const Foreign *foreign = export->graph->foreign;
  PrintOptions options = {.locations = !export->options.without_locations,
                          .inline_data = export->options.weights == HLOW_WEIGHTS_INLINE,
                          .names = true};
  if (!foreign) return ir_print(&export->lowered.module, options, text);
  if (!foreign->text.size)
    return status_new(HLOW_UNSUPPORTED, "the program was saved as bytecode alone, without text");
  text_append(text, foreign->text.data, foreign->text.size);
  return NULL;
}

// ---- Entry points

typedef struct {
  const Graph *graph;
  const hlow_lower_options *options;
} Job;

static Status *write_module(Text *text, const void *context) {
  const Job *job = context;
  Export export;
  TRY(export_new(text->arena, job->graph, job->options, &export));
  return export_text(&export, text);
}

static Status *write_signature(Text *text, const void *context) {
  const Job *job = context;
  Export export;
  json_t *json;
  TRY(export_new(text->arena, job->graph, job->options, &export));
  TRY(signature_new(text->arena, job->graph, &export, &json));
  return text_json(text, json_incref(json));
}

hlow_status *hlow_lower(const hlow_graph *graph, const hlow_lower_options *options,
                        hlow_text **out) {
  return text_produce(write_module, &(Job){graph, options}, out);
}

hlow_status *hlow_signature(const hlow_graph *graph, const hlow_lower_options *options,
                            hlow_text **out) {
  return text_produce(write_signature, &(Job){graph, options}, out);
}

const char *hlow_version(void) { return HLOW_VERSION; }
