// hlow_program_aliases: the storage that each output would have in PyTorch, as JSON.
#include "api/program.h"
#include "base/text.h"

typedef struct {
  const Program *program;
  const hlow_datum *inputs;
} Question;

static void write_view(Text *text, const OutputView *view) {
  text_printf(text,
              "{\"output\": %d, \"%s\": %d, \"is_whole\": %s, \"offset\": %jd, \"strides\": [",
              view->output, view->input >= 0 ? "input" : "first_output",
              view->input >= 0 ? view->input : view->first_output,
              view->is_whole ? "true" : "false", (intmax_t)view->offset);
  for (int d = 0; d < view->strides.rank; d++)
    text_printf(text, "%s%jd", d ? ", " : "", (intmax_t)view->strides.dims[d].value);
  text_add(text, "]}");
}

static Status *write_views(Text *text, const void *context) {
  const Question *question = context;
  OutputViews views;
  TRY(lower_output_views(text->arena, question->program->graph, question->inputs, &views));
  text_add(text, "[");
  for (int i = 0; i < views.count; i++) {
    if (i) text_add(text, ", ");
    write_view(text, &views.at[i]);
  }
  text_add(text, "]");
  return NULL;
}

bool hlow_program_has_aliases(const hlow_program *program) {
  return program->effects.shares_outputs;
}

hlow_status *hlow_program_aliases(const hlow_program *program, const hlow_datum *inputs,
                                  size_t input_count, hlow_text **out) {
  *out = NULL;
  if (input_count != (size_t)program->graph->inputs.count)
    return status_new(HLOW_INVALID, "the program has %d input(s), but the call has %zu",
                      program->graph->inputs.count, input_count);
  return text_produce(write_views, &(Question){program, inputs}, out);
}
