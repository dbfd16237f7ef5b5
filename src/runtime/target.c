// What an engine compiles for: the options it passes, and all else that shapes the machine code.
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "runtime/engine.h"

// ---- XLA's CompileOptionsProto, in the wire format of protocol buffers

enum { BUILD_OPTIONS = 3, OPTION_OVERRIDES = 7 };                   // CompileOptionsProto
enum { DEVICE_ORDINAL = 1, NUM_REPLICAS = 4, NUM_PARTITIONS = 5 };  // ExecutableBuildOptionsProto
enum { USE_SPMD_PARTITIONING = 6, USE_SHARDY_PARTITIONER = 19 };
enum { MAP_KEY = 1, MAP_VALUE = 2 };
enum { STRING_FIELD = 1, BOOL_FIELD = 2 };  // OptionOverrideProto

static void put_varint(Text *out, uint64_t number) {
  for (; number > 127; number >>= 7) *text_extend(out, 1) = (char)(number | 128);
  *text_extend(out, 1) = (char)number;
}

static void put_int(Text *out, int field, int64_t number) {
  put_varint(out, field << 3);
  put_varint(out, number);
}

static void put_bytes(Text *out, int field, const char *data, size_t size) {
  put_varint(out, field << 3 | 2);
  put_varint(out, size);
  text_append(out, data, size);
}

static void put_override(Text *options, const char *flag, const Text *value) {
  Text entry = {.arena = options->arena};
  put_bytes(&entry, MAP_KEY, flag, strlen(flag));
  put_bytes(&entry, MAP_VALUE, value->data, value->size);
  put_bytes(options, OPTION_OVERRIDES, entry.data, entry.size);
}

static void turn_off(Text *options, const char *flag) {
  Text value = {.arena = options->arena};
  put_int(&value, BOOL_FIELD, false);
  put_override(options, flag, &value);
}

static void set_string(Text *options, const char *flag, const char *string) {
  Text value = {.arena = options->arena};
  put_bytes(&value, STRING_FIELD, string, strlen(string));
  put_override(options, flag, &value);
}

// XLA has no switch for fused multiply-adds, but on x86 it can be held to AVX, which has none.
bool engine_fuses_products(const Engine *engine) {
#ifdef __x86_64__
  return !engine->is_host;
#else
  (void)engine;
  return true;
#endif
}

static Bytes compile_options(const Engine *engine) {
  Text build = {.arena = engine->arena}, options = {.arena = engine->arena};
  put_int(&build, DEVICE_ORDINAL, -1);
  put_int(&build, NUM_REPLICAS, engine->grid.replicas);
  put_int(&build, NUM_PARTITIONS, engine->grid.partitions);
  if (engine->grid.partitions > 1) {
    put_int(&build, USE_SPMD_PARTITIONING, true);
    put_int(&build, USE_SHARDY_PARTITIONER, true);
  }
  put_bytes(&options, BUILD_OPTIONS, build.data, build.size);
  // Otherwise a bfloat16 product that is converted to float32 is never rounded.
  turn_off(&options, "xla_allow_excess_precision");
  // Otherwise maximum and minimum drop NaN.
  if (engine->is_host) turn_off(&options, "xla_cpu_enable_fast_min_max");
  if (!engine_fuses_products(engine)) set_string(&options, "xla_cpu_max_isa", "AVX");
  return (Bytes){options.data, options.size};
}

// ---- The cache's key

static void close_file(void *file) { fclose(file); }

// The lines of /proc/cpuinfo that name the first processor and its features, on x86 and on Arm.
static bool add_processor(Text *target) {
  static const char *const fields[] = {"vendor_id", "cpu family",      "model",   "flags",
                                       "Features",  "CPU implementer", "CPU part"};
  FILE *file = fopen("/proc/cpuinfo", "re");
  if (!file) return false;
  arena_defer(target->arena, close_file, file);
  size_t before = target->size;
  char line[16384];
  while (fgets(line, sizeof line, file) && *line != '\n')
    for (int i = 0; i < COUNT_OF(fields); i++)
      if (!strncmp(line, fields[i], strlen(fields[i]))) text_add(target, line);
  return target->size > before;
}

static void add_environment(Text *target) {
  static const char *const names[] = {"XLA_FLAGS", "LIBTPU_INIT_ARGS", "PJRT_NPROC", "NPROC"};
  for (int i = 0; i < COUNT_OF(names); i++) {
    const char *value = getenv(names[i]);
    if (value) text_printf(target, "%s=%s\n", names[i], value);
  }
  // Loops are split for the number of threads when they are compiled.
  cpu_set_t cores;
  if (!sched_getaffinity(0, sizeof cores, &cores))
    text_printf(target, "%d cores\n", CPU_COUNT(&cores));
}

Status *engine_choose_target(Engine *engine) {
  engine->compile_options = compile_options(engine);
  Text target = {.arena = engine->arena};
  const char *device;
  int id;
  TRY(device_identify(engine->arena, engine, 0, &device, &id));
  text_printf(&target, "%s\n", device);
  // An executable remembers its devices, and among processes their numbers differ.
  const hlow_store *store = &engine->root->store;
  if (engine->root->is_joined) text_printf(&target, "rank %d of %d\n", store->rank, store->size);
  text_printf(&target, "%s\n%s %s\n", engine->plugin->identity, engine->platform,
              engine->platform_version);
  // Without it, an entry might have been made for another processor.
  if (engine->is_host && !add_processor(&target)) engine->cache.directory = NULL;
  add_environment(&target);
  text_append(&target, engine->compile_options.data, engine->compile_options.size);
  engine->target = (Bytes){target.data, target.size};
  return NULL;
}
