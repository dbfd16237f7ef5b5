// Buffers, executables and the cache, on the real plugin with hand-written StableHLO.
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/tensor.h"
#include "pjrt/engine.h"

// This needs setjmp.h, stdarg.h and stddef.h first.
#include <cmocka.h>

#define UNARY(attributes, body)                                                 \
  "func.func @main(%x: tensor<4xf32> " attributes ") -> tensor<4xf32> {\n" body \
  " : tensor<4xf32>\n"                                                          \
  "return %y : tensor<4xf32>\n}"

static const char doubling[] = UNARY("", "%y = stablehlo.add %x, %x");
static const char squaring[] = UNARY("", "%y = stablehlo.multiply %x, %x");
static const int64_t four[] = {4};

typedef struct {
  char directory[32];
  Engine *engine;
} Fixture;

static void succeeds(Status *status) {
  if (status) fail_msg("%s", hlow_status_message(status));
}

static void fails(Status *status, hlow_code code, const char *words) {
  if (!strstr(hlow_status_message(status), words)) fail_msg("got: %s", hlow_status_message(status));
  assert_int_equal(hlow_status_code(status), code);
  hlow_status_free(status);
}

static Engine *open_engine(const char *cache_dir) {
  Engine *engine;
  succeeds(hlow_engine_open(
      &(hlow_engine_options){HLOW_ENGINE_OPTIONS_SIZE, .cache_dir = cache_dir}, &engine));
  return engine;
}

static int set_up(void **state) {
  static Fixture fixture;
  strcpy(fixture.directory, "/tmp/hlow-test-XXXXXX");
  assert_non_null(mkdtemp(fixture.directory));
  fixture.engine = open_engine(fixture.directory);
  *state = &fixture;
  return 0;
}

static int tear_down(void **state) {
  Fixture *fixture = *state;
  hlow_engine_free(fixture->engine);
  succeeds(hlow_cache_clear(fixture->directory));
  return rmdir(fixture->directory);
}

static Executable *compile(Engine *engine, const char *text) {
  Executable *executable;
  succeeds(executable_compile(engine, text, strlen(text), true, &executable));
  return executable;
}

static Buffer *upload(Engine *engine, float *data, BufferMode mode) {
  Buffer *buffer;
  succeeds(buffer_upload(engine, &(hlow_tensor){HLOW_FLOAT32, 1, four, NULL, data}, mode, &buffer));
  return buffer;
}

static float *elements(Buffer *buffer) {
  HostView view;
  succeeds(buffer_read(buffer, &view));
  assert_null(view.owned);
  return view.data;
}

static float run_on(Engine *engine, Executable *executable, float x) {
  Buffer *input = upload(engine, (float[]){0, 0, 0, x}, BUFFER_BORROW), *output;
  succeeds(executable_run(executable, &input, 1, &output, 1));
  float y = elements(output)[3];
  buffer_free(input);
  buffer_free(output);
  return y;
}

static float evaluate(Engine *engine, const char *text, float x) {
  Executable *executable = compile(engine, text);
  float y = run_on(engine, executable, x);
  executable_free(executable);
  return y;
}

static void expect_counts(const Engine *engine, int compiles, int cache_hits) {
  hlow_metrics metrics = {HLOW_METRICS_SIZE};
  hlow_engine_metrics(engine, &metrics);
  assert_int_equal(metrics.compiles, compiles);
  assert_int_equal(metrics.cache_hits, cache_hits);
}

static glob_t cache_files(const Fixture *fixture) {
  char pattern[64];
  glob_t files = {0};
  snprintf(pattern, sizeof pattern, "%s/*", fixture->directory);
  glob(pattern, 0, NULL, &files);
  return files;
}

// ---- Buffers

static void shares_only_aligned_borrowed_memory(void **state) {
  Engine *engine = ((Fixture *)*state)->engine;
  alignas(64) float data[5] = {1, 2, 3, 4, 5};
  Buffer *shared = upload(engine, data, BUFFER_BORROW), *owned = upload(engine, data, BUFFER_COPY);
  Buffer *shifted = upload(engine, data + 1, BUFFER_BORROW);
  assert_ptr_equal(elements(shared), data);
  data[1] = -1;
  assert_true(elements(owned)[1] == 2 && elements(shifted)[0] == 2);
  buffer_free(shared);
  buffer_free(owned);
  buffer_free(shifted);
}

