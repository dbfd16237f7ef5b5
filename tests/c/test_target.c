// A target of the tests' own, which takes one definition and one row.
#include <stdlib.h>

#include "graphs.h"
#include "ir/nn.h"
#include "target/target.h"

// ---- The toy target. It runs on the CPU plugin, but keeps its memory apart, as an accelerator
// does.

static int devices_asked;

static void toy_options(Arena *arena, const ClientRequest *request, ClientOptions *out) {
  devices_asked = request->device_count;
  VEC_PUSH(arena, *out, (ClientOption){"cpu_device_count", OPTION_INT, 3});
}

// So that its work shows, it takes GELU for the negative.
static Value negate_gelu(Value x, void *context) {
  (void)context;
  return ir_is_composite(x, &GELU) ? ir_neg(ir_operand(x, 0)) : x;
}

static void toy_rewrite(Module *module) { ir_rewrite(module, negate_gelu, NULL); }

static const Platform TOY_PLATFORM = {"toy", .client_name = "cpu", "xla_cpu_pjrt.so", "toy-pjrt",
                                      .client_options = toy_options};
static const Target TOY_TARGET = {&TOY_PLATFORM, .rewrite = toy_rewrite};

static Engine *open_among(const Target *const *targets, const char *plugin) {
  char *folder = strdup(getenv("HLOW_PLUGIN"));
  *strrchr(folder, '/') = '\0';
  Engine *engine;
  succeeds(target_open_engine(
      targets, &(hlow_engine_options){HLOW_ENGINE_OPTIONS_SIZE, plugin, folder, ""}, &engine));
  free(folder);
  return engine;
}

static hlow_status *make_gelu(hlow_graph **out) {
  succeeds(hlow_graph_new(out));
  hlow_arg x = add_input(*out, "x", (hlow_type){HLOW_KIND_TENSOR, HLOW_FLOAT32});
  return finish(out, NODE(*out, "aten.gelu.default", x));
}

static float gelu_of_100(Engine *engine) {
  hlow_program *program = program_of(engine, make_gelu, NULL);
  hlow_datum input = {HLOW_KIND_TENSOR, .tensor = {HLOW_FLOAT32, .data = &(float){100}}};
  hlow_result *result;
  succeeds(hlow_program_run(program, &input, 1, &result, 1));
  float y = *(const float *)data_of(result);
  hlow_result_free(result);
  hlow_program_free(program);
  return y;
}

static void a_row_makes_a_target(void **state) {
  (void)state;
  Engine *engine =
      open_among((const Target *[]){TARGETS[0], &TOY_TARGET, &GENERIC_TARGET, NULL}, "toy");
  assert_ptr_equal(target_of(engine), &TOY_TARGET);
  assert_int_equal(devices_asked, 1);
  assert_true(gelu_of_100(engine) == -100);
  hlow_metrics metrics = {HLOW_METRICS_SIZE};
  hlow_engine_metrics(engine, &metrics);
  assert_int_equal(metrics.uploads + metrics.downloads, 2);
  hlow_engine_free(engine);
}

// By its file's name the plugin is for the first row, but its client says otherwise.
static void the_client_has_the_last_word(void **state) {
  (void)state;
  const Target mistaken = {&(Platform){"xla", .client_name = "abacus"}};
  Engine *engine =
      open_among((const Target *[]){&mistaken, &TOY_TARGET, &GENERIC_TARGET, NULL}, NULL);
  assert_ptr_equal(target_of(engine), &TOY_TARGET);
  hlow_engine_free(engine);
  engine = open_among((const Target *[]){&mistaken, &GENERIC_TARGET, NULL}, NULL);
  assert_ptr_equal(target_of(engine), &GENERIC_TARGET);
  assert_true(gelu_of_100(engine) == 100);
  hlow_engine_free(engine);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_row_makes_a_target),
                                     cmocka_unit_test(the_client_has_the_last_word)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
