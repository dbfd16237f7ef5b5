// Transposes that move the last dimension, and copies between kernels, to calls of their kernel.
// XLA moves one element at a time.
#include "target/cpu/rewrite/rewrite.h"

enum { MIN_FLOATS = 4096, MIN_ROWS = 4, MIN_COLUMNS = 8 };

Value call_transpose(Value x) {
  if (!ir_is(x, IR_TRANSPOSE) || most_elements(x) < MIN_FLOATS || !is_full_size(x)) return x;
  View view = view_of(x, ANY_STRIDES);
  KernelCall call = {{KERNEL_TRANSPOSE}, {[SLOT_INPUT] = view.base}};
  TransposeSpec *spec = &call.parameters.transpose;
  for (int rows = 0; rows < ir_rank(x); rows++) {
    for (int columns = rows + 1; columns < ir_rank(x); columns++) {
      Roles roles = {axes_range(0, rows), axes_range(rows, columns),
                     axes_range(columns, ir_rank(x))};
      *spec =
          (TransposeSpec){extent(x, roles.batch), extent(x, roles.rows), extent(x, roles.columns)};
      if (at_most(spec->rows) >= MIN_ROWS && at_most(spec->columns) >= MIN_COLUMNS &&
          view_matrices(&view, roles, &spec->x) && spec->x.row_stride == 1)
        return call_emit(&call, ir_shape(x));
    }
  }
  return x;
}

Value call_copy(Value x) {
  if (!is_movement(x) || !suits_kernels(x) || ir_node(x)->frozen ||
      ir_node(x)->scope != x.b->scope || most_elements(x) < MIN_FLOATS)
    return x;
  View view = view_of(x, ANY_STRIDES);
  if (!call_read(view.base, &(KernelCall){0}) || view_is_whole(&view) ||
      !view_reshape(&view, SHAPE(ir_numel(x))))
    return x;
  Factor columns = view.factors[view.count - 1];
  Size rows = view.count > 1 ? view.factors[view.count - 2].size : size_of(1), batch = size_of(1);
  for (int i = 0; i < view.count - 2; i++) batch = size_mul(batch, view.factors[i].size);
  KernelCall call = {{KERNEL_TRANSPOSE}, {[SLOT_INPUT] = view.base}};
  TransposeSpec *spec = &call.parameters.transpose;
  *spec = (TransposeSpec){word_of(batch), word_of(rows), word_of(columns.size)};
  bool fits = size_is(columns.stride, 1) && at_most(spec->columns) >= PANEL &&
              view_reshape(&view, SHAPE(batch, rows, columns.size)) &&
              view_matrices(&view, trailing_roles(3), &spec->x);
  return fits ? call_emit(&call, ir_shape(x)) : x;
}

// XLA would share this among its threads and then go on with another, which costs more than the
// copy.
Value with_padded_lines(Value x, Size before, Size after) {
  Value padded = ir_pad_dim(x, ir_like(x, 0), ir_rank(x) - 2, before, after);
  if (ir_node(x)->frozen || most_elements(x) < MIN_FLOATS) return padded;
  View view = view_of(x, ANY_STRIDES);
  Roles roles = trailing_roles(ir_rank(x));
  KernelCall call = {{KERNEL_TRANSPOSE}, {[SLOT_INPUT] = view.base}};
  TransposeSpec *spec = &call.parameters.transpose;
  *spec = (TransposeSpec){extent(x, roles.batch), extent(x, roles.rows), extent(x, roles.columns),
                          .before = word_of(before), .after = word_of(after)};
  bool fits = view_matrices(&view, roles, &spec->x) && spec->x.row_stride == 1 && spec->columns > 1;
  return fits ? call_emit(&call, ir_shape(padded)) : padded;
}
