// Runs a model whose custom operator is implemented here, three times on its sample input.
//
//   python examples/custom_op.py smooth.pt2
//   ./custom_op smooth.pt2
#include <hlow.h>
#include <stdio.h>
#include <stdlib.h>

static void fail(const char *message) {
  fprintf(stderr, "custom_op: %s\n", message);
  exit(1);
}

static void check(hlow_status *status) {
  if (status) fail(hlow_status_message(status));
}

static int64_t count_floats(const hlow_tensor *tensor) {
  int64_t count = 1;
  for (int d = 0; d < tensor->rank; d++) count *= tensor->shape[d];
  return tensor->dtype == HLOW_FLOAT32 ? count : -1;
}

static const char schema[] =
    "example::smooth(Tensor(a!) average, Tensor x, float decay=0.9) -> Tensor";

// The results are the one that it returns, and then `average`, which it writes in place. The
// archive chooses the types, so a handler checks them.
static const char *smooth(void *context, const hlow_call *call) {
  (void)context;
  const hlow_arg *decay = hlow_call_attribute(call, "decay");
  if (call->operand_count != 2 || call->result_count != 2 || !decay ||
      decay->kind != HLOW_ARG_FLOAT)
    return "the call does not follow the schema";
  int64_t count = count_floats(&call->operands[1]);
  if (count < 0 || count != count_floats(&call->results[0]) ||
      count != count_floats(&call->results[1]))
    return "the tensors must be float32, and of one size";

  const float *x = call->operands[1].data;
  float *distance = call->results[0].data, *average = call->results[1].data;
  for (int64_t i = 0; i < count; i++) {
    average[i] += (float)(1 - decay->real) * (x[i] - average[i]);
    distance[i] = x[i] - average[i];
  }
  return NULL;
}

int main(int argc, char **argv) {
  if (argc != 2) fail("usage: custom_op smooth.pt2");

  hlow_graph *graph;
  hlow_engine *engine;
  hlow_program *program;
  hlow_custom_op op = {.struct_size = HLOW_CUSTOM_OP_SIZE, .schema = schema, .target = "smooth"};
  check(hlow_graph_read(argv[1], &graph));
  check(hlow_graph_custom_op(graph, &op));
  check(hlow_engine_open(NULL, &engine));
  check(hlow_engine_handle(engine, "smooth", smooth, NULL));
  check(hlow_program_new(engine, graph, NULL, &program));

  const hlow_port *input = hlow_graph_port(graph, HLOW_INPUTS, 0);
  if (!input || !input->sample) fail("the archive has no sample input");
  for (int call = 0; call < 3; call++) {
    hlow_result *result;
    check(hlow_program_run(program, input->sample, 1, &result, 1));
    const hlow_tensor *y = &hlow_result_datum(result)->tensor;
    for (int64_t i = 0; i < count_floats(y); i++) printf("%g ", ((const float *)y->data)[i]);
    puts("");
    hlow_result_free(result);
  }

  hlow_program_free(program);
  hlow_engine_free(engine);
  hlow_graph_free(graph);
  return 0;
}
