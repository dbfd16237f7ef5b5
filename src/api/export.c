// hlow_lower: a graph as portable StableHLO text.
#include "lower/lower.h"
#include "passes/passes.h"

typedef struct {
  const Graph *graph;
  hlow_lower_options options;
} Job;

static Status *write_module(Text *text, const void *context) {
  const Job *job = context;
  const Graph *graph = job->graph;
  bool inline_weights = job->options.weights == HLOW_WEIGHTS_INLINE;
  if (inline_weights) TRY(graph_require_data(graph));
  hlow_shapes shapes = job->options.shapes;
  bool varies = lower_has_varying_sizes(graph), dynamic = varies && shapes == HLOW_SHAPES_DYNAMIC;
  Request request = {.data_symbols = true};
  if (shapes == HLOW_SHAPES_BOUNDED) TRY(lower_require_bounds(graph));
  if (varies && shapes == HLOW_SHAPES_SAMPLE &&
      !(request.inputs = lower_samples(text->arena, graph)))
    return status_new(HLOW_INVALID, "the program has no sample inputs to take sizes from");

  Lowered lowered;
  TRY(lower(text->arena, graph, &request, &lowered));
  Module *module = &lowered.module;
  if (!dynamic && (varies || lowered.has_data_symbols)) pass_bound(module);
  pass_expand(module);
  pass_protect(module);
  if (dynamic) pass_dynamic(module, lowered.has_data_symbols);
  return ir_print(module, (PrintOptions){true, inline_weights}, text);
}

hlow_status *hlow_lower(const hlow_graph *graph, const hlow_lower_options *options,
                        hlow_text **out) {
  *out = NULL;
  Job job = {graph};
  TRY(options_read(options, &job.options, sizeof job.options));
  if ((unsigned)job.options.weights > HLOW_WEIGHTS_INLINE ||
      (unsigned)job.options.shapes > HLOW_SHAPES_SAMPLE)
    return status_new(HLOW_INVALID, "unknown choice of weights or shapes");
  return text_produce(write_module, &job, out);
}

const char *hlow_version(void) { return HLOW_VERSION; }
