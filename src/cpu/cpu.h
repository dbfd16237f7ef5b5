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
// Makes the module keep denormals, or flush them to zero. It serves the CPU plugin with or without
// kernels. Composites must be gone.
void cpu_denormals(Module *module, bool flushes);
// Has the calls find their constants through one PORT_ADDRESSES argument, and gives the port behind
// each of its entries. Preparations are already split off.
Ports cpu_pass_by_address(Module *module);

// One kernel, or one operation of XLA's with all that is fused into it.
typedef struct {
  const Origin *origin;
  const char *work;
  bool in_kernel;
} Step;
typedef VEC(Step) Steps;

// Adds a PORT_CLOCK result. It comes after every other pass.
Steps cpu_profile(Module *module);
