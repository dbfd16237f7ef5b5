// All the steps of one direction of an LSTM or a GRU. A round of a loop in XLA costs more than a
// small layer's step does.
#include <stdlib.h>
#include <string.h>

#include "target/cpu/kernels/kernels.h"

enum { COST_OF_A_GATE = 2 };  // Of each number, in floats copied.

typedef struct {
  const Isa *isa;
  int64_t columns;
  CellStep first;  // Of the batch's rows.
} TimeStep;

static void step_row(const void *context, int64_t r) {
  const TimeStep *step = context;
  CellStep row = step->first;
  row.from_input += r * step->columns;
  row.from_hidden += r * step->columns;
  row.h += r * row.width;
  row.next_h += r * row.width;
  if (row.cell) row.cell += r * row.width;
  step->isa->step_cell(&row);
}

bool kernel_recurrence(const Machine *machine, const RecurrenceSpec *s, const RecurrenceInputs *in,
                       float *out) {
  int64_t columns = (in->cell ? 4 : 3) * s->width, floats = s->batch * s->width;
  if (!floats) return true;
  float *sums = malloc((size_t)(s->batch * columns) * sizeof(float));
  TimeStep step = {machine->isa, columns, {s->width, .from_hidden = sums, .h = in->h}};
  if (in->cell)
    step.first.cell = memcpy(out + s->steps * floats, in->cell, (size_t)floats * sizeof(float));
  ProductSpec product = {
      1, s->batch, s->width, columns, {.row_stride = s->width, .column_stride = 1}, .packed = true};
  bool fine = sums;
  for (int64_t i = 0; fine && i < s->steps; i++) {
    int64_t t = s->reverse ? s->steps - 1 - i : i;
    step.first.from_input = in->from_input + t * s->batch * columns;
    step.first.next_h = out + t * floats;
    fine = kernel_product(machine, &product, step.first.h, (Elements){in->weights},
                          &(Epilogue){in->bias}, sums) &&
           parallel_each(&machine->pool, s->batch, columns * COST_OF_A_GATE, step_row, &step);
    step.first.h = step.first.next_h;
  }
  free(sums);
  return fine;
}
