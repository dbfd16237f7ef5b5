// Quantizes floats, with fixed parameters or with those that torchao would choose for each row.
#include "target/cpu/kernels/levels.h"

enum { RUN = 4096 };  // With fixed parameters, rows mean nothing.

typedef struct {
  const IntegerIsa *isa;
  const QuantizeSpec *spec;
  const float *x;
  void *out;
} Tiling;

static void quantize_run(const void *context, int64_t run) {
  const Tiling *plan = context;
  int64_t first = run * RUN, count = smaller(RUN, plan->spec->rows * plan->spec->columns - first);
  plan->isa->quantize(plan->x + first, count, &plan->spec->quantizer, (uint8_t *)plan->out + first);
}

static float scale_for(const QuantizeSpec *s, float low, float high) {
  float least = (float)s->quantizer.low, most = (float)s->quantizer.high, scale;
  if (s->choice == RANGE_SYMMETRIC)
    scale = (-low > high ? -low : high) / ((most - least) / 2);
  else if (s->choice == RANGE_UNCLIPPED)
    scale = low / least > high / most ? low / least : high / most;
  else
    scale = (high - low) / (most - least);
  return scale < (float)s->least_scale ? (float)s->least_scale : scale;
}

static float zero_for(const QuantizeSpec *s, float low, float scale) {
  float least = (float)s->quantizer.low, most = (float)s->quantizer.high;
  if (s->choice != RANGE_ASYMMETRIC) return truncf((most + least + 1) / 2);
  float zero = least - nearbyintf(low / scale);
  return isnan(zero) ? 0 : fminf(fmaxf(zero, least), most);
}

static void quantize_row(const void *context, int64_t row) {
  const Tiling *plan = context;
  const QuantizeSpec *s = plan->spec;
  const float *x = plan->x + row * s->columns;
  float low, high;
  plan->isa->find_range(x, s->columns, &low, &high);
  float scale = scale_for(s, low, high), zero = zero_for(s, low, scale);
  Quantizer how = {1 / scale,         zero,  s->quantizer.low,
                   s->quantizer.high, scale, s->quantizer.is_signed};
  RowParameters *parameters = plan->out;
  parameters[row] = (RowParameters){scale, (float)unsigned_zero(&how)};
  plan->isa->quantize(x, s->columns, &how, (uint8_t *)(parameters + s->rows) + row * s->columns);
}

bool kernel_quantize(const Machine *machine, const QuantizeSpec *spec, const float *x, void *out) {
  Tiling plan = {machine->integers, spec, x, out};
  if (spec->choice == RANGE_FIXED)
    return parallel_each(&machine->pool, ceil_div(spec->rows * spec->columns, RUN), RUN,
                         quantize_run, &plan);
  return parallel_each(&machine->pool, spec->rows, spec->columns, quantize_row, &plan);
}
