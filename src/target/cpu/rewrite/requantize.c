// Lets a call on levels absorb the quantizing and dequantizing around its epilogue, so that a
// static network stays in bytes from layer to layer.
#include "target/cpu/rewrite/levels.h"

bool is_requantized(const KernelCall *call, Slot step) {
  const Requantizing *steps = &call->parameters.level_window.steps;
  return call->parameters.kernel == KERNEL_LEVEL_WINDOW &&
         (steps->output != OUTPUT_FLOATS || (steps->early.scale != 0 && step < SLOT_RESIDUAL));
}

bool absorb_levels(KernelCall *call, Value x) {
  if (call->parameters.kernel != KERNEL_LEVEL_WINDOW || call->parameters.rounding.after)
    return false;
  Requantizing *steps = &call->parameters.level_window.steps;
  Quantizer how = quantizer_of(x);
  if (ir_is_composite(x, &TO_LEVELS)) {
    if (steps->output != OUTPUT_FLOATS) return false;
    steps->output = OUTPUT_LEVELS;
    steps->last = how;
    return true;
  }
  if (steps->output != OUTPUT_LEVELS || how.zero != unsigned_zero(&steps->last)) return false;
  steps->last.scale = how.scale;
  steps->output = OUTPUT_STEPS;
  bool is_early = steps->early.scale == 0 && !call_has(call, SLOT_RESIDUAL) &&
                  !call_has(call, SLOT_GATE) && call->parameters.activation == ACTIVATION_NONE;
  if (is_early) *steps = (Requantizing){steps->last};
  return true;
}

Value residual_levels(KernelCall *call, Value residual) {
  Value source = without_reshapes(residual);
  if (call->parameters.kernel != KERNEL_LEVEL_WINDOW || call->parameters.rounding.after ||
      !ir_is_composite(source, &FROM_LEVELS))
    return residual;
  call->parameters.level_window.steps.residual_scale = quantizer_of(source).scale;
  call->parameters.level_window.steps.residual_zero = quantizer_of(source).zero;
  return ir_operand(source, 0);
}
