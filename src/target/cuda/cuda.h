// The parts of the CUDA target. target/target.h says what each of its steps may assume.
#pragma once

#include "target/target.h"

// attention.c: hands attention to cuDNN, for heads up to a width.
Trials cuda_call_cudnn(Module *module, int widest_head);
// forms.c: top-k, Cholesky and norms as XLA compiles them best, and the remaining attention.
void cuda_rewrite(Module *module);
// legalize.c: the convolutions that cuDNN lacks, and exact roots.
void cuda_legalize(Module *module, bool flushes_denormals);
// For a plugin that could not be told to divide exactly, as another library had started it.
void cuda_legalize_with_division(Module *module, bool flushes_denormals);
// models.c
Status *cuda_find_model(Arena *arena, const char *name, DeviceModel *out);
