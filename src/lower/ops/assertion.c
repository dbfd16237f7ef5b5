// The assertions that export leaves in a graph.
#include "lower/rule.h"

static Value assert_true(Call *c) {
  const char *message = arg_string(c, "assert_msg");
  check(c, ir_convert(arg_number(c, "self"), HLOW_BOOL), "%s",
        *message ? message : "an assertion failed");
  return no_result(c);
}

static Value constrain_range(Call *c) {
  Value size = ir_convert(arg_number(c, "size"), HLOW_INT64);
  Value low = arg_scalar(c, "min", size), high = arg_scalar(c, "max", size);
  if (!ir_present(low) && c->op->variant) low = ir_like(size, 0);
  if (ir_present(low)) check_values(c, ir_ge(size, low), size, "{} is below its declared range");
  if (ir_present(high)) check_values(c, ir_le(size, high), size, "{} is above its declared range");
  return no_result(c);
}

// Strides and devices are left out: they are those of the machine that exported the program.
static Value assert_metadata(Call *c) {
  Value x = arg_tensor(c, "a");
  if (arg_dtype(c, "dtype", ir_dtype(x)) != ir_dtype(x) ||
      (arg_given(c, "size") && shape_eq(arg_shape(c, "size"), ir_shape(x)) == NO))
    return invalid(c, "%s is not of the type that the program asserts", ir_type_text(x));
  return no_result(c);
}

const Op assertion_ops[] = {
    // Export has already used the answers to these.
    {"aten.result_type.Tensor aten.result_type.Scalar aten.result_type.Scalar_Tensor "
     "aten.result_type.Scalar_Scalar aten.promote_types.default aten.can_cast.default",
     no_result},
    {"aten._assert_scalar.default aten._assert_async.default aten._assert_async.msg", assert_true},
    {"aten.sym_constrain_range.default", constrain_range, .variant = false},
    {"aten.sym_constrain_range_for_size.default", constrain_range, .variant = true},
    {"aten._assert_tensor_metadata.default", assert_metadata},
    {0},
};
