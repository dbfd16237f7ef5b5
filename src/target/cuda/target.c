// NVIDIA's GPUs, through JAX's CUDA plugin.
#include "target/target.h"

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
    .client_options = client_options,
};

// cuBLAS has no int32 products, and XLA's own are slow.
const Target CUDA_TARGET = {&PLATFORM, .float_sums = true};
