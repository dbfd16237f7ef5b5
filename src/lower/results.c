// Turns what a rule computed into tensors, with PyTorch's dtypes and strides.
#include <string.h>

#include "lower/lowering.h"
#include "size/layout.h"

static Value add(Call *c, Arg arg) {
  VEC_PUSH(c->b->arena, c->results, arg);
  return no_result(c);
}

Value no_result(Call *c) { return ir_absent(c->b); }
Value result_alias(Call *c, Tensor *view) { return add(c, as_alias(view)); }
Value result_number(Call *c, Value scalar) { return add(c, as_number(scalar)); }
Value result_size(Call *c, Size size) { return add(c, as_size(c, size)); }
Value result_strided(Call *c, Value x, Shape strides) {
  return result_alias(c, tensor_new(x, strides));
}

// A result laid out in the order of `model`, if that has its rank, and otherwise row-major.
static Value result_after(Call *c, Value x, const Tensor *model) {
  if (!model || tensor_rank(model) != ir_rank(x)) return result_alias(c, tensor_dense(x));
  Axes order = layout_order(tensor_shape(model), tensor_strides(model));
  Tensor *t = tensor_new(x, layout_strides(ir_shape(x), order));
  t->storage->follows_input = model->storage->follows_input;
  return result_alias(c, t);
}

// Elementwise results follow their first operand of full size, and images stay channels-last.
static const Tensor *layout_model(const Call *c, Value x) {
  Promotion promotion = c->op->promotion;
  bool elementwise = promotion >= PROMOTE_DEFAULT && promotion <= PROMOTE_NO_OPMATH;
  for (int i = 0; i < c->args.count; i++) {
    if (c->args.at[i].kind != ARG_TENSOR) continue;
    const Tensor *t = c->args.at[i].tensor;
    if (elementwise && shape_eq(tensor_shape(t), ir_shape(x)) == YES) return t;
    if (elementwise || (tensor_rank(t) != 4 && tensor_rank(t) != 5)) continue;
    Axes channels_last = layout_channels_last(tensor_rank(t));
    bool keeps = layout_matches(tensor_shape(t), tensor_strides(t), channels_last) ||
                 layout_matches(tensor_shape(t), tensor_strides(t), axes_range(0, tensor_rank(t)));
    return keeps ? t : NULL;
  }
  return NULL;
}

Value result_as(Call *c, Value x, DType dtype) {
  return ir_present(x) ? result_after(c, cast(x, dtype), layout_model(c, x)) : add(c, AS_NONE);
}

Value result(Call *c, Value x) {
  return result_as(c, x, ir_dtype(x) == c->compute ? c->dtype : ir_dtype(x));
}

Value results(Call *c, const Value *values, int count) {
  for (int i = 0; i < count; i++) result(c, values[i]);
  return no_result(c);
}

Value result_like(Call *c, Value x, const Tensor *model) {
  const char *format = arg_string(c, "memory_format");
  if (!*format || !strcmp(format, "preserve_format")) return result_after(c, x, model);
  int choice = arg_choice(c, "memory_format", "contiguous_format channels_last channels_last_3d");
  if (choice && ir_rank(x) != choice + 3)
    return invalid(c, "%s needs a tensor with %d dimensions", format, choice + 3);
  Axes order = choice ? layout_channels_last(ir_rank(x)) : axes_range(0, ir_rank(x));
  return result_strided(c, x, layout_strides(ir_shape(x), order));
}