static void uploads_any_strides(void **state) {
  Engine *engine = ((Fixture *)*state)->engine;
  static const DType dtypes[] = {HLOW_UINT8, HLOW_BFLOAT16, HLOW_INT32, HLOW_INT64,
                                 HLOW_COMPLEX128};
  static const int64_t sizes[] = {0, 1, 1, 2, 3, 4, 8, 17}, steps[] = {0, 1, 1, -1, 2, 4, 17, -68};
  static char source[1 << 18], expected[17 * 17 * 17 * 17 * 16];
  unsigned seed = 0;
  for (size_t i = 0; i < sizeof source; i++) source[i] = (char)rand_r(&seed);
  for (int trial = 0; trial < 5000; trial++) {
    int64_t shape[4], strides[4];
    for (int d = 0; d < 4; d++) {
      shape[d] = sizes[rand_r(&seed) % COUNT_OF(sizes)];
      strides[d] = steps[rand_r(&seed) % COUNT_OF(steps)];
    }
    hlow_tensor view = {dtypes[rand_r(&seed) % COUNT_OF(dtypes)], trial % 5, shape, strides,
                        source + sizeof source / 2};
    host_copy(&(hlow_tensor){view.dtype, view.rank, shape, NULL, expected}, &view);
    Buffer *buffer;
    succeeds(buffer_upload(engine, &view, BUFFER_BORROW, &buffer));
    assert_non_null(elements(buffer));
    assert_memory_equal(elements(buffer), expected, host_dense_bytes(&view));
    buffer_free(buffer);
  }
}

static void reads_a_copy_from_other_devices(void **state) {
  Engine *engine = ((Fixture *)*state)->engine;
  static const Platform elsewhere = {"elsewhere"};
  engine->platform = &elsewhere;
  alignas(64) float data[] = {1, 2, 3, 4, 5, 6};
  Buffer *buffer;
  succeeds(buffer_upload(engine, &(hlow_tensor){HLOW_FLOAT32, 2, (int64_t[]){2, 3}, NULL, data},
                         BUFFER_BORROW, &buffer));
  HostView view;
  succeeds(buffer_read(buffer, &view));
  assert_ptr_equal(view.data, view.owned);
  assert_memory_equal(view.data, data, sizeof data);
  free(view.owned);
  buffer_free(buffer);
}

// ---- Executables

static void donates_in_place(void **state) {
  Engine *engine = ((Fixture *)*state)->engine;
  Executable *executable =
      compile(engine, UNARY("{tf.aliasing_output = 0 : i32}", "%y = stablehlo.add %x, %x"));
  Buffer *input = upload(engine, (float[]){1, 2, 3, 4}, BUFFER_COPY), *output;
  float *memory = elements(input);
  succeeds(executable_run(executable, &input, 1, &output, 1));
  buffer_free(input);
  assert_ptr_equal(elements(output), memory);
  assert_true(memory[3] == 8);
  buffer_free(output);
  executable_free(executable);
}

static void maximum_keeps_nan(void **state) {
  const char *text = UNARY("",
                           "%c = stablehlo.constant dense<1.0> : tensor<4xf32>\n"
                           "%y = stablehlo.maximum %c, %x");
  Engine *engine = ((Fixture *)*state)->engine;
  assert_true(__builtin_isnan(evaluate(engine, text, __builtin_nanf(""))));
  assert_true(__builtin_isnan(evaluate(engine, text, __builtin_nanf(""))));
  expect_counts(engine, 1, 1);
}

static void reports_bad_text(void **state) {
  const char *text = UNARY("", "%y = stablehlo.frobnicate %x");
  Executable *executable;
  Status *status =
      executable_compile(((Fixture *)*state)->engine, text, strlen(text), true, &executable);
  assert_null(executable);
  assert_null(strstr(hlow_status_message(status), "incompatib"));
  fails(status, HLOW_ENGINE, "frobnicate");
}

static void reports_a_temporary_that_does_not_fit(void **state) {
  Engine *engine = ((Fixture *)*state)->engine;
  Executable *executable =
      compile(engine,
              "!huge = tensor<35184372088832x4xf32>\n"
              "func.func @main(%x: tensor<4xf32>) -> tensor<1x4xf32> {\n"
              "%a = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<4xf32>) -> !huge\n"
              "%b = \"stablehlo.sort\"(%a) ({ ^body(%p: tensor<f32>, %q: tensor<f32>):\n"
              "  %less = stablehlo.compare LT, %p, %q : (tensor<f32>, tensor<f32>) -> tensor<i1>\n"
              "  stablehlo.return %less : tensor<i1> }) {dimension = 1 : i64} : (!huge) -> !huge\n"
              "%y = stablehlo.slice %b [7:8, 0:4] : (!huge) -> tensor<1x4xf32>\n"
              "return %y : tensor<1x4xf32>\n}");
  Buffer *input = upload(engine, (float[4]){0}, BUFFER_COPY), *output;
  fails(executable_run(executable, &input, 1, &output, 1), HLOW_OUT_OF_MEMORY, "memory");
  assert_null(output);
  buffer_free(input);
  executable_free(executable);
  assert_true(evaluate(engine, doubling, 3) == 6);
}

