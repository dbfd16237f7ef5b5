// Products whose rows or sums are cut into groups, as in a mixture of experts. An empty group's
// weights are never read.
#include <string.h>

#include "target/cpu/kernels/kernels.h"

static bool multiply_group(const Machine *machine, const GroupedSpec *spec, int64_t group,
                           int64_t first, int64_t count, const float *left, Elements right,
                           float *out) {
  const ProductSpec *all = &spec->product;
  ProductSpec one = {1, all->m, all->k, all->n, all->left, all->right, all->packed};
  if (spec->cuts_rows) {
    one.m = count;
    one.left.offset += first * all->left.row_stride;
    one.right.offset = matrix_offset(&all->right, group);
    if (all->packed)
      right.data = element_at(right.data, right.format, group * round_up(all->n, PANEL) * all->k);
  } else {
    one.k = count;
    one.left.offset += first * all->left.column_stride;
    one.right.offset += first * all->right.row_stride;
  }
  out += (spec->cuts_rows ? first : group * all->m) * all->n;
  return !one.m || kernel_product(machine, &one, left, right, NULL, out);
}

bool kernel_grouped(const Machine *machine, const GroupedSpec *spec, const float *left,
                    Elements right, const int32_t *ends, float *out) {
  const ProductSpec *all = &spec->product;
  int64_t first = 0, length = spec->cuts_rows ? all->m : all->k;
  for (int64_t group = 0; group < all->batch; group++) {
    int64_t end = larger(first, smaller(ends[group], length));
    if (!multiply_group(machine, spec, group, first, end - first, left, right, out)) return false;
    first = end;
  }
  if (spec->cuts_rows)
    memset(out + first * all->n, 0, (size_t)((all->m - first) * all->n) * sizeof *out);
  return true;
}
