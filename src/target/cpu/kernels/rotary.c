// Rotary position embedding. A matrix is one head.
#include "target/cpu/kernels/kernels.h"

typedef struct {
  const Isa *isa;
  const RotarySpec *spec;
  const float *x, *cos, *sin;
  float *out;
} Tiling;

static void rotate_head(const void *context, int64_t head) {
  const Tiling *plan = context;
  const RotarySpec *s = plan->spec;
  const float *x = plan->x + matrix_offset(&s->x, head);
  const float *cos = plan->cos + matrix_offset(&s->cos, head);
  const float *sin = plan->sin + matrix_offset(&s->sin, head);
  for (int64_t r = 0; r < s->rows; r++)
    plan->isa->rotate(x + r * s->x.row_stride, cos + r * s->cos.row_stride,
                      sin + r * s->sin.row_stride, s->columns / 2, s->rounds,
                      plan->out + (head * s->rows + r) * s->columns);
}

bool kernel_rotary(const Machine *machine, const RotarySpec *spec, const float *x, const float *cos,
                   const float *sin, float *out) {
  Tiling plan = {machine->isa, spec, x, cos, sin, out};
  return parallel_each(&machine->pool, spec->batch, spec->rows * spec->columns, rotate_head, &plan);
}
