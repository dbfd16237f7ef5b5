// Says why a program is compiled again.
#include <string.h>

#include "program/program.h"

static const char *in_words(Arena *arena, const hlow_datum *input) {
  if (input->kind == HLOW_KIND_TENSOR) return host_describe(arena, &input->tensor);
  if (input->kind == HLOW_KIND_INT || input->kind == HLOW_KIND_BOOL)
    return arena_printf(arena, "%jd", (intmax_t)input->integer);
  return "";
}

static const char *reason_for(const Graph *graph, const Request *request, const Variant *before,
                              const Variant *v) {
  if (before->key.flushes_denormals != v->key.flushes_denormals)
    return v->key.flushes_denormals ? "denormals are now flushed" : "denormals are now kept";
  if (!numerics_equal(before->key.numerics, v->key.numerics))
    return "the precision of float32 or the choice of deterministic algorithms has changed";
  for (int i = 0; request->inputs && i < graph->inputs.count; i++)
    if (strcmp(before->inputs[i], v->inputs[i]) != 0)
      return arena_printf(v->arena, "input '%s' was %s, and is now %s",
                          graph->inputs.at[i].port.name, before->inputs[i], v->inputs[i]);
  if (request->known_size_count)
    return arena_printf(v->arena, "the program needs a value that depends on data, which is %jd",
                        (intmax_t)request->known_sizes[request->known_size_count - 1]);
  return request->inputs ? "an input has moved to or from the device"
                         : "the inputs' sizes fall in a new bucket";
}

void explain_variant(Program *program, const Request *request, Variant *v) {
  const hlow_program_options *options = &program->options;
  if (!options->recompiling) return;
  int count = request->inputs ? program->graph->inputs.count : 0;
  v->inputs = NEW_ARRAY(v->arena, const char *, count);
  for (int i = 0; i < count; i++) v->inputs[i] = in_words(v->arena, &request->inputs[i]);
  pthread_mutex_lock(&program->lock);
  const Variant *latest = program->variants;
  pthread_mutex_unlock(&program->lock);
  if (latest)
    options->recompiling(options->progress_context, reason_for(program->graph, request, latest, v));
}
