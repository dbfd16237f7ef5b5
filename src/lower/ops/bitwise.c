// Logic on bools, and on the bits of integers.
#include "lower/rule.h"

static Value logical_not(Value x) { return ir_not(ir_convert(x, HLOW_BOOL)); }

static Value logical(Call *c) {
  return c->op->binary(ir_convert(arg_tensor(c, "self"), HLOW_BOOL),
                       ir_convert(arg_tensor(c, "other"), HLOW_BOOL));
}

static Value shift_right(Value x, Value n) {
  return ir_dtype_in(x, SIGNED) ? ir_shift_right_signed(x, n) : ir_shift_right(x, n);
}

const Op bitwise_ops[] = {
    {"aten.logical_not.default", unary_rule, PROMOTE_NO_OPMATH, .unary = logical_not},
    {"aten.logical_and.default", logical, PROMOTE_NO_OPMATH, .binary = ir_and},
    {"aten.logical_or.default", logical, PROMOTE_NO_OPMATH, .binary = ir_or},
    {"aten.logical_xor.default", logical, PROMOTE_NO_OPMATH, .binary = ir_xor},
    {"aten.bitwise_not.default prims.bitwise_not.default", unary_rule, PROMOTE_NO_OPMATH, EXACT,
     .unary = ir_not},
    {"aten.bitwise_and.Tensor aten.bitwise_and.Scalar aten.bitwise_and.Scalar_Tensor "
     "aten.__and__.Tensor aten.__and__.Scalar prims.bitwise_and.default",
     binary_rule, PROMOTE_NO_OPMATH, EXACT, .binary = ir_and},
    {"aten.bitwise_or.Tensor aten.bitwise_or.Scalar aten.bitwise_or.Scalar_Tensor "
     "aten.__or__.Tensor aten.__or__.Scalar prims.bitwise_or.default",
     binary_rule, PROMOTE_NO_OPMATH, EXACT, .binary = ir_or},
    {"aten.bitwise_xor.Tensor aten.bitwise_xor.Scalar aten.bitwise_xor.Scalar_Tensor "
     "aten.__xor__.Tensor aten.__xor__.Scalar prims.bitwise_xor.default",
     binary_rule, PROMOTE_NO_OPMATH, EXACT, .binary = ir_xor},
    {"aten.bitwise_left_shift.Tensor aten.bitwise_left_shift.Tensor_Scalar "
     "aten.bitwise_left_shift.Scalar_Tensor aten.__lshift__.Tensor aten.__lshift__.Scalar "
     "prims.shift_left.default",
     binary_rule, PROMOTE_NO_OPMATH, INTEGERS, .binary = ir_shift_left},
    {"aten.bitwise_right_shift.Tensor aten.bitwise_right_shift.Tensor_Scalar "
     "aten.bitwise_right_shift.Scalar_Tensor aten.__rshift__.Tensor aten.__rshift__.Scalar "
     "prims.shift_right_arithmetic.default",
     binary_rule, PROMOTE_NO_OPMATH, INTEGERS, .binary = shift_right},
    {0},
};
