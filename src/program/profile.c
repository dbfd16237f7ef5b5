// Writes what a program read from the clock as a trace.
#include <jansson.h>

#include "program/program.h"

static json_t *event_of(const Variant *v, int index) {
  const ProfileStep *step = &v->steps.at[index];
  const Origin *origin = step->origin ? step->origin : &(Origin){0};
  double start = 1e-3 * (double)(v->clock[index] - v->clock[0]);
  double length = 1e-3 * (double)(v->clock[index + 1] - v->clock[index]);
  json_t *name = json_text_or_null(origin->op);
  return json_pack("{s:o, s:s, s:s, s:f, s:f, s:i, s:i, s:{s:s, s:o, s:o, s:i, s:o}}", "name",
                   json_is_null(name) ? json_string("(no operator)") : name, "cat",
                   step->in_kernel ? "kernel" : "xla", "ph", "X", "ts", start, "dur", length, "pid",
                   1, "tid", 1, "args", "work", step->work, "node", json_text_or_null(origin->node),
                   "file", json_text_or_null(origin->file), "line", origin->line, "source",
                   json_text_or_null(origin->source));
}

static Status *write_trace(Text *text, const void *context) {
  const Variant *v = context;
  json_t *events = json_array();
  for (int i = 0; v && i < v->steps.count; i++) {
    if (!json_array_append_new(events, event_of(v, i))) continue;
    json_decref(events);
    return status_out_of_memory();
  }
  return text_json(text, json_pack("{s:o}", "traceEvents", events));
}

Status *program_profile(Program *program, hlow_text **out) {
  if (!program->options.profile)
    return status_new(HLOW_INVALID, "the program was made without the option 'profile'");
  TRY(engine_check_process());
  pthread_mutex_lock(&program->lock);
  Status *status = text_produce(write_trace, program->variants, out);
  pthread_mutex_unlock(&program->lock);
  return status;
}
