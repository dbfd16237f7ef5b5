// Sorting, and the statistics that pick from sorted elements.
#include "lower/ops/sort.h"

#include <math.h>

#include "ir/nn.h"
#include "ir/order.h"
#include "lower/math/elementary.h"
#include "lower/ops/gather.h"
#include "lower/ops/reduction.h"

Sorted sorted_along(Value x, int dim, bool descending) {
  Value both = ir_sort_with_positions(x, dim, descending);
  return (Sorted){ir_result(both, 0), ir_result(both, 1)};
}

enum { VALUES_ONLY = 1, POSITIONS_ONLY = 2 };

static Value sort(Call *c) {
  Value x = arg_tensor(c, "self");
  int dim = arg_given(c, "dim") ? arg_dim(c, "dim", ir_rank(x)) : 0;
  Sorted s = sorted_along(at_least_1d(x), dim, arg_bool(c, "descending"));
  const Tensor *layout = arg_alias(c, "self");
  if (c->op->variant != POSITIONS_ONLY) result_like(c, ir_reshape(s.values, ir_shape(x)), layout);
  if (c->op->variant != VALUES_ONLY) result_like(c, ir_reshape(s.positions, ir_shape(x)), layout);
  return no_result(c);
}

static Value topk(Call *c) {
  Value self = arg_tensor(c, "self"), x = at_least_1d(self);
  int dim = arg_dim(c, "dim", ir_rank(x));
  Size k = arg_size(c, "k");
  REQUIRE_LE(c, 0, k, "k must not be negative");
  REQUIRE_LE(c, k, ir_dim(x, dim), "k is larger than dimension %d of %s", dim, ir_type_text(self));
  if (!ir_rank(self)) return results(c, VALUES(self, ir_int(c->b, HLOW_INT64, 0)));
  Value both = ir_top_k(x, dim, k, arg_bool(c, "largest"));
  return results(c, VALUES(ir_result(both, 0), ir_result(both, 1)));
}

// ---- Order statistics

// The elements that each result is picked from, sorted along a last dimension.
typedef struct {
  Value values, positions;
  Axes dims;  // Where they were in the argument.
  int last;
} Rows;

static Rows sorted_rows(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  require_elements(c, x, dims);
  x = dims.count == 1 ? ir_move_dim(x, dims.at[0], -1) : ir_flatten(x);
  Sorted s = sorted_along(x, ir_rank(x) - 1, false);
  return (Rows){s.values, s.positions, dims, ir_rank(x) - 1};
}

// Answers with the element at `place` in each row, and with its position if there is a dimension.
static Value picked(Call *c, const Rows *rows, Value place) {
  Value index =
      ir_unsqueeze(ir_broadcast(place, shape_range(ir_shape(rows->values), 0, rows->last)), -1);
  Value both[] = {rows->values, rows->positions};
  for (int i = 0; i < 1 + arg_given(c, "dim"); i++) {
    Value one = ir_squeeze(ir_take_along(both[i], rows->last, index), rows->last);
    result(c, maybe_keep(c, one, rows->dims));
  }
  return no_result(c);
}

static Value kthvalue(Call *c) {
  Rows rows = sorted_rows(c);
  Size k = arg_size(c, "k");
  REQUIRE_LE(c, 1, k, "k must be at least 1");
  REQUIRE_LE(c, k, ir_dim(rows.values, -1), "k is larger than the number of elements");
  return picked(c, &rows, ir_size(c->b, HLOW_INT64, size_sub(k, 1)));
}

enum { KEEP_NAN, SKIP_NAN };

// How many elements of each row are not NaN. They come first.
static Value count_numbers(const Rows *rows) {
  return count_true(ir_not(ir_is_nan(rows->values)), AXES(rows->last));
}

static Value has_nan(const Rows *rows) {
  return ir_reduce(ir_is_nan(rows->values), AXES(rows->last), &MAXIMUM);
}

// The lower of the two middle elements, or the first NaN.
static Value median(Call *c) {
  if (!arg_given(c, "dim") && ir_is_empty(arg_tensor(c, "self")))
    return cast(ir_scalar(c->b, HLOW_FLOAT32, NAN), c->dtype);
  Rows rows = sorted_rows(c);
  Value count = count_numbers(&rows), middle = ir_div(ir_offset(count, -1), ir_like(count, 2));
  if (c->op->variant == KEEP_NAN) middle = ir_select(has_nan(&rows), count, middle);
  return picked(c, &rows, middle);
}

// The end of the first longest run of equal elements.
static Value mode(Call *c) {
  Rows rows = sorted_rows(c);
  Value x = rows.values, i = ir_iota(c->b, HLOW_INT64, ir_shape(x), rows.last);
  Value previous = ir_pad_dim(x, ir_like(x, 0), rows.last, size_of(1), size_of(-1));
  Value start = ir_scan(ir_select(ir_ne(x, previous), i, ir_like(i, 0)), rows.last, &MAXIMUM);
  Value longest = aten(c, "aten.argmax.default", ARGS(as_tensor(ir_sub(i, start)), as_int(c, -1)));
  return picked(c, &rows, longest);
}

