// An epilogue that rounds to bfloat16, as a pass over a kernel's result.
#include "target/cpu/kernels/kernels.h"

enum { PIECE = 2048 };  // Floats, which stay in the first-level cache from step to step.

typedef struct {
  const Isa *isa;
  const RoundingSpec *spec;
  const Epilogue *epilogue;
  float *x;
  int64_t pieces;  // Of a row.
} Tiling;

static void finish_piece(const void *context, int64_t item) {
  const Tiling *plan = context;
  int64_t columns = plan->spec->columns, column = item % plan->pieces * PIECE;
  Destination piece = {plan->x, item / plan->pieces * columns + column, columns,
                       column,  smaller(PIECE, columns - column),       plan->epilogue};
  plan->isa->finish_rounding(&piece, plan->spec->after);
}

bool kernel_rounding(const Machine *machine, const RoundingSpec *spec, const Epilogue *epilogue,
                     float *x) {
  Tiling plan = {machine->isa, spec, epilogue, x, ceil_div(spec->columns, PIECE)};
  return parallel_each(&machine->pool, spec->rows * plan.pieces, smaller(spec->columns, PIECE),
                       finish_piece, &plan);
}
