// Replaces slices of a tensor where it lies.
#include <string.h>

#include "target/cpu/kernels/kernels.h"

static void narrow(const float *from, int64_t count, uint16_t *to) {
  for (int64_t i = 0; i < count; i++) {
    uint32_t bits;
    memcpy(&bits, from + i, sizeof bits);
    to[i] = (uint16_t)(bits >> 16);
  }
}

void kernel_update(const UpdateSpec *s, const int64_t *indices, const float *slices, void *x) {
  for (int64_t i = 0; i < s->indices; i++) {
    if (indices[i] < 0 || indices[i] >= s->count) continue;
    for (int64_t outer = 0; outer < s->outer; outer++) {
      const float *slice = slices + (i * s->outer + outer) * s->inner;
      int64_t at = (outer * s->count + indices[i]) * s->inner;
      if (s->is_bfloat16)
        narrow(slice, s->inner, (uint16_t *)x + at);
      else
        memcpy((float *)x + at, slice, (size_t)s->inner * sizeof *slice);
    }
  }
}
