// Copies matrices. Transposed ones go a square at a time so that both sides stay in the cache.
#include <string.h>

#include "target/cpu/kernels/blocks.h"

enum { SIDE = 64 };

typedef struct {
  const Isa *isa;
  const TransposeSpec *spec;
  const float *x;
  float *out;
  int64_t height, width, down, across;  // Of a square, and how many a matrix has.
} Tiling;

static void copy_square(const void *context, int64_t square) {
  const Tiling *plan = context;
  const TransposeSpec *s = plan->spec;
  int64_t band = square / plan->across, matrix = band / plan->down;
  int64_t r = band % plan->down * plan->height, c = square % plan->across * plan->width;
  float *out = plan->out + (matrix * (s->before + s->rows + s->after) + s->before) * s->columns;
  if (!r && !c) {
    memset(out - s->before * s->columns, 0, (size_t)(s->before * s->columns) * sizeof(float));
    memset(out + s->rows * s->columns, 0, (size_t)(s->after * s->columns) * sizeof(float));
  }
  const float *from =
      plan->x + matrix_offset(&s->x, matrix) + r * s->x.row_stride + c * s->x.column_stride;
  int64_t height = smaller(plan->height, s->rows - r), width = smaller(plan->width, s->columns - c);
  out += r * s->columns + c;
  if (s->x.row_stride != 1) {
    plan->isa->finish(from, s->x.row_stride, height, &(Destination){out, 0, s->columns, 0, width});
    return;
  }
  if (width >= PANEL) {
    fetch_rows(from, s->x.column_stride, width, height);
    fetch_rows(out, s->columns, height, width);
  }
  plan->isa->transpose(from, s->x.column_stride, width, height, out, s->columns);
}

bool kernel_transpose(const Machine *machine, const TransposeSpec *spec, const float *x,
                      float *out) {
  Tiling plan = {machine->isa, spec, x, out};
  plan.width = even_piece(spec->columns, spec->x.row_stride == 1 ? SIDE : SIDE * SIDE / 4, PANEL);
  plan.height = even_piece(spec->rows, (int64_t)SIDE * SIDE / plan.width, PANEL);
  plan.down = ceil_div(spec->rows, plan.height);
  plan.across = ceil_div(spec->columns, plan.width);
  return parallel_each(&machine->pool, spec->batch * plan.down * plan.across,
                       smaller(plan.height, spec->rows) * smaller(plan.width, spec->columns),
                       copy_square, &plan);
}
