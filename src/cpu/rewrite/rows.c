// Norms and softmax over the last dimensions, to calls of the row kernels.
#include "cpu/rewrite/rewrite.h"

// Shorter rows do not fill the vectors, and XLA can work across them.
enum { MIN_COLUMNS = 16 };

static Value emit(Value x, KernelCall *call, int dims) {
  RowsSpec *spec = &call->parameters.rows;
  spec->columns = extent(x, axes_range(ir_rank(x) - dims, ir_rank(x)));
  spec->rows = ir_numel(x).value / spec->columns;
  call->operands[SLOT_INPUT] = ir_operand(x, 0);
  return spec->columns < MIN_COLUMNS ? x : call_emit(call, ir_shape(x));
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
