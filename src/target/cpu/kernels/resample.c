// Weighted sums along the middle one of three dimensions.
#include "target/cpu/kernels/kernels.h"

enum { MIN_VECTOR_FLOATS = 4 };

typedef struct {
  const Isa *isa;
  const ResampleSpec *spec;
  const float *x;
  const int32_t *index;
  const float *weights;
  float *out;
} Tiling;

static void blend_line(const void *context, int64_t line) {
  const Tiling *plan = context;
  const ResampleSpec *s = plan->spec;
  int64_t taps = line % s->outputs * s->width;
  plan->isa->blend(plan->x + line / s->outputs * s->inputs * s->inner, s->inner, plan->index + taps,
                   plan->weights + taps, s->width, plan->out + line * s->inner);
}

static void blend_numbers(const void *context, int64_t outer) {
  const Tiling *plan = context;
  const ResampleSpec s = *plan->spec;
  for (int64_t c = 0; c < s.inner; c++) {
    const float *x = plan->x + outer * s.inputs * s.inner + c;
    float *out = plan->out + outer * s.outputs * s.inner + c;
    for (int64_t i = 0; i < s.outputs; i++) {
      float sum = -0.0f;
      for (int64_t tap = i * s.width; tap < (i + 1) * s.width; tap++)
        if (plan->index[tap] >= 0) sum += plan->weights[tap] * x[plan->index[tap] * s.inner];
      out[i * s.inner] = sum;
    }
  }
}

bool kernel_resample(const Machine *machine, const ResampleSpec *s, const float *x,
                     const int32_t *index, const float *weights, float *out) {
  Tiling plan = {machine->isa, s, x, index, weights, out};
  if (s->inner < MIN_VECTOR_FLOATS)
    return parallel_each(&machine->pool, s->outer, s->outputs * s->inner * s->width, blend_numbers,
                         &plan);
  return parallel_each(&machine->pool, s->outer * s->outputs, s->inner, blend_line, &plan);
}
