// Sums and maxima over the middle one of three dimensions.
#include "target/cpu/kernels/kernels.h"

enum { COLUMN_BLOCK = 2048 };  // Whose totals stay in the first-level cache.

typedef struct {
  const Isa *isa;
  const ReduceSpec *spec;
  const float *x, *other;
  float *out;
  int64_t parts, column_blocks;
} Tiling;

static void reduce_block(const void *context, int64_t block) {
  const Tiling *plan = context;
  const ReduceSpec *s = plan->spec;
  int64_t part = block / plan->column_blocks, column = block % plan->column_blocks * COLUMN_BLOCK;
  int64_t first = part % plan->parts * s->part, count = smaller(s->part, s->count - first);
  int64_t offset = (part / plan->parts * s->count + first) * s->inner + column;
  Terms terms = {(Reduction)s->reduction,
                 plan->x + offset,
                 plan->other ? plan->other + offset : NULL,
                 s->inner == 1 ? count : smaller(COLUMN_BLOCK, s->inner - column),
                 s->inner,
                 s->inner};
  float *out = plan->out + part * s->inner + column;
  int64_t results = s->inner == 1 ? 1 : terms.columns;
  if (s->inner == 1) {
    *out = plan->isa->reduce_row(terms);
  } else {
    for (int64_t c = 0; c < results; c++) out[c] = reduction_identity(terms.reduction);
    plan->isa->reduce_columns(terms, count, out);
  }
  float divisor = (float)s->divisor;
  for (int64_t c = 0; divisor != 0 && c < results; c++) out[c] /= divisor;
}

bool kernel_reduce(const Machine *machine, const ReduceSpec *spec, const float *x,
                   const float *other, float *out) {
  Tiling plan = {machine->isa, spec, x, other, out};
  plan.parts = ceil_div(spec->count, spec->part);
  plan.column_blocks = ceil_div(spec->inner, COLUMN_BLOCK);
  return parallel_each(&machine->pool, spec->outer * plan.parts * plan.column_blocks,
                       smaller(spec->part, spec->count) * smaller(spec->inner, COLUMN_BLOCK),
                       reduce_block, &plan);
}
