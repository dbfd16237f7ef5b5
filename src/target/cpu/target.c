// XLA's CPU plugin, with or without hlow's kernels.
#include <string.h>

#include "base/os/threads.h"
#include "target/cpu/cpu.h"
#include "target/cpu/instruction_sets.h"
#include "target/cpu/kernels/parallel.h"
#include "target/cpu/recycle.h"
#include "target/cpu/unflush.h"
#include "target/xla/xla.h"

// For the client that this thread is about to make. XLA takes it from the environment alone.
static _Thread_local char pool_size[16];

// When devices reach a collective far apart, XLA's CPU runtime logs after 20 s and aborts after 60.
// It takes those times from XLA_FLAGS alone. These are 68 years.
static const char *plugin_getenv(const char *name) {
  if (*pool_size && !strcmp(name, "PJRT_NPROC")) return pool_size;
  return xla_getenv(name,
                    "--xla_cpu_collective_call_warn_stuck_timeout_seconds=2147483647 "
                    "--xla_cpu_collective_call_terminate_timeout_seconds=2147483647");
}

static bool replace_environment(const PluginLibrary *plugin) {
  enum { KNOWS_THE_FLAGS = 81 };
  return plugin->minor_version >= KNOWS_THE_FLAGS && xla_replace_getenv(plugin, plugin_getenv);
}

static const Patch patches[] = {{"denormals", unflush},
                                {"flags", replace_environment},
                                {"log", xla_capture_log},
                                {"memory_pool", recycle_for},
                                {0}};

// By default there are four devices, and at least as many threads, even on two cores.
static void client_options(Arena *arena, const ClientRequest *request, ClientOptions *out) {
  snprintf(pool_size, sizeof pool_size, "%d", request->threads);
  VEC_PUSH(arena, *out, (ClientOption){"cpu_device_count", OPTION_INT, request->device_count});
}

// XLA has no switch for fused multiply-adds, but on x86 it can be held to AVX, which has none.
#ifdef __x86_64__
#define ROUNDS_PRODUCTS true
#else
#define ROUNDS_PRODUCTS false
#endif

static Status *compile_options(Arena *arena, CompileOptions *options) {
  static const char timeouts[] = "xla_cpu_collective_call_";  // They are lifted.
  CompileOptions given = {0};
  TRY(xla_flags_as_options(arena, "xla_gpu_", &given));
  for (int i = 0; i < given.count; i++)
    if (strncmp(given.at[i].name, timeouts, strlen(timeouts)) != 0)
      VEC_PUSH(arena, *options, given.at[i]);
  // Otherwise maximum and minimum drop NaN.
  VEC_PUSH(arena, *options, (CompileOption){"xla_cpu_enable_fast_min_max"});
  if (ROUNDS_PRODUCTS) VEC_PUSH(arena, *options, (CompileOption){"xla_cpu_max_isa", "AVX"});
  return NULL;
}

static const Platform PLATFORM = {
    .name = "cpu",
    .client_name = "cpu",
    .file = "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
    .package = "xla-cpu-pjrt",
    .shares_memory = true,
    .calls_host = true,
    .makes_devices = true,
    .patches = patches,
    .logged_error = xla_logged_error,
    .client_options = client_options,
    .instruction_sets = &CPU_INSTRUCTION_SETS,
    .compile_options = compile_options,
    .fingerprint = os_describe_processor,
    .pooled_bytes = recycle_idle_bytes,
    .release_pool = recycle_release,
};

#define XLA_ON_A_CPU                                               \
  .platform = &PLATFORM, .fast_float64 = true, .fast_loops = true, \
  .rounds_products = ROUNDS_PRODUCTS, .legalize = cpu_denormals

// A profile reads the clock in a kernel, even if no other is used.
static const Target WITHOUT_HANDLERS = {XLA_ON_A_CPU, .edition = "plain", .float_sums = true};
static const Target WITHOUT_KERNELS = {XLA_ON_A_CPU, .edition = "handlers",
                                       .register_handlers = cpu_register, .profile = cpu_profile};

static const Target *refine(const Engine *engine) {
  if (!engine_calls_host(engine)) return &WITHOUT_HANDLERS;
  return cpu_kernels_enabled() ? &CPU_TARGET : &WITHOUT_KERNELS;
}

static bool has_kernels(Value x) { return ir_dtype(x) == HLOW_FLOAT32; }

const Target CPU_TARGET = {
    XLA_ON_A_CPU,
    .edition = "kernels",
    .refine = refine,
    .register_handlers = cpu_register,
    .borrow_threads = parallel_borrow,
    .limit_threads = cpu_limit_threads,
    .takes_quantization = true,
    .takes_true_sizes = true,
    .takes_on_shards = has_kernels,
    .rewrite = cpu_rewrite,
    .pass_by_address = cpu_pass_by_address,
    .profile = cpu_profile,
    .join_calls = cpu_join_calls,
};
