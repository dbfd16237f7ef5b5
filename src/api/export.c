// hlow_lower: a graph as portable StableHLO text.
#include "lower/lower.h"
#include "passes/passes.h"

typedef struct {
  const Graph *graph;
  hlow_lower_options options;
} Job;

static bool has_varying_sizes(const Graph *graph) {
  for (int i = 0; i < graph->inputs.count; i++) {
    const hlow_port *port = &graph->inputs.at[i].port;
    if (port->kind == HLOW_KIND_INT && !port->fixed) return true;
    for (int d = 0; d < port->rank; d++)
      if (port->shape[d] < 0) return true;
  }
  return false;
}

static Status *write_module(Text *text, const void *context) {
  const Job *job = context;
  const Graph *graph = job->graph;
  bool inline_weights = job->options.weights == HLOW_WEIGHTS_INLINE;
  if (inline_weights) TRY(graph_require_data(graph));
  Request request = {0};
  if (has_varying_sizes(graph)) {
    if (job->options.shapes != HLOW_SHAPES_SAMPLE)
      return status_new(
          HLOW_UNSUPPORTED,
          "text for sizes that vary; ask for the shapes 'sample' to fix them at those "
          "of the sample inputs");
    if (!(request.inputs = lower_samples(text->arena, graph)))
      return status_new(HLOW_INVALID, "the program has no sample inputs to take sizes from");
  }
  Lowered lowered;
  TRY(lower(text->arena, graph, &request, &lowered));
  pass_expand(&lowered.module);
  pass_protect(&lowered.module);
  return ir_print(&lowered.module, (PrintOptions){true, inline_weights}, text);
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
