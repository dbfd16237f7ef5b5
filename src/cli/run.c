// hlow run: one call, summarised and perhaps saved.
#include <stdlib.h>
#include <string.h>

#include "cli/cli.h"

static const char *output_name(const Session *s, size_t index) {
  return hlow_graph_port(s->graph, HLOW_OUTPUTS, index)->name;
}

// Before the call, which may take long.
static void check_output(const Session *s, const char *path) {
  size_t count = s->result_count / s->replicas;
  const char **names = allocate(count, sizeof *names);
  hlow_datum *types = allocate(count, sizeof *types);
  for (size_t i = 0; i < count; i++) {
    const hlow_port *port = hlow_graph_port(s->graph, HLOW_OUTPUTS, i);
    names[i] = port->name;
    types[i] = (hlow_datum){port->kind, .tensor = {port->dtype}};
  }
  must(hlow_bundle_check(path, names, types, count));
  free(types);
  free(names);
}

static void save_results(const Session *s, const char *path) {
  size_t count = s->result_count / s->replicas;
  const char **names = allocate(count, sizeof *names);
  hlow_datum *data = allocate(count, sizeof *data);
  int64_t(*shapes)[HLOW_MAX_RANK + 1] = allocate(count, sizeof *shapes);
  for (size_t i = 0; i < count; i++) {
    names[i] = output_name(s, i);
    data[i] = s->replicas > 1
                  ? stack_results(names[i], s->results + i, count, s->replicas, shapes[i])
                  : *hlow_result_datum(s->results[i]);
  }
  must(hlow_bundle_save(path, names, data, count));
  for (size_t i = 0; s->replicas > 1 && i < count; i++)
    if (data[i].kind == HLOW_KIND_TENSOR) free(data[i].tensor.data);
  free(shapes);
  free(data);
  free(names);
}

void command_run(const Options *options) {
  Session s = session_open(options);
  if (options->output) check_output(&s, options->output);
  session_call(&s);
  progress(NULL);

  size_t count = s.result_count / s.replicas;
  size_t shown = output_is_standard(options) ? 0 : s.result_count;
  for (size_t i = 0; i < shown; i++) {
    if (s.replicas > 1) print("replica %zu, ", i / count);
    print_summary(output_name(&s, i % count), hlow_result_datum(s.results[i]));
  }
  // The file comes last, so that no failure follows its replacement.
  finish_output();
  if (options->output) save_results(&s, options->output);
  session_close(&s);
}
