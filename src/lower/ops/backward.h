// What the backward operators of layers share.
#pragma once

#include "lower/rule.h"

// Refuses a gradient that does not have the shape of the layer's output.
static inline void require_gradient_shape(Call *c, Value grad, Shape output) {
  if (shape_eq(ir_shape(grad), output) == NO)
    invalid(c, "the gradient %s must have the shape %s", ir_type_text(grad),
            shape_text(c->b->arena, output));
}

// Adds the next result, which is None unless the call's output_mask asks for it.
static inline Value result_if_wanted(Call *c, Value grad, DType dtype) {
  Args mask = arg_list(c, "output_mask");
  int next = c->results.count;
  bool wanted = next >= mask.count || to_int(c, &mask.at[next]);
  return result_as(c, wanted ? grad : ir_absent(c->b), dtype);
}
