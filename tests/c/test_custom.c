// Custom operators through hlow.h: handlers, and decompositions that C builds.
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "hlow.h"

// This needs setjmp.h, stdarg.h and stddef.h first.
#include <cmocka.h>

#include <stdio.h>

static const char schema[] =
    "test::op(Tensor x, int[] sizes=[4, 5], bool on=True, *, str word=\"a) b\", float? none=None, "
    "float by=1e-3, bool[] flags=[True, False], float[] reals=[]) -> Tensor";
static const hlow_type pair = {HLOW_KIND_TENSOR, HLOW_FLOAT32, 1, (const hlow_size[]){{2}}};

static void succeeds(hlow_status *status) {
  if (status) fail_msg("%s", hlow_status_message(status));
}

static void fails(hlow_status *status, const char *words) {
  assert_non_null(status);
  if (!strstr(hlow_status_message(status), words)) fail_msg("got: %s", hlow_status_message(status));
  hlow_status_free(status);
}

static hlow_graph *graph_of(const char *op) {
  hlow_graph *graph;
  succeeds(hlow_graph_new(&graph));
  hlow_value x = hlow_graph_value(graph, "x", &pair), y = hlow_graph_value(graph, "y", &pair);
  hlow_graph_input(graph, "x", x, NULL);
  hlow_arg operand = {HLOW_ARG_VALUE, .value = x};
  hlow_graph_node(graph, &(hlow_node){HLOW_NODE_SIZE, op, "y", &operand, 1, &y, 1});
  hlow_graph_output(graph, &(hlow_arg){HLOW_ARG_VALUE, .value = y});
  succeeds(hlow_graph_finish(graph));
  return graph;
}

static hlow_program *program_with(hlow_engine *engine, hlow_custom_op op) {
  hlow_graph *graph = graph_of("test.op.default");
  hlow_program *program;
  succeeds(hlow_graph_custom_op(graph, &op));
  succeeds(hlow_program_new(engine, graph, NULL, &program));
  fails(hlow_graph_custom_op(graph, &op), "before making a program");
  hlow_graph_free(graph);
  return program;
}

// The first element of the result for [3, 4].
static hlow_status *run(hlow_program *program, float *first) {
  hlow_datum input = {HLOW_KIND_TENSOR,
                      .tensor = {HLOW_FLOAT32, 1, (int64_t[]){2}, NULL, (float[]){3, 4}}};
  hlow_result *result;
  hlow_status *status = hlow_program_run(program, &input, 1, &result, 1);
  if (!status) *first = *(float *)hlow_result_datum(result)->tensor.data;
  hlow_result_free(result);
  return status;
}

static bool has_the_defaults(const hlow_call *call) {
  const hlow_arg *sizes = hlow_call_attribute(call, "sizes"), *on = hlow_call_attribute(call, "on");
  const hlow_arg *flags = hlow_call_attribute(call, "flags");
  return call->attribute_count == 6 && !hlow_call_attribute(call, "none") &&
         sizes->list.count == 2 && sizes->list.items[1].integer == 5 && on->kind == HLOW_ARG_BOOL &&
         on->integer && flags->list.count == 2 && flags->list.items[0].integer &&
         !flags->list.items[1].integer && !hlow_call_attribute(call, "reals")->list.count &&
         hlow_call_attribute(call, "by")->real == 1e-3 &&
         !strcmp(hlow_call_attribute(call, "word")->string, "a) b");
}

static const char *add_context(void *amount, const hlow_call *call) {
  if (!amount) return "there is no amount";
  if (!has_the_defaults(call)) return "the attributes are wrong";
  for (int i = 0; i < call->results[0].shape[0]; i++)
    ((float *)call->results[0].data)[i] = ((float *)call->operands[0].data)[i] + *(float *)amount;
  return NULL;
}

static void each_target_has_its_latest_handler(void **engine) {
  float ten = 10, twenty = 20, y = 0;
  succeeds(hlow_engine_handle(*engine, "first", add_context, &ten));
  succeeds(hlow_engine_handle(*engine, "test.op.default", add_context, NULL));
  hlow_program *a = program_with(*engine, (hlow_custom_op){HLOW_CUSTOM_OP_SIZE, schema, "first"});
  hlow_program *b = program_with(*engine, (hlow_custom_op){HLOW_CUSTOM_OP_SIZE, schema});
  succeeds(run(a, &y));
  assert_true(y == 13);
  fails(run(b, &y), "test.op.default: there is no amount");
  succeeds(hlow_engine_handle(*engine, "test.op.default", add_context, &twenty));
  succeeds(run(b, &y));
  assert_true(y == 23);
  fails(hlow_engine_handle(*engine, "", add_context, NULL), "needs a function and a target");
  for (int i = 0; i < 1000; i++) {
    char target[16];
    snprintf(target, sizeof target, "spare_%d", i);
    succeeds(hlow_engine_handle(*engine, target, add_context, &twenty));
  }
  succeeds(run(a, &y));
  assert_true(y == 13);
  hlow_program_free(a);
  hlow_program_free(b);
}

