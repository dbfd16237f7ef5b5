// Sums, products, means and other totals over dimensions.
#include "lower/ops/reduction.h"

#include "ir/nn.h"
#include "lower/ops/stepwise.h"

DType total_dtype(Call *c, Value x) {
  return arg_dtype(c, "dtype", ir_dtype_in(x, EXACT) ? HLOW_INT64 : ir_dtype(x));
}

Value maybe_keep(Call *c, Value reduced, Axes dims) {
  return arg_bool(c, "keepdim") ? ir_keep_dims(reduced, dims) : reduced;
}

void require_elements(Call *c, Value x, Axes dims) {
  REQUIRE_LE(c, 1, shape_numel(shape_pick(ir_shape(x), dims)),
             "this reduction needs at least one element, but %s has none there", ir_type_text(x));
}

static Value total_over(Value x, Axes dims, const Monoid *monoid) {
  return cast(ir_reduce(widen(x), dims, monoid), ir_dtype(x));
}

Value sum_over(Value x, Axes dims) { return total_over(x, dims, &SUM); }
Value count_true(Value mask, Axes dims) { return sum_over(ir_convert(mask, HLOW_INT64), dims); }

Value squared_magnitude(Value x) {
  if (!ir_dtype_in(x, COMPLEXES)) return ir_square(x);
  return ir_add(ir_square(ir_real(x)), ir_square(ir_imag(x)));
}

// ---- Sums and products

static Value total(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  return maybe_keep(c, total_over(cast(x, total_dtype(c, x)), dims, c->op->data), dims);
}

// Unlike ATen's, these leave integers in their dtype.
static Value primitive_total(Call *c) {
  Value x = arg_tensor(c, "inp");
  Axes dims = arg_dims_or_all(c, "dims", ir_rank(x));
  return total_over(cast(x, arg_dtype(c, "output_dtype", ir_dtype(x))), dims, c->op->data);
}

static Value nansum(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  Value numbers = ir_select(ir_is_nan(x), ir_like(x, 0), x);
  return maybe_keep(c, sum_over(cast(numbers, total_dtype(c, x)), dims), dims);
}

// Undoes a broadcast from `size`.
static Value sum_to_size(Call *c) {
  Value x = arg_tensor(c, "self");
  Shape size = arg_shape(c, "size");
  int leading = ir_rank(x) - size.rank;
  if (leading < 0) return invalid(c, "the size has more dimensions than %s", ir_type_text(x));
  Axes dims = axes_range(0, leading);
  for (int d = leading; d < ir_rank(x); d++) {
    Size wanted = size.dims[d - leading];
    if (size_is(wanted, 1) && !size_is(ir_dim(x, d), 1))
      axes_push(&dims, d);
    else
      REQUIRE_EQ(c, wanted, ir_dim(x, d), "the size does not broadcast to %s", ir_type_text(x));
  }
  // An empty size always sums, which promotes integers.
  if (!dims.count && size.rank) return result_alias(c, arg_alias(c, "self"));
  return ir_reshape(sum_over(cast(x, total_dtype(c, x)), dims), size);
}

static Value trace(Call *c) {
  Value x = arg_tensor(c, "self");
  if (ir_rank(x) != 2) return invalid(c, "a trace needs a matrix, not %s", ir_type_text(x));
  Value i = ir_range(c->b, HLOW_INT64, size_min(ir_dim(x, 0), ir_dim(x, 1)));
  Value diagonal = ir_gather(x, AXES(0, 1), (Value[]){i, i});
  // Eager adds the diagonal up as it does a running total: in order, and float32 in float64.
  Value terms = ir_pad_dim(diagonal, ir_like(x, 0), 0, size_of(1), size_of(0));
  Value totals = aten(c, "aten.cumsum.default", ARGS(as_tensor(terms), as_int(c, 0)));
  return ir_pick(totals, 0, ir_dim(diagonal, 0));
}

