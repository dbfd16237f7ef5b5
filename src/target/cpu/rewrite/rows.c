// Norms and softmax over the last dimensions, to calls of the row kernels.
#include "size/layout.h"
#include "target/cpu/rewrite/rewrite.h"

// Shorter rows do not fill the vectors, and XLA can work across them.
enum { MIN_COLUMNS = 16 };

static Value emit(Value x, KernelCall *call, int dims) {
  RowsSpec *spec = &call->parameters.rows;
  spec->columns = extent(x, axes_range(ir_rank(x) - dims, ir_rank(x)));
  spec->rows = extent(x, axes_range(0, ir_rank(x) - dims));
  call->operands[SLOT_INPUT] = ir_operand(x, 0);
  return at_most(spec->columns) < MIN_COLUMNS ? x : call_emit(call, ir_shape(x));
}

static Value call_norm(Value x, bool centered) {
  KernelCall call = {{KERNEL_NORM}};
  call.parameters.rows.centered = centered;
  call.operands[SLOT_SCALE] = ir_operand(x, 1);
  if (centered) call.operands[SLOT_SHIFT] = ir_operand(x, 2);
  call.operands[SLOT_SCALAR] = ir_operand(x, centered ? 3 : 2);
  return emit(x, &call, (int)ir_attribute_int(x, 0));
}

Value call_rows(Value x) {
  if (ir_is_composite(x, &LAYER_NORM)) return call_norm(x, true);
  if (ir_is_composite(x, &RMS_NORM)) return call_norm(x, false);
  if (!ir_is_composite(x, &SOFTMAX) || ir_attribute_int(x, 0) != ir_rank(x) - 1) return x;
  KernelCall call = {{KERNEL_SOFTMAX}};
  call.parameters.rows.safe = ir_attribute_int(x, 1);
  return emit(x, &call, 1);
}

// Group norm arrives as a layer norm of [batch, groups, the rest], between two reshapes if any. The
// kernel takes it if its input lies channels-last.
Value call_group_norm(Value x) {
  enum { MIN_CHANNELS = 8 };
  KernelCall norm;
  if (!call_read(without_reshapes(x), &norm) || norm.parameters.kernel != KERNEL_NORM ||
      !norm.parameters.rows.centered || call_has(&norm, SLOT_SCALE) || call_has(&norm, SLOT_SHIFT))
    return x;
  View view = view_of(norm.operands[SLOT_INPUT], ANY_STRIDES);
  if (!has_spatial_dims(ir_shape(x)) || view_is_whole(&view) || !view_reshape(&view, ir_shape(x)))
    return x;
  view_transpose(&view, layout_channels_last(ir_rank(x)));
  if (!view_is_whole(&view)) return x;
  KernelCall call = {{KERNEL_GROUP_NORM},
                     {[SLOT_INPUT] = view.base, [SLOT_SCALAR] = norm.operands[SLOT_SCALAR]}};
  GroupNormSpec *spec = &call.parameters.group_norm;
  Size groups, channels = ir_dim(x, 1);
  if (!size_divides(size_in(norm.parameters.rows.rows), ir_dim(x, 0), &groups) ||
      !shape_is_constant(SHAPE(groups, channels)) || channels.value % groups.value ||
      channels.value < MIN_CHANNELS)
    return x;
  *spec = (GroupNormSpec){dim_word(x, 0), extent(x, axes_range(2, ir_rank(x))), channels.value,
                          groups.value};
  return to_channels_first(call_emit(&call, ir_shape(to_channels_last(x))));
}