// ---- Quantiles

enum { LINEAR, LOWER, HIGHER, MIDPOINT, NEAREST };

static Value at_places(const Rows *rows, Value places) {
  DType dtype = ir_position_dtype(ir_dim(rows->values, rows->last));
  return ir_take_along(rows->values, rows->last, ir_convert(places, dtype));
}

// The leading 12 bits of a float32. Products of such halves are exact.
static Value high_half(Value x) {
  Value bits = ir_bitcast(x, HLOW_INT32);
  return ir_bitcast(ir_and(bits, ir_int_like(bits, ~0xFFF)), HLOW_FLOAT32);
}

// What float32 loses of x * y (Dekker's product). PyTorch finds places in float64, where 0.1f * 10
// is above 1, and that decides which element is picked.
static Value product_error(Value x, Value y, Value product) {
  if (ir_dtype(x) != HLOW_FLOAT32) return ir_like(x, 0);
  Value xh = high_half(x), xl = ir_sub(x, xh), yh = high_half(y), yl = ir_sub(y, yh);
  Value error = ir_sub(ir_mul(xh, yh), product);
  return ir_add(ir_add(ir_add(error, ir_mul(xh, yl)), ir_mul(xl, yh)), ir_mul(xl, yl));
}

// The elements at the places q * top, which may lie between two of them.
static Value interpolated(Call *c, const Rows *rows, Value q, Value top) {
  int how = arg_choice(c, "interpolation", "linear lower higher midpoint nearest");
  Value place = ir_rounded(ir_mul(q, top)), error = product_error(q, top, place);
  Value just_short = ir_and(is_whole(place), below(error, 0));
  Value low = ir_select(just_short, ir_offset(place, -1), ir_floor(place));
  Value weight = ir_add(ir_sub(place, low), error);
  Value high = ir_select(above(weight, 0), ir_offset(low, 1), low);
  if (how == LOWER || how == HIGHER) return at_places(rows, how == LOWER ? low : high);
  if (how == NEAREST) {
    Value past_half = ir_add(ir_offset(ir_sub(place, low), -0.5), error);
    Value nearer = ir_select(above(past_half, 0), high, low);
    return at_places(rows, ir_select(equals(past_half, 0), ir_round(place), nearer));
  }
  return aten(c, "aten.lerp.Tensor",
              ARGS(as_tensor(at_places(rows, low)), as_tensor(at_places(rows, high)),
                   as_tensor(how == MIDPOINT ? ir_like(q, 0.5) : weight)));
}

// Quantile q lies at place q * (count - 1). The result has q's dimension first.
static Value quantile(Call *c) {
  Value q = arg_tensor(c, "q");
  if (ir_rank(q) > 1) return invalid(c, "q must be a number or a vector, not %s", ir_type_text(q));
  check(c, ir_and(at_least(q, 0), at_most(q, 1)), "q must lie in [0, 1]");
  Rows rows = sorted_rows(c);
  if (ir_dtype(q) == HLOW_FLOAT32 && size_le(ir_dim(rows.values, -1), 1 << 24) == NO)
    return unsupported(c, "a quantile of more than 2^24 float32 elements; convert them to float64");
  Value count = ir_unsqueeze(count_numbers(&rows), -1);
  Value top = ir_convert(ir_max(ir_offset(count, -1), ir_like(count, 0)), ir_dtype(q));
  Value values = interpolated(c, &rows, q, top);
  if (c->op->variant == KEEP_NAN)
    values = ir_select(ir_unsqueeze(has_nan(&rows), -1), ir_like(values, NAN), values);
  Shape each = ir_shape(maybe_keep(c, ir_squeeze(count, rows.last), rows.dims));
  return ir_reshape(ir_move_dim(values, -1, 0), shape_join(ir_shape(q), each));
}

const Op sort_ops[] = {
    {"aten.sort.default aten.sort.stable", sort, PROMOTE_NONE, ORDERED},
    {"aten.msort.default", sort, PROMOTE_NONE, ORDERED, .variant = VALUES_ONLY},
    {"aten.argsort.default aten.argsort.stable", sort, PROMOTE_NONE, ORDERED,
     .variant = POSITIONS_ONLY},
    {"aten.topk.default", topk, PROMOTE_NONE, REALS},
    {"aten.kthvalue.default", kthvalue, PROMOTE_NONE, REALS},
    {"aten.median.default aten.median.dim", median, PROMOTE_NONE, REALS, .variant = KEEP_NAN},
    {"aten.nanmedian.default aten.nanmedian.dim", median, PROMOTE_NONE, REALS, .variant = SKIP_NAN},
    {"aten.mode.default", mode, PROMOTE_NONE, ORDERED},
    {"aten.quantile.default aten.quantile.scalar", quantile, PROMOTE_SAME, FLOATS, "self q",
     .variant = KEEP_NAN},
    {"aten.nanquantile.default aten.nanquantile.scalar", quantile, PROMOTE_SAME, FLOATS, "self q",
     .variant = SKIP_NAN},
    {0},
};
