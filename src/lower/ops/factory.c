// Tensors made from sizes and numbers. Those that PyTorch leaves uninitialised hold zeros.
#include <math.h>

#include "lower/rule.h"

// The dtype given, or that of `self`, or that of the number that fills the tensor.
static DType made_dtype(Call *c, const char *number) {
  if (arg_given(c, "dtype")) return arg_dtype(c, "dtype", HLOW_FLOAT32);
  if (arg_given(c, "self")) return tensor_dtype(arg_alias(c, "self"));
  return arg_given(c, number) ? result_type(c, arg_named(c, number), 1) : default_dtype(c);
}

// The fill is the row's variant, unless the operator takes one.
static Value filled(Call *c) {
  const char *name = arg_given(c, "value") ? "value" : "fill_value";
  DType dtype = made_dtype(c, name);
  Value fill =
      arg_given(c, name) ? arg_element(c, name, dtype) : ir_int(c->b, dtype, c->op->variant);
  const Tensor *model = arg_given(c, "size") ? NULL : arg_alias(c, "self");
  Value x = ir_broadcast(fill, model ? tensor_shape(model) : arg_shape(c, "size"));
  return arg_given(c, "stride") ? result_strided(c, x, arg_shape(c, "stride"))
                                : result_like(c, x, model);
}

static Value scalar_tensor(Call *c) { return arg_element(c, "s", made_dtype(c, "dtype")); }

// ceil((end - start) / step)
static Size arange_length(Call *c, const Arg bounds[3], bool whole) {
  if (whole) {
    Size span = size_sub(to_size(c, &bounds[1]), to_size(c, &bounds[0])),
         step = to_size(c, &bounds[2]);
    if (size_is(step, 0)) invalid(c, "the step must not be zero");
    REQUIRE_LE(c, 0, size_mul(span, step), "the step leads away from the end");
    return size_ceil_div(span, step);
  }
  double start = to_float(c, &bounds[0]), end = to_float(c, &bounds[1]);
  double steps = (end - start) / to_float(c, &bounds[2]);
  if (!(steps >= 0 && steps < 0x1p56))
    invalid(c, "the step does not lead from the start to the end");
  return size_of(failed(c) ? 0 : (int64_t)ceil(steps));
}

static Value arange(Call *c) {
  Arg bounds[] = {arg_given(c, "start") ? *arg_named(c, "start") : as_int(c, 0),
                  *arg_named(c, "end"),
                  arg_given(c, "step") ? *arg_named(c, "step") : as_int(c, 1)};
  bool whole = true;
  for (int i = 0; i < 3; i++) whole &= ir_dtype_in(to_number(c, &bounds[i]), EXACT);
  DType dtype =
      whole || arg_given(c, "dtype") ? arg_dtype(c, "dtype", HLOW_INT64) : default_dtype(c);
  if (!dtype_in(dtype, REALS)) return invalid(c, "arange cannot make %s", hlow_dtype_name(dtype));
  // For int64, PyTorch truncates the bounds before it counts.
  for (int i = 0; i < 3 && dtype == HLOW_INT64; i++)
    bounds[i] = as_number(cast(to_number(c, &bounds[i]), dtype));
  Size length = arange_length(c, bounds, whole || dtype == HLOW_INT64);

  // start + i * step, where float32 would lose the last digits of a long range.
  DType exact = whole || dtype_in(dtype, INTEGERS) ? HLOW_INT64 : HLOW_FLOAT64;
  Value start = cast(to_number(c, &bounds[0]), exact), step = cast(to_number(c, &bounds[2]), exact);
  return cast(ir_add(start, ir_mul(ir_range(c->b, exact, length), step)), dtype);
}

const Op factory_ops[] = {
    {"aten.full.default aten.full_like.default aten.new_full.default aten.fill.Scalar "
     "aten.fill.Tensor",
     filled},
    {"aten.zeros.default aten.zeros_like.default aten.new_zeros.default aten.zero.default "
     "aten.empty.memory_format aten.empty_like.default aten.new_empty.default "
     "aten.empty_strided.default aten.new_empty_strided.default",
     filled, .variant = 0},
    {"aten.ones.default aten.ones_like.default aten.new_ones.default", filled, .variant = 1},
    {"aten.scalar_tensor.default", scalar_tensor},
    {"aten.arange.default aten.arange.start aten.arange.start_step", arange},
    {0},
};
