// Loading a model with its inputs and calling it, as `run` and `bench` both do.
#include <stdlib.h>

#include "cli/cli.h"

hlow_engine *open_engine(const Options *options) {
  hlow_engine *engine;
  must(
      hlow_engine_open(&(hlow_engine_options){HLOW_ENGINE_OPTIONS_SIZE, options->plugin}, &engine));
  return engine;
}

static void show_step(void *context, const char *step) {
  (void)context;
  progress(step);
}

Session session_open(const Options *options) {
  Session s = {0};
  progress("reading");
  must(hlow_graph_read(options->operands[0], &s.graph));
  s.inputs = inputs_gather(s.graph, options->operands + 1, options->operand_count - 1);
  progress("loading the plugin");
  s.engine = open_engine(options);
  hlow_program_options how = options->program;
  how.struct_size = HLOW_PROGRAM_OPTIONS_SIZE;
  how.progress = show_step;
  must(hlow_program_new(s.engine, s.graph, &how, &s.program));
  hlow_program_seed(s.program, options->seed);
  s.result_count = hlow_graph_port_count(s.graph, HLOW_OUTPUTS);
  s.results = allocate(s.result_count, sizeof(hlow_result *));
  return s;
}

static void free_results(Session *s) {
  for (size_t i = 0; i < s->result_count; i++) hlow_result_free(s->results[i]);
}

void session_call(Session *s) {
  free_results(s);
  must(hlow_program_run(s->program, s->inputs.data, s->inputs.count, s->results, s->result_count));
}

void session_close(Session *s) {
  free_results(s);
  free(s->results);
  hlow_program_free(s->program);
  hlow_engine_free(s->engine);
  inputs_free(&s->inputs);
  hlow_graph_free(s->graph);
}
