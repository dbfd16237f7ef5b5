// The tuned CPU path: hands products, convolutions and their neighbours to kernels of ours.
#pragma once

#include "ir/module.h"
#include "runtime/runtime.h"

// Whether this processor has kernels, and HLOW_CPU_KERNELS does not turn them off.
bool cpu_kernels_enabled(void);
Status *cpu_register(Engine *engine);
// Replaces what the kernels cover with custom calls, and asks for frozen weights to be packed. All
// sizes are constants, and composites are still whole. Errors stay on the module's builder.
void cpu_rewrite(Module *module);
