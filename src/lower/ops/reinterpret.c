// Views that read the same bits as another dtype, or with another sign.
#include "lower/rule.h"

static Tensor *resolved_arg(Call *c) {
  Tensor *t = arg_alias(c, "0");
  if (tensor_is_flipped(t, false))
    invalid(c, "a conjugate view cannot be seen as another dtype; call resolve_conj() first");
  return t;
}

// Between widths, the last dimension grows or shrinks.
static Value view_dtype(Call *c) {
  Tensor *t = resolved_arg(c);
  DType dtype = arg_dtype(c, "dtype", tensor_dtype(t));
  int from = dtype_bits(tensor_dtype(t)), to = dtype_bits(dtype), last = tensor_rank(t) - 1;
  if (tensor_is_flipped(t, true))
    return invalid(c, "a negated view cannot be seen as another dtype; call resolve_neg() first");
  if (from == to) return result_alias(c, view_bitcast(t, dtype));
  if (last < 0) return invalid(c, "a tensor with no dimensions cannot change its element's size");
  Size bits = size_mul(tensor_dim(t, last), from);
  REQUIRE_EQ(c, size_mod(bits, to), 0, "the last dimension does not hold a whole number of %s",
             hlow_dtype_name(dtype));
  return result_alias(c, view_rows_as(t, dtype));
}

static Value view_as_real(Call *c) {
  return result_alias(c, view_bitcast(resolved_arg(c), dtype_real(c->dtype)));
}

static Value view_as_complex(Call *c) {
  if (dtype_bits(c->dtype) < 32) return unsupported(c, "complex numbers narrower than complex64");
  return result_alias(c, view_bitcast(arg_alias(c, "self"), dtype_complex(c->dtype)));
}

enum { REAL, IMAGINARY };

// The imaginary part of a conjugate view is a negated view.
static Value part(Call *c) {
  Tensor *t = arg_alias(c, "self");
  if (!dtype_in(c->dtype, COMPLEXES)) return result_alias(c, t);
  bool is_conjugate = tensor_is_flipped(t, false);
  Tensor *pairs = view_bitcast(is_conjugate ? view_conj(t) : t, dtype_real(c->dtype));
  Tensor *view = view_select(pairs, tensor_rank(t), size_of(c->op->variant));
  return result_alias(c, is_conjugate && c->op->variant == IMAGINARY ? view_neg(view) : view);
}

static Value conjugate(Call *c) { return result_alias(c, view_conj(arg_alias(c, "0"))); }
static Value negated(Call *c) { return result_alias(c, view_neg(arg_alias(c, "self"))); }

// A copy if the tensor has the bit, and otherwise the tensor itself.
static Value resolve(Call *c) {
  Tensor *t = arg_alias(c, "self");
  if (tensor_is_flipped(t, c->op->variant)) return result_like(c, tensor_read(t), t);
  return result_alias(c, t);
}

const Op reinterpret_ops[] = {
    {"aten.view.dtype prims.view_of_dtype.default", view_dtype},
    {"aten.view_as_real.default", view_as_real, .accepts = COMPLEXES},
    {"aten.view_as_complex.default", view_as_complex, .accepts = FLOATS},
    {"aten.real.default prims.real.default", part, .variant = REAL},
    {"aten.imag.default prims.imag.default", part, .accepts = COMPLEXES, .variant = IMAGINARY},
    {"aten.conj.default aten._conj.default prims.conj.default", conjugate},
    {"aten._neg_view.default", negated, .accepts = NUMBERS},
    {"aten.resolve_conj.default", resolve, .variant = false},
    {"aten.resolve_neg.default", resolve, .variant = true},
    {0},
};
