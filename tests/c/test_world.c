// Replicas and transports, through hlow.h alone.
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "hlow.h"

// This needs setjmp.h, stdarg.h and stddef.h first.
#include <cmocka.h>

static const int64_t shape[] = {2, 3}, both[] = {0, 1};
static const hlow_group everyone = {"0", both, 2};

static void succeeds(hlow_status *status) {
  if (status) fail_msg("%s", hlow_status_message(status));
}

static void fails(hlow_status *status, hlow_code code, const char *words) {
  assert_non_null(status);
  if (!strstr(hlow_status_message(status), words)) fail_msg("got: %s", hlow_status_message(status));
  assert_int_equal(hlow_status_code(status), code);
  hlow_status_free(status);
}

// The program outlives all that it was made from.
static hlow_status *load(const hlow_world *world, hlow_program **out) {
  hlow_graph *read, *placed;
  hlow_engine *engine;
  succeeds(hlow_graph_read("tests/archives/2.16.0/all_reduce.pt2", &read));
  succeeds(hlow_engine_open(NULL, &engine));
  hlow_status *status = hlow_graph_place(read, world, &placed);
  hlow_graph_free(read);
  if (!status) status = hlow_program_new(engine, placed, NULL, out);
  hlow_graph_free(placed);
  hlow_engine_free(engine);
  return status;
}

static hlow_datum datum_of(float *data) {
  return (hlow_datum){HLOW_KIND_TENSOR, .tensor = {HLOW_FLOAT32, 2, shape, NULL, data}};
}

static float last_of(hlow_result *result) {
  float last = ((const float *)hlow_result_datum(result)->tensor.data)[5];
  hlow_result_free(result);
  return last;
}

static void replicas_take_turns_in_the_arrays(void **state) {
  (void)state;
  hlow_program *program;
  succeeds(load(&(hlow_world){HLOW_WORLD_SIZE, 3, &everyone, 1}, &program));
  hlow_datum inputs[] = {datum_of((float[6]){[5] = 1}), datum_of((float[6]){[5] = 10}),
                         datum_of((float[6]){[5] = 100})};
  hlow_result *outputs[3];
  fails(hlow_program_run(program, inputs, 1, outputs, 1), HLOW_INVALID, "for each replica");
  succeeds(hlow_program_run(program, inputs, 3, outputs, 3));
  hlow_program_free(program);
  for (int i = 0; i < 3; i++) assert_true(last_of(outputs[i]) == (i < 2 ? 11 : 100));
}

// The other rank has `*context` everywhere, or is gone if that is 0.
static hlow_code add_other(void *context, const hlow_collective *c, char *message, size_t size) {
  float other = *(const float *)context, *data = c->output.data;
  snprintf(message, size, "rank 0 of group %s is gone", c->group->name);
  if (!other || c->kind != HLOW_ALL_REDUCE || c->reduction != HLOW_SUM) return HLOW_IO;
  for (int64_t i = 0; i < c->output.shape[0]; i++) data[i] += other;
  return HLOW_OK;
}

static void a_transport_gives_results_and_errors(void **state) {
  (void)state;
  float other = 0;
  hlow_program *program;
  succeeds(load(&(hlow_world){HLOW_WORLD_SIZE, 2, &everyone, 1, add_other, &other, 1}, &program));
  hlow_datum input = datum_of((float[6]){[5] = 1});
  hlow_result *output;
  fails(hlow_program_run(program, &input, 1, &output, 1), HLOW_IO, "rank 0 of group 0 is gone");
  other = 5;
  succeeds(hlow_program_run(program, &input, 1, &output, 1));
  assert_true(last_of(output) == 6);
  hlow_program_free(program);
}

static void bad_worlds_are_refused(void **state) {
  (void)state;
  hlow_program *program;
  fails(load(NULL, &program), HLOW_INVALID, "'0' are unknown");
  fails(load(&(hlow_world){HLOW_WORLD_SIZE, -1}, &program), HLOW_INVALID, "not -1");
  fails(load(&(hlow_world){HLOW_WORLD_SIZE, 2, NULL, 1}, &program), HLOW_INVALID, "NULL");
  fails(load(&(hlow_world){HLOW_WORLD_SIZE, 1, &everyone, 1}, &program), HLOW_INVALID, "rank 1");
  fails(load(&(hlow_world){HLOW_WORLD_SIZE, 2, &everyone, 1, add_other, NULL, 2}, &program),
        HLOW_INVALID, "has no rank 2");
  fails(load(&(hlow_world){HLOW_WORLD_SIZE, 3, &everyone, 1, add_other, NULL, 2}, &program),
        HLOW_INVALID, "rank 2 belongs to no process group");
  hlow_engine *engine;
  fails(hlow_engine_open(
            &(hlow_engine_options){HLOW_ENGINE_OPTIONS_SIZE, .store = &(hlow_store){0}}, &engine),
        HLOW_INVALID, "a store needs");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(replicas_take_turns_in_the_arrays),
      cmocka_unit_test(a_transport_gives_results_and_errors),
      cmocka_unit_test(bad_worlds_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
