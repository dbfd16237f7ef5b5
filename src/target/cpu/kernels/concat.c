// Puts matrices that have the same rows side by side.
#include <string.h>

#include "target/cpu/kernels/kernels.h"

enum { ITEM_FLOATS = 8 * 1024 };

typedef struct {
  const ConcatSpec *spec;
  const float *const *parts;
  float *out;
  int64_t width, pieces;  // Of a row of the result. Long ones are shared out in pieces.
} Tiling;

static void copy_piece(const void *context, int64_t item) {
  const Tiling *plan = context;
  int64_t row = item / plan->pieces, begin = item % plan->pieces * ITEM_FLOATS;
  for (int64_t i = 0, start = 0; i < plan->spec->count; start += plan->spec->widths[i++]) {
    int64_t width = plan->spec->widths[i];
    int64_t from = larger(begin - start, 0), to = smaller(begin + ITEM_FLOATS - start, width);
    if (from < to)
      memcpy(plan->out + row * plan->width + start + from, plan->parts[i] + row * width + from,
             (size_t)(to - from) * sizeof(float));
  }
}

bool kernel_concat(const Machine *machine, const ConcatSpec *spec, const float *const *parts,
                   float *out) {
  Tiling plan = {spec, parts, out};
  for (int64_t i = 0; i < spec->count; i++) plan.width += spec->widths[i];
  plan.pieces = ceil_div(plan.width, ITEM_FLOATS);
  return parallel_each(&machine->pool, spec->rows * plan.pieces, smaller(plan.width, ITEM_FLOATS),
                       copy_piece, &plan);
}
