// Loading a model with its inputs and calling it, as `run` and `bench` both do.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/cli.h"

static hlow_status *try_engine(const Options *options, hlow_engine **out) {
  return hlow_engine_open(&(hlow_engine_options){HLOW_ENGINE_OPTIONS_SIZE, options->plugin,
                                                 .device = options->device, options->threads},
                          out);
}

hlow_engine *open_engine(const Options *options) {
  hlow_engine *engine;
  must(try_engine(options, &engine));
  return engine;
}

typedef struct {
  const Options *options;
  hlow_graph *graph;
  hlow_status *status;
} Reading;

static void *read_aside(void *reading) {
  Reading *r = reading;
  r->status = read_archive(r->options, &r->graph);
  return NULL;
}

// For a compiled program, reading it and opening the engine are half of the time to the first
// result. Otherwise a mistake in the model or its inputs should not have to wait for the plugin.
static void read_while_opening(Session *s, const Options *options) {
  Reading reading = {options};
  pthread_t thread;
  bool is_served = options->program.never_compiles || options->program.trusts_executables;
  if (!is_served || options->threads == 1 || pthread_create(&thread, NULL, read_aside, &reading)) {
    s->graph = read_model(options);
    return;
  }
  hlow_status *status = try_engine(options, &s->engine);
  pthread_join(thread, NULL);
  must(reading.status);
  must(status);
  s->graph = place_model(reading.graph, options);
}

static void show_step(void *context, const char *step) {
  (void)context;
  progress(step);
}

static bool is_pipe(const char *path) {
  struct stat info;
  return !stat(path_of(path), &info) && S_ISFIFO(info.st_mode);
}

// Each replica reads its inputs anew, and profiling loads everything a second time.
static void refuse_pipes(const Options *options) {
  for (int i = !options->profile; i < options->operand_count; i++) {
    const char *operand = options->operands[i], *equals = strchr(operand, '=');
    if (is_pipe(operand) || (equals && is_pipe(equals + 1)))
      fail("%s is a pipe, but %s reads it more than once; save it to a file", operand,
           options->profile ? "--profile" : "--replicas");
  }
}

static void gather_inputs(Session *s, const Options *options) {
  s->inputs = allocate(s->replicas, sizeof *s->inputs);
  s->data = allocate(s->replicas * hlow_graph_port_count(s->graph, HLOW_INPUTS), sizeof *s->data);
  for (int r = 0; r < s->replicas; r++) {
    s->inputs[r] = replica_inputs(s->graph, options, r, s->replicas);
    for (size_t i = 0; i < s->inputs[r].count; i++) s->data[s->data_count++] = s->inputs[r].data[i];
  }
}

Session session_open(const Options *options) {
  Session s = {0};
  if (options->profile || options->world.size > 1) refuse_pipes(options);
  progress("reading");
  read_while_opening(&s, options);
  s.replicas = options->world.size ? options->world.size : 1;
  gather_inputs(&s, options);
  progress("loading the plugin");
  if (!s.engine) s.engine = open_engine(options);
  hlow_program_options how = options->program;
  how.struct_size = HLOW_PROGRAM_OPTIONS_SIZE;
  how.progress = show_step;
  must(hlow_program_new(s.engine, s.graph, &how, &s.program));
  hlow_program_seed(s.program, options->seed);
  s.result_count = s.replicas * hlow_graph_port_count(s.graph, HLOW_OUTPUTS);
  s.results = allocate(s.result_count, sizeof(hlow_result *));
  return s;
}

static void free_results(Session *s) {
  for (size_t i = 0; i < s->result_count; i++) hlow_result_free(s->results[i]);
}

void session_call(Session *s) {
  free_results(s);
  must(hlow_program_run(s->program, s->data, s->data_count, s->results, s->result_count));
}

void session_close(Session *s) {
  free_results(s);
  free(s->results);
  hlow_program_free(s->program);
  hlow_engine_free(s->engine);
  for (int r = 0; r < s->replicas; r++) inputs_free(&s->inputs[r]);
  free(s->inputs);
  free(s->data);
  hlow_graph_free(s->graph);
}
