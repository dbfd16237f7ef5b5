// Resizing along one dimension, to calls of its kernel. XLA gathers each tap into memory first.
#include "target/cpu/rewrite/rewrite.h"

enum { MIN_FLOATS = 4096 };

Value call_resample(Value x) {
  if (most_elements(x) < MIN_FLOATS) return x;
  Value input = ir_operand(x, 0), index = ir_operand(x, 1);
  int dim = (int)ir_attribute_int(x, 0);
  bool channels_last = dim > 1 && was_channels_last(input);
  if (channels_last) {
    input = to_channels_last(input);
    dim--;
  }
  KernelCall call = {
      {KERNEL_RESAMPLE},
      {[SLOT_INPUT] = input, [SLOT_WEIGHTS] = ir_operand(x, 2), [SLOT_INDICES] = index}};
  call.parameters.resample =
      (ResampleSpec){extent(input, axes_range(0, dim)), dim_word(input, dim), dim_word(index, 0),
                     extent(input, axes_range(dim + 1, ir_rank(x))), dim_word(index, 1)};
  Value out = call_emit(&call, shape_with(ir_shape(input), dim, ir_dim(index, 0)));
  return channels_last ? to_channels_first(out) : out;
}
