// Reductions over dimensions.
#include "lower/ops/reduction.h"

DType total_dtype(Call *c, Value x) {
  return arg_dtype(c, "dtype", ir_dtype_in(x, EXACT) ? HLOW_INT64 : ir_dtype(x));
}

Value maybe_keep(Call *c, Value reduced, Axes dims) {
  return arg_bool(c, "keepdim") ? ir_keep_dims(reduced, dims) : reduced;
}

static Value total(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  DType dtype = total_dtype(c, x);
  return cast(maybe_keep(c, ir_reduce(widen(cast(x, dtype)), dims, c->op->data), dims), dtype);
}

static Value mean(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  DType dtype = arg_dtype(c, "dtype", ir_dtype(x));
  if (!dtype_in(dtype, INEXACT))
    return invalid(c, "a mean needs floats, not %s", hlow_dtype_name(dtype));
  Value kept = ir_mean_keep(cast(x, dtype_widened(dtype)), dims);
  return cast(maybe_keep(c, ir_reshape(kept, shape_drop(ir_shape(x), dims)), dims), dtype);
}

static Value extreme(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  REQUIRE_LE(c, 1, shape_numel(shape_pick(ir_shape(x), dims)), "no elements have no extreme");
  return maybe_keep(c, ir_reduce(x, dims, c->op->data), dims);
}

// Here an empty list of dimensions means none, and uint8 stays uint8.
static Value any_or_all(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_given(c, "dim") ? arg_dims(c, "dim", ir_rank(x)) : axes_range(0, ir_rank(x));
  Value found = maybe_keep(c, ir_reduce(ir_convert(x, HLOW_BOOL), dims, c->op->data), dims);
  return ir_dtype(x) == HLOW_UINT8 ? ir_convert(found, HLOW_UINT8) : found;
}

const Op reduction_ops[] = {
    {"aten.sum.default aten.sum.dim_IntList", total, .data = &SUM},
    {"aten.prod.default aten.prod.dim_int", total, .data = &PRODUCT},
    {"aten.mean.default aten.mean.dim", mean},
    {"aten.amax.default aten.max.default", extreme, PROMOTE_NONE, ORDERED, .data = &MAXIMUM},
    {"aten.amin.default aten.min.default", extreme, PROMOTE_NONE, ORDERED, .data = &MINIMUM},
    {"aten.any.default aten.any.dim aten.any.dims", any_or_all, .data = &MAXIMUM},
    {"aten.all.default aten.all.dim aten.all.dims", any_or_all, .data = &MINIMUM},
    {0},
};
