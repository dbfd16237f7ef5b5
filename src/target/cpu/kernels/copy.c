// Copies elements of any type between two layouts.
#include <string.h>

#include "target/cpu/kernels/kernels.h"

typedef struct {
  CopySpec spec;
  const char *from;
  char *to;
} Tiling;

static inline void copy_each(const char *from, char *to, const CopyAxis *axis, size_t size) {
  for (int64_t i = 0; i < axis->size; i++)
    memcpy(to + i * axis->to * (int64_t)size, from + i * axis->from * (int64_t)size, size);
}

static void copy_row(const void *context, int64_t row) {
  const Tiling *plan = context;
  const CopySpec *s = &plan->spec;
  const CopyAxis *last = &s->axes[s->rank - 1];
  int64_t from = s->offset, to = 0, size = s->element_bytes;
  for (const CopyAxis *axis = last; axis-- > s->axes; row /= axis->size) {
    from += row % axis->size * axis->from;
    to += row % axis->size * axis->to;
  }
  if (last->from == 1 && last->to == 1)
    memcpy(plan->to + to * size, plan->from + from * size, (size_t)(last->size * size));
  else if (size == sizeof(float))
    copy_each(plan->from + from * size, plan->to + to * size, last, sizeof(float));
  else
    copy_each(plan->from + from * size, plan->to + to * size, last, (size_t)size);
}

// Axes that are one run of memory on both sides become one.
static void join_axes(CopySpec *s) {
  int64_t rank = 0;
  for (int64_t d = 0; d < s->rank; d++) {
    CopyAxis axis = s->axes[d];
    if (axis.size == 1) continue;
    const CopyAxis *outer = rank ? &s->axes[rank - 1] : NULL;
    if (outer && outer->from == axis.size * axis.from && outer->to == axis.size * axis.to)
      axis.size *= s->axes[--rank].size;
    s->axes[rank++] = axis;
  }
  if (!rank) s->axes[rank++] = (CopyAxis){1, 1, 1};
  s->rank = rank;
}

bool kernel_copy(const Machine *machine, const CopySpec *spec, const void *from, void *to) {
  Tiling plan = {*spec, from, to};
  join_axes(&plan.spec);
  int64_t rows = 1, columns = plan.spec.axes[plan.spec.rank - 1].size;
  for (int64_t d = 0; d + 1 < plan.spec.rank; d++) rows *= plan.spec.axes[d].size;
  return !rows || !columns || parallel_each(&machine->pool, rows, columns, copy_row, &plan);
}
