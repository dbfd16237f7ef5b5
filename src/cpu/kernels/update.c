// Replaces slices of a tensor where it lies.
#include <string.h>

#include "cpu/kernels/kernels.h"

void kernel_update(const UpdateSpec *s, const int64_t *indices, const char *slices, char *x) {
  for (int64_t i = 0; i < s->indices; i++) {
    if (indices[i] < 0 || indices[i] >= s->count) continue;
    for (int64_t outer = 0; outer < s->outer; outer++)
      memcpy(x + (outer * s->count + indices[i]) * s->bytes,
             slices + (i * s->outer + outer) * s->bytes, (size_t)s->bytes);
  }
}
