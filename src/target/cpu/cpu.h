// The parts of the CPU target. target/target.h says what each of its steps may assume.
#pragma once

#include "target/target.h"

extern const Target CPU_TARGET;

void cpu_limit_threads(int most);
// Whether this processor has kernels, and HLOW_CPU_KERNELS does not turn them off.
bool cpu_kernels_enabled(void);
Status *cpu_register(Engine *engine);

// Replaces what the kernels cover with custom calls, and asks for frozen weights to be packed.
void cpu_rewrite(Module *module);
// Makes the module keep denormals, or flush them to zero.
void cpu_denormals(Module *module, bool flushes);
Ports cpu_pass_by_address(Module *module);
void cpu_join_calls(Module *module);
ProfileSteps cpu_profile(Module *module);