static void outlives_its_engine(void **state) {
  Engine *engine = open_engine(((Fixture *)*state)->directory);
  Executable *executable = compile(engine, doubling);
  Buffer *input = upload(engine, (float[]){1, 2, 3, 4}, BUFFER_COPY), *output;
  hlow_engine_free(engine);
  succeeds(executable_run(executable, &input, 1, &output, 1));
  executable_free(executable);
  buffer_free(input);
  assert_true(elements(output)[2] == 6);
  buffer_free(output);
}

static void *count_mistakes(void *engine) {
  Executable *executable = compile(engine, squaring);
  intptr_t mistakes = 0;
  for (int i = 0; i < 500; i++) mistakes += run_on(engine, executable, (float)i) != (float)(i * i);
  executable_free(executable);
  return (void *)mistakes;
}

static void runs_from_many_threads(void **state) {
  pthread_t threads[8];
  for (int i = 0; i < COUNT_OF(threads); i++)
    pthread_create(&threads[i], NULL, count_mistakes, ((Fixture *)*state)->engine);
  for (int i = 0; i < COUNT_OF(threads); i++) {
    void *mistakes;
    pthread_join(threads[i], &mistakes);
    assert_null(mistakes);
  }
}

static void refuses_after_fork(void **state) {
  Engine *engine = ((Fixture *)*state)->engine, *other;
  Executable *executable = compile(engine, doubling);
  Buffer *input = upload(engine, (float[4]){0}, BUFFER_COPY), *output;
  pid_t child = fork();
  if (!child) {
    bool refused =
        strstr(hlow_status_message(executable_run(executable, &input, 1, &output, 1)), "fork") &&
        strstr(hlow_status_message(hlow_engine_open(NULL, &other)), "fork");
    buffer_free(input);
    executable_free(executable);
    hlow_engine_free(engine);
    _exit(!refused);
  }
  int outcome;
  waitpid(child, &outcome, 0);
  assert_int_equal(outcome, 0);
  assert_true(run_on(engine, executable, 2) == 4);
  buffer_free(input);
  executable_free(executable);
}

// ---- Plugins

static void explains_a_missing_plugin(void **state) {
  (void)state;
  Engine *engine;
  hlow_engine_options options = {HLOW_ENGINE_OPTIONS_SIZE, .plugin = "tpu"};
  fails(hlow_engine_open(&options, &engine), HLOW_ENGINE, "pip install libtpu");
  options.plugin = "gpu";
  fails(hlow_engine_open(&options, &engine), HLOW_ENGINE, "give cpu, cuda, tpu");
  options.plugin = "CMakeLists.txt";
  fails(hlow_engine_open(&options, &engine), HLOW_ENGINE, "cannot load the plugin");
  assert_null(engine);
}

static void finds_a_plugin_on_the_search_path(void **state) {
  const char *path = ((Fixture *)*state)->engine->path;
  char search_path[PATH_MAX];
  snprintf(search_path, sizeof search_path, "/nowhere::%.*s",
           (int)(strstr(path, "/xla_plugins/") - path), path);
  Engine *engine;
  succeeds(hlow_engine_open(&(hlow_engine_options){HLOW_ENGINE_OPTIONS_SIZE, "cpu", search_path},
                            &engine));
  assert_string_equal(engine->path, path);
  hlow_text *text;
  succeeds(hlow_engine_describe(engine, &text));
  assert_non_null(strstr(hlow_text_data(text), "\"platform\": \"cpu\""));
  assert_int_equal(engine->device_count, 1);
  hlow_text_free(text);
  hlow_engine_free(engine);
}

// ---- The cache

static void another_engine_hits_unless_its_flags_differ(void **state) {
  Fixture *fixture = *state;
  assert_true(evaluate(fixture->engine, doubling, 3) == 6);
  Engine *same = open_engine(fixture->directory);
  setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX", true);
  Engine *different = open_engine(fixture->directory);
  unsetenv("XLA_FLAGS");
  assert_true(evaluate(same, doubling, 3) == 6 && evaluate(different, doubling, 3) == 6);
  expect_counts(same, 0, 1);
  expect_counts(different, 1, 0);
  hlow_engine_free(same);
  hlow_engine_free(different);
}

