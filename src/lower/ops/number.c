// Python numbers that the program computes: sizes, item(), and arithmetic on them.
#include <string.h>

#include "lower/rule.h"

#define TOO_WIDE "a Python integer does not fit in int64, as hlow needs"

// ---- From tensors

static Value sym_size(Call *c) {
  const Tensor *t = arg_alias(c, "self");
  return result_size(c, tensor_dim(t, arg_dim(c, "dim", tensor_rank(t))));
}

static Value sym_numel(Call *c) {
  return result_size(c, shape_numel(tensor_shape(arg_alias(c, "self"))));
}

static Value sym_stride(Call *c) {
  const Tensor *t = arg_alias(c, "self");
  depend_on_layout(c, t);
  return result_size(c, tensor_strides(t).dims[arg_dim(c, "dim", tensor_rank(t))]);
}

static Value sym_storage_offset(Call *c) {
  const Tensor *t = arg_alias(c, "self");
  depend_on_layout(c, t);
  return result_size(c, t->offset);
}

static Value sym_is_contiguous(Call *c) {
  const Tensor *t = arg_alias(c, "self");
  depend_on_layout(c, t);
  Args same = apply(c, "aten.contiguous.default", c->args.at, c->args.count);
  return result_number(c, ir_int(c->b, HLOW_BOOL, same.count && same.at[0].tensor == t));
}

static Value item(Call *c) {
  const Arg *self = arg_named(c, "self");
  Value number = arg_number(c, "self");
  if (self->kind == ARG_TENSOR && tensor_dtype(self->tensor) == HLOW_UINT64)
    check(c, ir_ge(number, ir_like(number, 0)), TOO_WIDE);
  return result_number(c, number);
}

// ---- Arithmetic

typedef struct {
  const char *tensor_op;  // The same for 0-d tensors of Python's own widths.
  Size (*on_sizes)(Size a, Size b);
  // If not NULL, the same on doubles, to notice an int64 that wraps where Python's int would grow.
  Value (*estimate)(Value a, Value b);
  bool adds;  // Then only a large constant can bring it near the end of the range.
} Arithmetic;

static bool is_size(Value x) {
  return ir_dtype(x) == HLOW_INT64 && (ir_is(x, IR_CONSTANT) || ir_is(x, IR_SIZE));
}

static Value as_double(Value x) { return ir_convert(x, HLOW_FLOAT64); }

// Wrapping moves a value by 2^64 or more, and rounding by far less.
static void check_not_wrapped(Call *c, Value integer, Value estimate) {
  Value error = ir_abs(ir_sub(as_double(integer), estimate));
  check(c, ir_lt(error, ir_like(error, 0x1p62)), TOO_WIDE);
}

// Formulas saturate, so only constants that stay well within range become one.
static bool is_small(Value x) {
  int64_t value;
  return !ir_as_int_splat(x, &value) || (value >= INT32_MIN && value <= INT32_MAX);
}

// Sizes stay formulas, so that rules can still reason about them.
static Value arithmetic(Call *c) {
  const Arithmetic *how = c->op->data;
  Value a = arg_number(c, "0"), b = arg_number(c, "1");
  bool floats = ir_dtype_in(a, INEXACT) || ir_dtype_in(b, INEXACT);
  if (!floats && (ir_dtype(a) == HLOW_UINT64 || ir_dtype(b) == HLOW_UINT64))
    return unsupported(c, TOO_WIDE);
  bool sizes = is_size(a) && is_size(b) && !ir_is_splat_of(b, 0);
  bool stays_in_range = is_small(a) && is_small(b) && (how->adds || (how->on_sizes && sizes));
  bool may_wrap = how->estimate && !floats && !stays_in_range;
  if (how->on_sizes && sizes && !may_wrap)
    return result_size(c, how->on_sizes(size_from(c, a), size_from(c, b)));
  Value result = aten(c, how->tensor_op, ARGS(as_tensor(a), as_tensor(b)));
  if (may_wrap) check_not_wrapped(c, result, how->estimate(as_double(a), as_double(b)));
  return result_number(c, result);
}

// a << n = a * 2^n, and a >> n = a // 2^n. The row names the operator.
static Value shift(Call *c) {
  const char *op = c->op->data;
  Value a = arg_number(c, "0"), n = ir_convert(arg_number(c, "1"), HLOW_INT64);
  int64_t count;
  if (ir_as_int_splat(n, &count) && count >= 0 && count < 63) {
    Args result = apply(c, op, ARGS(as_number(a), as_int(c, INT64_C(1) << count)));
    return result_number(c, result.count ? result.at[0].number : a);
  }
  if (ir_dtype(a) == HLOW_UINT64) return unsupported(c, TOO_WIDE);
  a = ir_convert(a, HLOW_INT64);
  check(c, ir_ge(n, ir_like(n, 0)), "negative shift count");
  if (strcmp(op, "_operator.mul") != 0) return result_number(c, ir_shift_right_signed(a, n));
  Value shifted = ir_shift_left(a, n);
  check(c, ir_eq(ir_shift_right_signed(shifted, n), a), TOO_WIDE);
  return result_number(c, shifted);
}