static const char *copy_unless_negative(void *context, const hlow_call *call) {
  (void)context;
  if (call->result_count != 1 || !has_the_defaults(call)) return "the call is wrong";
  memcpy(call->results[0].data, call->operands[0].data, 2 * sizeof(float));
  return *(float *)call->operands[0].data < 0 ? "it is negative" : NULL;
}

// all_reduce(op(x)) on two replicas.
static hlow_program *total_of_op(hlow_engine *engine, const char *target) {
  hlow_graph *graph, *placed;
  succeeds(hlow_graph_new(&graph));
  hlow_value x = hlow_graph_value(graph, "x", &pair), y = hlow_graph_value(graph, "y", &pair),
             z = hlow_graph_value(graph, "z", &pair);
  hlow_graph_input(graph, "x", x, NULL);
  hlow_arg operand = {HLOW_ARG_VALUE, .value = x};
  hlow_graph_node(graph, &(hlow_node){HLOW_NODE_SIZE, "test.op.default", "y", &operand, 1, &y, 1});
  hlow_arg args[] = {{HLOW_ARG_VALUE, .value = y},
                     {HLOW_ARG_STRING, .string = "sum"},
                     {HLOW_ARG_STRING, .string = "g"}};
  hlow_graph_node(graph, &(hlow_node){HLOW_NODE_SIZE, "_c10d_functional.all_reduce.default", "z",
                                      args, 3, &z, 1});
  hlow_graph_output(graph, &(hlow_arg){HLOW_ARG_VALUE, .value = z});
  succeeds(hlow_graph_finish(graph));
  succeeds(hlow_graph_custom_op(graph, &(hlow_custom_op){HLOW_CUSTOM_OP_SIZE, schema, target}));
  hlow_group both = {"g", (const int64_t[]){0, 1}, 2};
  succeeds(hlow_graph_place(graph, &(hlow_world){HLOW_WORLD_SIZE, 2, &both, 1}, &placed));
  hlow_program *program;
  succeeds(hlow_program_new(engine, placed, NULL, &program));
  hlow_graph_free(placed);
  hlow_graph_free(graph);
  return program;
}

static void no_replica_waits_for_one_whose_handler_failed(void **engine) {
  succeeds(hlow_engine_handle(*engine, "picky", copy_unless_negative, NULL));
  hlow_program *program = total_of_op(*engine, "picky");
  float a[] = {1, 2}, b[] = {-1, 5};
  const int64_t shape[] = {2};
  hlow_datum inputs[] = {{HLOW_KIND_TENSOR, .tensor = {HLOW_FLOAT32, 1, shape, NULL, a}},
                         {HLOW_KIND_TENSOR, .tensor = {HLOW_FLOAT32, 1, shape, NULL, b}}};
  hlow_result *totals[2];
  fails(hlow_program_run(program, inputs, 2, totals, 2), "picky: it is negative");
  b[0] = 4;
  succeeds(hlow_program_run(program, inputs, 2, totals, 2));
  for (int i = 0; i < 2; i++) {
    assert_true(((const float *)hlow_result_datum(totals[i])->tensor.data)[0] == 5);
    hlow_result_free(totals[i]);
  }
  hlow_program_free(program);
}

static const char *as_operator(void *name, const hlow_arg *args, size_t arg_count,
                               const hlow_type *operands, size_t operand_count, hlow_graph **body) {
  if (arg_count != 8 || strcmp(args[3].name, "word") != 0 || operand_count != 1 ||
      operands[args[0].value].shape[0].value != 2)
    return "the call is wrong";
  *body = graph_of(name);
  return NULL;
}

static void a_decomposition_is_a_graph(void **engine) {
  float y = 0;
  hlow_custom_op op = {HLOW_CUSTOM_OP_SIZE, schema, NULL, as_operator, "aten.neg.default"};
  hlow_program *program = program_with(*engine, op);
  succeeds(run(program, &y));
  assert_true(y == -3);
  hlow_program_free(program);
}

static int set_up(void **engine) {
  hlow_engine_options options = {HLOW_ENGINE_OPTIONS_SIZE, .cache_dir = ""};
  succeeds(hlow_engine_open(&options, (hlow_engine **)engine));
  return 0;
}

static int tear_down(void **engine) {
  hlow_engine_free(*engine);
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_target_has_its_latest_handler),
      cmocka_unit_test(no_replica_waits_for_one_whose_handler_failed),
      cmocka_unit_test(a_decomposition_is_a_graph),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
