// Chooses the inner loops for the processor that we are running on.
#include "cpu/isa.h"

#include <stddef.h>

#include "cpu/avx2/avx2.h"

const Isa *isa_detect(void) {
#ifdef __x86_64__
  static const Isa avx2 = {
      .combine = avx2_combine,
      .dots = avx2_dots,
      .pack = avx2_pack,
      .exponentiate = avx2_exponentiate,
      .scale = avx2_scale,
      .normalize = avx2_normalize,
      .rotate = avx2_rotate,
      .winograd_input = avx2_winograd_input,
      .winograd_output = avx2_winograd_output,
  };
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &avx2;
#endif
  return NULL;
}
