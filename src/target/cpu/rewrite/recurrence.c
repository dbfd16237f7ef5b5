// The results of an LSTM's or a GRU's loop, to parts of one call's. The loop is then left unused.
#include "target/cpu/rewrite/rewrite.h"

Value call_recurrence(Value x) {
  RecurrentLayer r = ir_recurrence_of(x);
  if (!shape_is_constant(ir_shape(r.weights))) return x;
  bool has_cell = ir_present(r.cell);
  KernelCall call = {{KERNEL_RECURRENCE},
                     {[SLOT_INPUT] = r.from_input,
                      [SLOT_H] = r.h,
                      [SLOT_CELL] = r.cell,
                      [SLOT_HIDDEN_BIAS] = r.bias}};
  call.operands[SLOT_WEIGHTS] =
      packed_weights(r.weights, 1, ir_node(r.weights)->frozen && !ir_node(x)->frozen);
  Size steps = ir_dim(r.from_input, 0);
  call.parameters.recurrence =
      (RecurrenceSpec){word_of(steps), dim_word(r.h, 0), dim_word(r.h, 1), r.reverse};
  Value all = call_emit(&call, shape_insert(ir_shape(r.h), 0, size_add(steps, has_cell)));
  RecurrenceResult which = (RecurrenceResult)ir_attribute_int(x, 0);
  if (which == RECURRENCE_OUTPUTS) return ir_narrow(all, 0, size_of(0), steps);
  if (which == RECURRENCE_CELL) return ir_pick(all, 0, steps);
  return ir_pick(all, 0, r.reverse ? size_of(0) : size_sub(steps, 1));
}
