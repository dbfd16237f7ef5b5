// NVIDIA's GPUs, through JAX's CUDA plugin.
#include "target/target.h"
#include "target/xla/xla.h"

static const char *without_flags(const char *name) { return xla_getenv(name, ""); }

static bool hide_flags(const PluginLibrary *plugin) {
  return xla_replace_getenv(&plugin->library, without_flags);
}

static const Patch patches[] = {{"flags", hide_flags}, {"log", xla_capture_log}, {0}};

static int client_options(int devices, const hlow_store *store, ClientOption *out) {
  (void)devices;
  // By default three quarters of the GPU's memory are taken at once.
  out[0] = (ClientOption){"preallocate", OPTION_BOOL, false};
  if (!store->size) return 1;
  out[1] = (ClientOption){"node_id", OPTION_INT, store->rank};
  out[2] = (ClientOption){"num_nodes", OPTION_INT, store->size};
  out[3] = (ClientOption){"visible_devices", OPTION_INT_LIST, store->device};
  return 4;
}

static const Platform PLATFORM = {
    .name = "cuda",
    .client_name = "cuda",
    .file = "jax_plugins/xla_cuda*/xla_cuda_plugin.so",
    .package = "'jax[cuda13]'",
    .joins_processes = true,
    .patches = patches,
    .logged_error = xla_logged_error,
    .client_options = client_options,
    .compile_options = xla_flags_as_options,
};

// cuBLAS has no int32 products, and XLA's own are slow.
const Target CUDA_TARGET = {&PLATFORM, .float_sums = true};
