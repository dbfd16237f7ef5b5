// The GPUs that hlow can compile for without having one, as XLA's GpuTargetConfigProto wants them.
#include <string.h>
#include <strings.h>

#include "target/cuda/cuda.h"

typedef struct {
  const char *name, *kind;
  int major, minor;  // The compute capability.
  int cores;         // Streaming multiprocessors.
  double gigahertz;
  int cache_kib, memory_mib, gigabytes_a_second;
} Gpu;

static const Gpu GPUS[] = {
    {"t4", "Tesla T4", 7, 5, 40, 1.59, 4096, 15360, 320},
    {"a100", "NVIDIA A100-SXM4-80GB", 8, 0, 108, 1.41, 40960, 81158, 2039},
    {"a100-40gb", "NVIDIA A100-SXM4-40GB", 8, 0, 108, 1.41, 40960, 40370, 1555},
    {"a10", "NVIDIA A10", 8, 6, 72, 1.695, 6144, 23028, 600},
    {"a10g", "NVIDIA A10G", 8, 6, 80, 1.71, 6144, 23028, 600},
    {"a6000", "NVIDIA RTX A6000", 8, 6, 84, 1.8, 6144, 48677, 768},
    {"rtx3090", "NVIDIA GeForce RTX 3090", 8, 6, 82, 1.695, 6144, 24576, 936},
    {"l4", "NVIDIA L4", 8, 9, 58, 2.04, 49152, 23034, 300},
    {"l40s", "NVIDIA L40S", 8, 9, 142, 2.52, 98304, 46068, 864},
    {"rtx4090", "NVIDIA GeForce RTX 4090", 8, 9, 128, 2.52, 73728, 24564, 1008},
    {"h100", "NVIDIA H100 80GB HBM3", 9, 0, 132, 1.98, 51200, 81008, 3352},
    {"h100-pcie", "NVIDIA H100 PCIe", 9, 0, 114, 1.755, 51200, 81008, 2039},
    {"h200", "NVIDIA H200", 9, 0, 132, 1.98, 51200, 143166, 4814},
    {"b200", "NVIDIA B200", 10, 0, 148, 1.965, 129536, 182642, 7672},
    {"rtx5090", "NVIDIA GeForce RTX 5090", 12, 0, 170, 2.41, 98304, 32607, 1792},
};

// What follows from the compute capability.
typedef struct {
  int shared_kib, reserved_kib, threads, float_units;  // Of each core.
} Core;

static Core core_of(const Gpu *gpu) {
  if (gpu->major == 7) return (Core){64, 0, 1024, 64};
  if (gpu->major == 8 && !gpu->minor) return (Core){164, 1, 2048, 64};
  return gpu->major == 9 || gpu->major == 10 ? (Core){228, 1, 2048, 128}
                                             : (Core){100, 1, 1536, 128};
}

static const char *target_config(Arena *arena, const Gpu *gpu) {
  Core core = core_of(gpu);
  return arena_printf(
      arena,
      "gpu_device_info { threads_per_block_limit: 1024 threads_per_warp: 32 "
      "block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535 "
      "registers_per_core_limit: 65536 registers_per_block_limit: 65536 "
      "shared_memory_per_block: 49152 shared_memory_per_block_optin: %d shared_memory_per_core: %d "
      "threads_per_core_limit: %d fpus_per_core: %d core_count: %d "
      "clock_rate_ghz: %de-3 l2_cache_size: %d device_memory_size: %jd memory_bandwidth: "
      "%d000000000 "
      "cuda_compute_capability { major: %d minor: %d feature_extension: %s } } "
      "platform_name: \"CUDA\" dnn_version_info { major: 9 minor: 10 } device_description_str: "
      "\"%s\"",
      (core.shared_kib - core.reserved_kib) << 10, core.shared_kib << 10, core.threads,
      core.float_units, gpu->cores, (int)(gpu->gigahertz * 1000), gpu->cache_kib << 10,
      (intmax_t)gpu->memory_mib << 20, gpu->gigabytes_a_second, gpu->major, gpu->minor,
      gpu->major >= 9 ? "ACCELERATED_FEATURES" : "NONE", gpu->kind);
}

Status *cuda_find_model(Arena *arena, const char *name, DeviceModel *out) {
  Text known = {.arena = arena};
  for (const Gpu *gpu = GPUS; gpu < GPUS + COUNT_OF(GPUS); gpu++) {
    text_printf(&known, "%s%s", known.size ? ", " : "", gpu->name);
    if (strcasecmp(name, gpu->name) != 0) continue;
    *out = (DeviceModel){gpu->kind, arena_printf(arena, "%d.%d", gpu->major, gpu->minor),
                         (int64_t)gpu->memory_mib << 20};
    VEC_PUSH(arena, out->options,
             (ClientOption){"target_config", OPTION_STRING, .string = target_config(arena, gpu)});
    VEC_PUSH(arena, out->options, (ClientOption){"topology", OPTION_STRING, .string = "1x1x1"});
    return NULL;
  }
  return status_new(HLOW_INVALID, "hlow knows no GPU named %s; give a GPU's number, or one of %s",
                    name, text_string(&known));
}
