// Complex numbers from their parts, and from and to polar form.
#include "lower/math/elementary.h"
#include "lower/rule.h"

static Value polar(Value length, Value angle) {
  return ir_complex(ir_mul(length, ir_cos(angle)), ir_mul(length, ir_sin(angle)));
}

static Value angle(Value z) {
  if (ir_dtype_in(z, COMPLEXES)) return ir_atan2(ir_imag(z), ir_real(z));
  return ir_select(ir_is_nan(z), z, constant_if(real_signbit(z), M_PI, ir_like(z, 0)));
}

static Value conj_physical(Call *c) {
  return dtype_in(c->dtype, COMPLEXES) ? ir_conj(arg_tensor(c, "self"))
                                       : result_alias(c, arg_alias(c, "self"));
}

static Value from_parts(Call *c) {
  if (c->dtype != c->compute)
    return unsupported(c, "complex numbers with %s parts", hlow_dtype_name(c->dtype));
  return binary_rule(c);
}

const Op polar_ops[] = {
    {"aten.complex.default", from_parts, PROMOTE_SAME, FLOATS, .binary = ir_complex},
    {"aten.polar.default", from_parts, PROMOTE_SAME, FLOATS, .binary = polar},
    {"aten.angle.default", unary_rule, PROMOTE_INT_TO_FLOAT, .unary = angle},
    {"aten.conj_physical.default", conj_physical, PROMOTE_NO_OPMATH},
    {"aten._conj_physical.default prims.conj_physical.default", unary_rule, PROMOTE_NO_OPMATH,
     .unary = ir_conj},
    {0},
};
