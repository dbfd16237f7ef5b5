// cuDNN's fused attention for the stand-in, as handlers on the CPU plugin.
#pragma once

#include <pjrt_c_api.h>

void cudnn_register(const PJRT_Api *cpu);
// A copy of a module, from malloc, whose calls to cuDNN go to those handlers.
char *cudnn_redirect_calls(const char *text, size_t *size);