static Value divide(Call *c) {
  Value b = ir_convert(arg_number(c, "1"), HLOW_FLOAT64);
  check(c, ir_ne(b, ir_like(b, 0)), "division by zero");
  return result_number(c, ir_div(arg_scalar(c, "0", b), b));
}

static Value sum(Call *c) {
  Args terms = c->args.count == 1 ? arg_list(c, "0") : c->args;
  Arg total = as_int(c, 0);
  for (int i = 0; i < terms.count; i++) {
    Args next = apply(c, "_operator.add", ARGS(total, terms.at[i]));
    if (next.count) total = next.at[0];
  }
  return result_number(c, total.number);
}

static Value negate(Call *c) {
  Value x = arg_number(c, "0");
  return is_size(x) ? result_size(c, size_sub(0, size_from(c, x))) : result_number(c, ir_neg(x));
}

static Value choose(Call *c) {
  return result_number(c, ir_select(arg_number(c, "0"), arg_number(c, "1"), arg_number(c, "2")));
}

static Value function(Call *c) { return result_number(c, c->op->unary(arg_number(c, "0"))); }

static Value unchanged(Value x) { return x; }
static Value falsity(Value x) { return ir_not(ir_convert(x, HLOW_BOOL)); }
static Value square_root(Value x) { return ir_sqrt(as_double(x)); }
static Value truncated(Value x) { return ir_convert(x, HLOW_INT64); }
static Value floored(Value x) { return truncated(ir_dtype_in(x, FLOATS) ? ir_floor(x) : x); }
static Value ceiled(Value x) { return truncated(ir_dtype_in(x, FLOATS) ? ir_ceil(x) : x); }

static Value rounded(Call *c) {
  Value x = arg_number(c, "0");
  if (arg_given(c, "1")) return unsupported(c, "round() of a Python number to a number of digits");
  return result_number(c, truncated(ir_dtype_in(x, FLOATS) ? ir_round(x) : x));
}

#define ARITHMETIC(names, ...)                                     \
  {                                                                \
    names, arithmetic, .data = &(const Arithmetic) { __VA_ARGS__ } \
  }

const Op number_ops[] = {
    {"aten.sym_size.int", sym_size},
    {"aten.sym_numel.default", sym_numel},
    {"aten.sym_stride.int", sym_stride},
    {"aten.sym_storage_offset.default", sym_storage_offset},
    {"aten.sym_is_contiguous.default", sym_is_contiguous},
    {"aten.item.default aten._local_scalar_dense.default", item},
    ARITHMETIC("_operator.add", "aten.add.Tensor", size_add, ir_add, true),
    ARITHMETIC("_operator.sub", "aten.sub.Tensor", size_sub, ir_sub, true),
    ARITHMETIC("_operator.mul", "aten.mul.Tensor", size_mul, ir_mul),
    ARITHMETIC("_operator.floordiv", "aten.floor_divide.default", size_div),
    ARITHMETIC("_operator.mod", "aten.remainder.Tensor", size_mod),
    ARITHMETIC("torch.sym_min", "aten.minimum.default", size_min),
    ARITHMETIC("torch.sym_max", "aten.maximum.default", size_max),
    ARITHMETIC("_operator.pow", "aten.pow.Tensor_Tensor", NULL, ir_pow),
    ARITHMETIC("_operator.and_", "aten.bitwise_and.Tensor"),
    ARITHMETIC("_operator.or_", "aten.bitwise_or.Tensor"),
    ARITHMETIC("_operator.xor", "aten.bitwise_xor.Tensor"),
    ARITHMETIC("_operator.eq", "aten.eq.Tensor"),
    ARITHMETIC("_operator.ne", "aten.ne.Tensor"),
    ARITHMETIC("_operator.lt", "aten.lt.Tensor"),
    ARITHMETIC("_operator.le", "aten.le.Tensor"),
    ARITHMETIC("_operator.gt", "aten.gt.Tensor"),
    ARITHMETIC("_operator.ge", "aten.ge.Tensor"),
    {"_operator.lshift", shift, .data = "_operator.mul"},
    {"_operator.rshift", shift, .data = "_operator.floordiv"},
    {"_operator.truediv", divide},
    {"_operator.neg", negate},
    {"torch.sym_sum", sum},
    {"torch.sym_ite", choose},
    {"builtins.round", rounded},
    {"_operator.pos", function, .unary = unchanged},
    {"_operator.abs builtins.abs", function, .unary = ir_abs},
    {"torch.sym_not _operator.not_", function, .unary = falsity},
    {"torch.sym_float", function, .unary = as_double},
    {"torch._sym_sqrt torch.sym_sqrt", function, .unary = square_root},
    {"math.trunc torch.sym_int", function, .unary = truncated},
    {"math.floor", function, .unary = floored},
    {"math.ceil", function, .unary = ceiled},
    {0},
};