// log(sum(exp(x - max))) + max, where an infinite max counts as 0.
static Value logsumexp(Call *c) {
  Value x = ir_rounded(arg_narrow(c, "self"));
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  Value top = ir_reduce(ir_real(x), dims, &MAXIMUM);
  top = ir_convert(ir_select(ir_is_finite(top), top, ir_like(top, 0)), c->dtype);
  Value sum = sum_over(ir_exp(ir_sub(x, ir_keep_dims(top, dims))), dims);
  return maybe_keep(c, ir_add(ir_log(sum), top), dims);
}

// ---- Means

static Value mean(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  DType dtype = arg_dtype(c, "dtype", ir_dtype(x));
  if (!dtype_in(dtype, INEXACT))
    return invalid(c, "a mean needs floats, not %s", hlow_dtype_name(dtype));
  Value kept = ir_mean_keep(cast(x, dtype_widened(dtype)), dims);
  return cast(maybe_keep(c, ir_reshape(kept, shape_drop(ir_shape(x), dims)), dims), dtype);
}

static Value nanmean(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  return step_div(c, nansum(c), maybe_keep(c, count_true(ir_eq(x, x), dims), dims));
}

// ---- Truth and bits

// Here an empty list of dimensions means none, and uint8 stays uint8.
static Value any_or_all(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_given(c, "dim") ? arg_dims(c, "dim", ir_rank(x)) : axes_range(0, ir_rank(x));
  Value found = maybe_keep(c, ir_reduce(ir_convert(x, HLOW_BOOL), dims, c->op->data), dims);
  return ir_dtype(x) == HLOW_UINT8 ? ir_convert(found, HLOW_UINT8) : found;
}

static Value count_nonzero(Call *c) {
  Value x = arg_tensor(c, "self");
  return count_true(ir_convert(x, HLOW_BOOL), arg_dims_or_all(c, "dim", ir_rank(x)));
}

static Value no_bits(Builder *b, DType dtype) { return ir_int(b, dtype, 0); }
static const Monoid PARITY = {ir_xor, no_bits};

// The exclusive or of the elements' bits, each as a float64 or an int64.
static Value hash_tensor(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  if (arg_int(c, "mode") != 0) return invalid(c, "the only mode of hashing is 0");
  require_elements(c, x, dims);
  Value wide = ir_convert(x, ir_dtype_in(x, FLOATS) ? HLOW_FLOAT64 : HLOW_INT64);
  return maybe_keep(c, ir_reduce(ir_bitcast(wide, HLOW_UINT64), dims, &PARITY), dims);
}

const Op reduction_ops[] = {
    {"aten.sum.default aten.sum.dim_IntList", total, .data = &SUM},
    {"aten.prod.default aten.prod.dim_int", total, .data = &PRODUCT},
    {"prims.sum.default", primitive_total, .data = &SUM},
    {"prims.prod.default", primitive_total, .data = &PRODUCT},
    {"prims.amax.default", primitive_total, PROMOTE_NONE, ORDERED, .data = &MAXIMUM},
    {"prims.amin.default", primitive_total, PROMOTE_NONE, ORDERED, .data = &MINIMUM},
    {"prims.xor_sum.default", primitive_total, PROMOTE_NONE, EXACT, .data = &PARITY},
    {"aten.nansum.default", nansum, PROMOTE_NONE, ORDERED},
    {"aten.sum_to_size.default", sum_to_size},
    {"aten.trace.default", trace, PROMOTE_NONE, NUMBERS},
    {"aten.logsumexp.default aten.special_logsumexp.default", logsumexp, PROMOTE_INT_TO_FLOAT},
    {"aten.mean.default aten.mean.dim", mean},
    {"aten.nanmean.default", nanmean, PROMOTE_NONE, FLOATS},
    {"aten.any.default aten.any.dim aten.any.dims aten._is_any_true.default", any_or_all,
     .data = &MAXIMUM},
    {"aten.all.default aten.all.dim aten.all.dims aten._is_all_true.default", any_or_all,
     .data = &MINIMUM},
    {"aten.count_nonzero.default aten.count_nonzero.dim_IntList", count_nonzero},
    {"aten.hash_tensor.default", hash_tensor, PROMOTE_NONE, ORDERED},
    {0},
};
