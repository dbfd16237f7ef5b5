// Says why a program is compiled again.
#include <string.h>

#include "program/program.h"

static const char *in_words(Arena *arena, const hlow_datum *input) {
  if (input->kind == HLOW_KIND_TENSOR) return host_describe(arena, &input->tensor);
  if (input->kind == HLOW_KIND_INT || input->kind == HLOW_KIND_BOOL)
    return arena_printf(arena, "%jd", (intmax_t)input->integer);
  return "";
}

static const char *reason_for(const Graph *graph, const CallKind *kind, const Variant *before,
                              const Variant *v) {
  if (before->key.flushes_denormals != v->key.flushes_denormals)
    return v->key.flushes_denormals ? "denormals are now flushed" : "denormals are now kept";
  if (!numerics_equal(before->key.numerics, v->key.numerics) ||
      before->key.is_repeatable != v->key.is_repeatable)
    return "the precision of float32 or the choice of deterministic algorithms has changed";
  if (before->formulas && kind->limits.count && !bytes_equal(before->key.limits, v->key.limits))
    return "the inputs' sizes fall in a new bucket";
  for (int i = 0; !(before->formulas && kind->limits.count) && i < graph->inputs.count; i++)
    if (strcmp(before->inputs[i], v->inputs[i]) != 0)
      return arena_printf(v->arena, "input '%s' was %s, and is now %s",
                          graph->inputs.at[i].port.name, before->inputs[i], v->inputs[i]);
  Bytes sizes = kind->key.sizes;
  if (sizes.size)
    return arena_printf(
        v->arena, "the program needs a value that depends on data, which is %jd",
        (intmax_t)int_load(HLOW_INT64, (const char *)sizes.data + sizes.size - sizeof(int64_t)));
  return bytes_equal(before->key.places, v->key.places)
             ? "these sizes get an executable of their own"
             : "an input has moved to or from the device";
}

void explain_variant(Program *program, const CallKind *kind, Variant *v) {
  const hlow_program_options *options = &program->options;
  if (!options->recompiling) return;
  int count = program->graph->inputs.count;
  v->inputs = NEW_ARRAY(v->arena, const char *, count);
  for (int i = 0; i < count; i++) v->inputs[i] = in_words(v->arena, &kind->inputs[i]);
  pthread_mutex_lock(&program->lock);
  const Variant *latest = program->variants;
  pthread_mutex_unlock(&program->lock);
  if (latest)
    options->recompiling(options->progress_context, reason_for(program->graph, kind, latest, v));
}

void explain_not_padded(const Program *program, Arena *arena, Status *status) {
  const hlow_program_options *options = &program->options;
  status_keep(arena, status);
  if (options->recompiling)
    options->recompiling(options->progress_context,
                         arena_printf(arena, "a size cannot be padded: %s", status_reason(status)));
}