static void flip_bit(const char *path, long offset) {
  FILE *file = fopen(path, "r+");
  fseek(file, offset, SEEK_SET);
  int byte = fgetc(file);
  fseek(file, offset, SEEK_SET);
  fputc(byte ^ 4, file);
  fclose(file);
}

static void damaged_entries_are_compiled_again(void **state) {
  Fixture *fixture = *state;
  int compiles = 1;
  evaluate(fixture->engine, doubling, 3);
  glob_t files = cache_files(fixture);
  const char *path = files.gl_pathv[0];
  for (int tenth = 0; tenth < 10; tenth++) {
    struct stat info;
    stat(path, &info);
    if (tenth % 4 == 3)
      assert_int_equal(truncate(path, info.st_size * (tenth - 3) / 5), 0);
    else
      flip_bit(path, info.st_size * tenth / 10);
    assert_true(evaluate(fixture->engine, doubling, 3) == 6);
    expect_counts(fixture->engine, ++compiles, 0);
  }
  evaluate(fixture->engine, doubling, 3);
  expect_counts(fixture->engine, compiles, 1);
  globfree(&files);
}

static void an_entry_under_another_name_is_a_miss(void **state) {
  Fixture *fixture = *state;
  evaluate(fixture->engine, doubling, 3);
  evaluate(fixture->engine, squaring, 3);
  glob_t files = cache_files(fixture);
  assert_int_equal(rename(files.gl_pathv[0], files.gl_pathv[1]), 0);
  assert_true(evaluate(fixture->engine, doubling, 3) == 6);
  assert_true(evaluate(fixture->engine, squaring, 3) == 9);
  expect_counts(fixture->engine, 4, 0);
  globfree(&files);
}

static void an_unusable_directory_is_no_error(void **state) {
  (void)state;
  Engine *engine = open_engine("/dev/null/cache");
  assert_true(evaluate(engine, doubling, 3) == 6 && evaluate(engine, doubling, 4) == 8);
  expect_counts(engine, 2, 0);
  hlow_engine_free(engine);
}

static void evicts_the_least_recently_used(void **state) {
  Fixture *fixture = *state;
  Arena *arena = arena_new();
  Cache cache = {fixture->directory, .limit = 3800};
  Bytes value = {arena_alloc(arena, 1000, 1), 1000}, found;
  CacheKey keys[4];
  for (int i = 0; i < 4; i++) keys[i] = (CacheKey){{"", 0}, {&"abcd"[i], 1}};
  for (int i = 0; i < 4; i++) {
    if (i == 3) assert_true(cache_load(arena, &cache, keys[0], &found));
    cache_store(arena, &cache, keys[i], value);
    usleep(20000);  // File times are coarse.
  }
  for (int i = 0; i < 4; i++) assert_int_equal(cache_load(arena, &cache, keys[i], &found), i != 1);
  arena_free(arena);
}

static void clearing_spares_other_files(void **state) {
  Fixture *fixture = *state;
  char other[64];
  snprintf(other, sizeof other, "%s/0123456789abcdef.hlow.txt", fixture->directory);
  fclose(fopen(other, "w"));
  evaluate(fixture->engine, doubling, 3);
  hlow_text *text;
  succeeds(hlow_cache_describe(fixture->directory, &text));
  assert_non_null(strstr(hlow_text_data(text), "\"entries\": 1,"));
  hlow_text_free(text);
  succeeds(hlow_cache_clear(fixture->directory));
  assert_int_equal(unlink(other), 0);
  assert_int_equal(cache_files(fixture).gl_pathc, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(shares_only_aligned_borrowed_memory),
      TEST(uploads_any_strides),
      TEST(reads_a_copy_from_other_devices),
      TEST(donates_in_place),
      TEST(maximum_keeps_nan),
      TEST(reports_bad_text),
      TEST(reports_a_temporary_that_does_not_fit),
      TEST(outlives_its_engine),
      TEST(runs_from_many_threads),
      TEST(refuses_after_fork),
      TEST(explains_a_missing_plugin),
      TEST(finds_a_plugin_on_the_search_path),
      TEST(another_engine_hits_unless_its_flags_differ),
      TEST(damaged_entries_are_compiled_again),
      TEST(an_entry_under_another_name_is_a_miss),
      TEST(an_unusable_directory_is_no_error),
      TEST(evicts_the_least_recently_used),
      TEST(clearing_spares_other_files),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
