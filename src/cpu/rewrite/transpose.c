// Transposes that move the last dimension, to calls of their kernel. XLA moves one element at a
// time.
#include "cpu/rewrite/rewrite.h"

enum { MIN_FLOATS = 4096, MIN_ROWS = 4, MIN_COLUMNS = 8 };

Value call_transpose(Value x) {
  if (!ir_is(x, IR_TRANSPOSE) || ir_numel(x).value < MIN_FLOATS || !is_full_size(x)) return x;
  View view = view_of(x, ANY_STRIDES);
  KernelCall call = {{KERNEL_TRANSPOSE}, {[SLOT_INPUT] = view.base}};
  TransposeSpec *spec = &call.parameters.transpose;
  for (int rows = 0; rows < ir_rank(x); rows++) {
    for (int columns = rows + 1; columns < ir_rank(x); columns++) {
      Roles roles = {axes_range(0, rows), axes_range(rows, columns),
                     axes_range(columns, ir_rank(x))};
      *spec =
          (TransposeSpec){extent(x, roles.batch), extent(x, roles.rows), extent(x, roles.columns)};
      if (spec->rows >= MIN_ROWS && spec->columns >= MIN_COLUMNS &&
          view_matrices(&view, roles, &spec->x) && spec->x.row_stride == 1)
        return call_emit(&call, ir_shape(x));
    }
  }
  return x;
}
