// Layer norm, RMS norm, softmax and argmax over dense rows.
#include <float.h>

#include "target/cpu/kernels/kernels.h"

typedef struct {
  const Isa *isa;
  int64_t columns;
  const float *x;
  float *out;
  const RowNorm *norm;
  bool safe;
  int64_t *positions;
} Tiling;

static void norm_row(const void *context, int64_t row) {
  const Tiling *plan = context;
  plan->isa->normalize(plan->norm, plan->x + row * plan->columns, plan->out + row * plan->columns);
}

bool kernel_norm(const Machine *machine, const RowNorm *norm, int64_t rows, const float *x,
                 float *out) {
  Tiling plan = {machine->isa, norm->count, x, out, .norm = norm};
  return !norm->count || parallel_each(&machine->pool, rows, norm->count, norm_row, &plan);
}

static void softmax_row(const void *context, int64_t row) {
  const Tiling *plan = context;
  float *out = plan->out + row * plan->columns;
  // The division takes the lift out again, which gives even the least denormal its value.
  const float *x = plan->x + row * plan->columns;
  float sum = plan->isa->exponentiate(x, 1, NULL, plan->columns, FLT_MANT_DIG + 1, out);
  plan->isa->scale(out, sum == 0 && plan->safe ? 0 : 1 / sum, plan->columns);
}

bool kernel_softmax(const Machine *machine, int64_t rows, int64_t columns, bool safe,
                    const float *x, float *out) {
  Tiling plan = {machine->isa, columns, x, out, .safe = safe};
  return parallel_each(&machine->pool, rows, columns, softmax_row, &plan);
}

static void argmax_row(const void *context, int64_t row) {
  const Tiling *plan = context;
  const float *x = plan->x + row * plan->columns;
  float largest = plan->isa->reduce_row((Terms){REDUCE_MAXIMUM, x, .columns = plan->columns});
  int64_t at = 0;
  while (at + 1 < plan->columns && (isnan(largest) ? !isnan(x[at]) : x[at] < largest)) at++;
  plan->positions[row] = at;
}

bool kernel_argmax(const Machine *machine, int64_t rows, int64_t columns, const float *x,
                   int64_t *out) {
  Tiling plan = {machine->isa, columns, x, .positions = out};
  return parallel_each(&machine->pool, rows, columns, argmax_row, &plan);
}
