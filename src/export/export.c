// Turns the options of hlow_lower into a plan, and names its results.
#include "export/export.h"

#include "describe/describe.h"
#include "files/tree.h"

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
                   const bool *packed, Export *out) {
  TRY(graph_require_nodes(arena, &graph));
  out->graph = graph;
  out->packed = packed;
  TRY(read_options(graph, options, &out->options));
  hlow_shapes shapes = out->options.shapes;
  bool varies = lower_has_varying_sizes(graph);
  Request lowering = {out->options.inputs};
  lowering.composites = out->options.composites ? out->options.composites : "marked";
  lowering.quantized_types = out->options.quantized_types;
  lowering.int4_types = !out->options.without_int4;
  if (shapes == HLOW_SHAPES_BOUNDED) TRY(lower_require_bounds(graph));
  if (varies && shapes == HLOW_SHAPES_SAMPLE && !lowering.inputs &&
      !(lowering.inputs = lower_samples(arena, graph)))
    return status_new(HLOW_INVALID, "the program has no sample inputs to take sizes from");
  SizeTreatment if_varying = shapes == HLOW_SHAPES_DYNAMIC ? SIZES_DYNAMIC : SIZES_PADDED;
  PlanRequest request = {lowering, varies ? if_varying : SIZES_FIXED, out->options.without_guards,
                         out->options.outputs_only, .numerics = out->options.numerics};
  const Target *target;
  TRY(target_for_text(TARGETS, out->options.target, &target));
  TRY(plan_new(arena, graph, &request, target, &out->plan));
  name_results(graph, &out->plan.lowered.module);
  const bool *is_int4 = packed;
  if (!packed && lowering.int4_types) TRY(int4_find(arena, graph, &is_int4));
  return is_int4 ? int4_spell(out, is_int4) : NULL;
}

bool export_takes(const Export *export, const Port *argument) {
  return !argument->data || export->options.weights != HLOW_WEIGHTS_INLINE;
}

Status *export_text(const Export *export, Text *text) {
  const Foreign *foreign = export->graph->foreign;
  PrintOptions options = {.locations = !export->options.without_locations,
                          .inline_data = export->options.weights == HLOW_WEIGHTS_INLINE,
                          .names = true};
  if (!foreign) return ir_print(&export->plan.lowered.module, options, text);
  if (!foreign->text.size)
    return status_new(HLOW_UNSUPPORTED, "the program was saved as bytecode alone, without text");
  text_append(text, foreign->text.data, foreign->text.size);
  return NULL;
}
