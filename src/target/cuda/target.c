// NVIDIA's GPUs, through XLA's CUDA plugin.
#include <stdlib.h>
#include <string.h>

#include "target/cuda/cuda.h"
#include "target/xla/xla.h"

// ---- The plugin

// By default a float32 quotient may be two units off in the last place. The
// option that mends this is a map, which only XLA_FLAGS can set.
static const char *with_exact_division(const char *name) {
  return xla_getenv(name, "--xla_backend_extra_options=-nvptx-prec-divf32=2");
}

static bool replace_flags(const PluginLibrary *plugin) {
  return xla_replace_getenv(&plugin->library, with_exact_division);
}

static const Patch patches[] = {{"flags", replace_flags}, {"log", xla_capture_log}, {0}};

// By default a client takes three quarters of every GPU's memory at once, and can have no more.
static void client_options(Arena *arena, const ClientRequest *request, ClientOptions *out) {
  VEC_PUSH(arena, *out, (ClientOption){"preallocate", OPTION_BOOL, false});
  VEC_PUSH(arena, *out, (ClientOption){"memory_fraction", OPTION_FLOAT, 1});
  VEC_PUSH(arena, *out,
           (ClientOption){"visible_devices", OPTION_INT_RANGE, request->first_device,
                          request->device_count});
  if (!request->store->size) return;
  VEC_PUSH(arena, *out, (ClientOption){"node_id", OPTION_INT, request->store->rank});
  VEC_PUSH(arena, *out, (ClientOption){"num_nodes", OPTION_INT, request->store->size});
}

static Status *compile_options(Arena *arena, CompileOptions *options) {
  TRY(xla_flags_as_options(arena, options));
  // Otherwise each rank waits for the others to compile the same text, which they may never do.
  VEC_PUSH(arena, *options, (CompileOption){"xla_gpu_shard_autotuning"});
  return NULL;
}

static const Platform PLATFORM = {
    .name = "cuda",
    .other_name = "gpu",
    .client_name = "cuda",
    .file = "{xla,jax}_plugins/xla_cuda*/xla_{gpu_pjrt,cuda_plugin}.so",
    .package = "'jax[cuda13]'",
    .chooses_devices = true,
    .joins_processes = true,
    .runs_ahead = true,
    .dlpack_type = 2,
    .architecture_attribute = "compute_capability",
    .patches = patches,
    .logged_error = xla_logged_error,
    .client_options = client_options,
    .find_model = cuda_find_model,
    .compile_options = compile_options,
    .deterministic_option = {"xla_gpu_deterministic_ops", "True"},
};

// ---- The target, by what cuDNN's fused attention takes on each generation

static Trials cudnn_from_hopper(Module *module) { return cuda_call_cudnn(module, 256); }
static Trials cudnn_on_ampere(Module *module) { return cuda_call_cudnn(module, 128); }

// cuBLAS has no int32 products, and XLA's own are slow.
#define XLA_ON_A_GPU                                                                          \
  .platform = &PLATFORM, .float_sums = true, .narrow_products = true, .takes_numerics = true, \
  .fuses_norms = true, .has_tf32 = true, .has_text = true, .rewrite = cuda_rewrite,           \
  .legalize = cuda_legalize

static const Target WITHOUT_CUDNN = {XLA_ON_A_GPU};
static const Target AMPERE = {XLA_ON_A_GPU, .call_libraries = cudnn_on_ampere};
extern const Target CUDA_TARGET;

static const Target *refine(const Engine *engine) {
  const char *setting = getenv("HLOW_CUDA_FUSED_ATTENTION");
  long major = engine ? strtol(engine_device_model(engine)->architecture, NULL, 10) : 9;
  if (major < 8 || (setting && !strcmp(setting, "0"))) return &WITHOUT_CUDNN;
  return major == 8 ? &AMPERE : &CUDA_TARGET;
}

const Target CUDA_TARGET = {XLA_ON_A_GPU, .refine = refine, .call_libraries = cudnn_from_hopper};
