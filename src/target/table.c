// The targets that hlow has.
#include "target/target.h"

extern const Target CPU_TARGET, CUDA_TARGET, TPU_TARGET, UNKNOWN_PLUGIN_TARGET;

const Target *const TARGETS[] = {&CPU_TARGET, &CUDA_TARGET, &TPU_TARGET, &UNKNOWN_PLUGIN_TARGET,
                                 NULL};
