// XLA's CPU plugin, with or without hlow's kernels.
#include "target/cpu/cpu.h"
#include "target/cpu/recycle.h"
#include "target/cpu/unflush.h"

static Status *patch(const PluginLibrary *library) {
  unflush(library->handle);
  if (library->is_shared) return NULL;
  recycle_for(library->handle);
  return cpu_lift_timeouts(library);
}

// By default there are four devices, and at least as many threads, even on two cores.
static int client_options(int devices, const hlow_store *store, ClientOption *out) {
  (void)store;
  out[0] = (ClientOption){"cpu_device_count", OPTION_INT, devices};
  return 1;
}

// XLA has no switch for fused multiply-adds, but on x86 it can be held to AVX, which has none.
static const CompileOption compile_options[] = {
    {"xla_cpu_enable_fast_min_max"},  // Otherwise maximum and minimum drop NaN.
#ifdef __x86_64__
#define ROUNDS_PRODUCTS true
    {"xla_cpu_max_isa", "AVX"},
#else
#define ROUNDS_PRODUCTS false
#endif
    {0},
};

static const Platform PLATFORM = {
    .name = "cpu",
    .client_name = "cpu",
    .file = "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
    .package = "xla-cpu-pjrt",
    .shares_memory = true,
    .calls_host = true,
    .makes_devices = true,
    .patch = patch,
    .client_options = client_options,
    .compile_options = compile_options,
    .fingerprint = cpu_fingerprint,
    .pooled_bytes = recycle_idle_bytes,
    .release_pool = recycle_release,
};

#define XLA_ON_A_CPU                                               \
  .platform = &PLATFORM, .fast_float64 = true, .fast_loops = true, \
  .rounds_products = ROUNDS_PRODUCTS, .legalize = cpu_denormals

// A profile reads the clock in a kernel, even if no other is used.
static const Target WITHOUT_HANDLERS = {XLA_ON_A_CPU, .float_sums = true};
static const Target WITHOUT_KERNELS = {XLA_ON_A_CPU, .register_handlers = cpu_register,
                                       .profile = cpu_profile};

static const Target *refine(const Engine *engine) {
  if (!engine_calls_host(engine)) return &WITHOUT_HANDLERS;
  return cpu_kernels_enabled() ? &CPU_TARGET : &WITHOUT_KERNELS;
}

const Target CPU_TARGET = {
    XLA_ON_A_CPU,
    .refine = refine,
    .register_handlers = cpu_register,
    .float_sums = true,  // The kernels have no int32 products.
    .rewrite = cpu_rewrite,
    .pass_by_address = cpu_pass_by_address,
    .profile = cpu_profile,
};
