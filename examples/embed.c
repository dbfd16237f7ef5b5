// Runs an archive on its sample inputs, through the C library.
//
//   ./embed examples/digits.pt2
//
// docs/c-api.md says how to build it.
#include <hlow.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_PORTS = 64, MAX_SHOWN = 10 };

static void fail(const char *message) {
  fprintf(stderr, "embed: %s\n", message);
  exit(1);
}

static void check(hlow_status *status) {
  if (status) fail(hlow_status_message(status));
}

static void show(const char *name, const hlow_tensor *tensor) {
  int64_t count = 1;
  for (int d = 0; d < tensor->rank; d++) count *= tensor->shape[d];
  printf("%s: %" PRId64 " of %s:", name, count, hlow_dtype_name(tensor->dtype));
  for (int64_t i = 0; i < count && i < MAX_SHOWN; i++) {
    if (tensor->dtype == HLOW_FLOAT32) printf(" %.3g", ((const float *)tensor->data)[i]);
    if (tensor->dtype == HLOW_INT64) printf(" %" PRId64, ((const int64_t *)tensor->data)[i]);
  }
  puts(count > MAX_SHOWN ? " ..." : "");
}

int main(int argc, char **argv) {
  if (argc != 2) fail("usage: embed model.pt2");

  hlow_graph *graph;
  hlow_engine *engine;
  hlow_program *program;
  check(hlow_graph_read(argv[1], &graph));
  check(hlow_engine_open(NULL, &engine));
  check(hlow_program_new(engine, graph, NULL, &program));

  size_t input_count = hlow_graph_port_count(graph, HLOW_INPUTS);
  size_t output_count = hlow_graph_port_count(graph, HLOW_OUTPUTS);
  if (input_count > MAX_PORTS || output_count > MAX_PORTS) fail("too many inputs or outputs");

  // Your own data would go in as
  //   (hlow_datum){HLOW_KIND_TENSOR, .tensor = {HLOW_FLOAT32, rank, shape, NULL, elements}}
  hlow_datum inputs[MAX_PORTS];
  for (size_t i = 0; i < input_count; i++) {
    const hlow_datum *sample = hlow_graph_port(graph, HLOW_INPUTS, i)->sample;
    if (!sample) fail("the archive has no sample inputs");
    if (hlow_program_writes(program, i)) fail("the program would write to a sample");
    inputs[i] = *sample;
  }

  hlow_result *outputs[MAX_PORTS];
  check(hlow_program_run(program, inputs, input_count, outputs, output_count));
  for (size_t i = 0; i < output_count; i++) {
    const hlow_datum *output = hlow_result_datum(outputs[i]);
    if (output->kind == HLOW_KIND_TENSOR)
      show(hlow_graph_port(graph, HLOW_OUTPUTS, i)->name, &output->tensor);
    hlow_result_free(outputs[i]);
  }

  hlow_program_free(program);
  hlow_engine_free(engine);
  hlow_graph_free(graph);
  return 0;
}
