// Trains a model by calling a training step in a loop, and prints each loss. The parameters and the
// optimizer's state stay in the program, which is saved at the end if a directory is named.
//
//   python examples/train_step.py step.pt2 batches.npz
//   ./train step.pt2 batches.npz [trained]
//
// The file of batches has one array for each input, whose first dimension counts the steps.
#include <hlow.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_PORTS = 64 };

static void fail(const char *message) {
  fprintf(stderr, "train: %s\n", message);
  exit(1);
}

static void check(hlow_status *status) {
  if (status) fail(hlow_status_message(status));
}

static int64_t count_steps(const hlow_bundle *batches) {
  int64_t steps = -1;
  for (size_t i = 0; i < hlow_bundle_count(batches); i++) {
    const hlow_datum *all = hlow_bundle_datum(batches, i);
    if (all->kind != HLOW_KIND_TENSOR || !all->tensor.rank) fail("batches must be arrays");
    if (steps >= 0 && all->tensor.shape[0] != steps) fail("the arrays differ in length");
    steps = all->tensor.shape[0];
  }
  return steps;
}

// A view of all[step].
static hlow_datum batch_at(hlow_tensor all, int64_t step) {
  int64_t stride = all.strides ? all.strides[0] : 1;
  for (int d = 1; !all.strides && d < all.rank; d++) stride *= all.shape[d];
  char *data = (char *)all.data + step * stride * (int64_t)hlow_dtype_size(all.dtype);
  const int64_t *strides = all.strides ? all.strides + 1 : NULL;
  return (hlow_datum){HLOW_KIND_TENSOR,
                      .tensor = {all.dtype, all.rank - 1, all.shape + 1, strides, data}};
}

static double take_step(hlow_program *program, const hlow_bundle *batches, int64_t step,
                        size_t output_count) {
  hlow_datum inputs[MAX_PORTS];
  hlow_result *outputs[MAX_PORTS];
  size_t input_count = hlow_bundle_count(batches);
  if (input_count > MAX_PORTS || output_count > MAX_PORTS) fail("too many inputs or outputs");
  for (size_t i = 0; i < input_count; i++)
    inputs[i] = batch_at(hlow_bundle_datum(batches, i)->tensor, step);
  check(hlow_program_run(program, inputs, input_count, outputs, output_count));

  const hlow_datum *first = output_count ? hlow_result_datum(outputs[0]) : NULL;
  if (!first || first->kind != HLOW_KIND_TENSOR) fail("the first output must be the loss");
  double loss;
  hlow_tensor into = {HLOW_FLOAT64, 0, NULL, NULL, &loss};
  check(hlow_tensor_convert(&into, &first->tensor, NULL));
  for (size_t i = 0; i < output_count; i++) hlow_result_free(outputs[i]);
  return loss;
}

int main(int argc, char **argv) {
  if (argc != 3 && argc != 4) fail("usage: train step.pt2 batches.npz [directory]");

  hlow_graph *graph;
  hlow_bundle *batches;
  hlow_engine *engine;
  hlow_program *program;
  check(hlow_graph_read(argv[1], &graph));
  check(hlow_bundle_read(argv[2], &batches));
  check(hlow_engine_open(NULL, &engine));
  check(hlow_program_new(engine, graph, NULL, &program));

  size_t output_count = hlow_graph_port_count(graph, HLOW_OUTPUTS);
  for (int64_t step = 0, steps = count_steps(batches); step < steps; step++)
    printf("%.9g\n", take_step(program, batches, step, output_count));

  if (argc == 4) {
    hlow_graph *trained;
    check(hlow_program_snapshot(program, &trained));
    check(hlow_graph_save(trained, argv[3], NULL));
    hlow_graph_free(trained);
  }
  hlow_program_free(program);
  hlow_engine_free(engine);
  hlow_bundle_free(batches);
  hlow_graph_free(graph);
  return 0;
}
