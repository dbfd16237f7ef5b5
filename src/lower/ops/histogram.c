// Totals over bins of values.
#include "lower/math/elementary.h"
#include "lower/ops/reduction.h"
#include "lower/ops/sort.h"

// Adds each weight to the bin that `indices` names, and drops it if there is no such bin. Without
// weights it counts, in integers so that the count is exact.
static Value tally(Shape bins, const Value *indices, Value weights, DType dtype) {
  Builder *b = weights.b;
  if (!ir_present(weights)) weights = ir_int(b, HLOW_INT64, 1);
  Value zeros = ir_full(b, ir_dtype(weights), bins, 0);
  return cast(ir_scatter(zeros, axes_range(0, bins.rank), indices, weights, ir_add), dtype);
}

static Value bincount(Call *c) {
  Value x = ir_convert(arg_tensor(c, "self"), HLOW_INT64), weights = arg_tensor(c, "weights");
  Size least = arg_size(c, "minlength");
  REQUIRE_LE(c, 0, least, "minlength must not be negative");
  if (ir_rank(x) != 1) return invalid(c, "bincount needs a vector, not %s", ir_type_text(x));
  if (ir_is_empty(x)) return ir_full(c->b, HLOW_INT64, SHAPE(least), 0);
  if (ir_present(weights) && shape_eq(ir_shape(weights), ir_shape(x)) == NO)
    return invalid(c, "each element needs one weight");
  check_values(c, at_least(x, 0), x, "bincount cannot count {}, which is negative");
  DType dtype = !ir_present(weights)                ? HLOW_INT64
                : ir_dtype(weights) == HLOW_FLOAT32 ? HLOW_FLOAT32
                                                    : HLOW_FLOAT64;
  Size count = size_max(size_from(c, ir_offset(ir_reduce(x, AXES(0), &MAXIMUM), 1)), least);
  return tally(SHAPE(count), &x, cast(weights, dtype), dtype);
}

// ---- Histograms. A bin holds its lower edge, and the last one its upper edge too.

typedef struct {
  Value low, high;
} Span;

static Span span_of(Value x) {
  if (ir_is_empty(x)) return (Span){ir_like(x, 0), ir_like(x, 1)};
  return (Span){ir_reduce(x, AXES(0), &MINIMUM), ir_reduce(x, AXES(0), &MAXIMUM)};
}

// A span that is one point grows by `margin` on each side.
static Span checked_span(Call *c, Span s, double margin) {
  check(c, ir_and(ir_is_finite(s.low), ir_is_finite(s.high)), "a histogram's range must be finite");
  check(c, ir_le(s.low, s.high), "a histogram's range must not end before it starts");
  Value growth = ir_select(ir_eq(s.low, s.high), ir_like(s.low, margin), ir_like(s.low, 0));
  return (Span){ir_sub(s.low, growth), ir_add(s.high, growth)};
}

static Value bin_within(Value bin, Value x, Span s, Size count) {
  Value last = ir_size(x.b, HLOW_INT64, size_sub(count, 1));
  Value inside = ir_and(ir_ge(x, s.low), ir_le(x, s.high));
  return ir_select(inside, ir_min(bin, last), ir_like(bin, -1));
}

// The bin is floor((x - low) * bins / (high - low)). An empty range means that of the data.
// Only PyTorch's accelerators take integers. They compute in int64, and count in the input's dtype.
static Value histc(Call *c) {
  Value x = ir_flatten(arg_tensor(c, "self"));
  if (ir_dtype_in(x, INTEGERS)) x = ir_convert(x, HLOW_INT64);
  Size count = arg_size(c, "bins");
  REQUIRE_LE(c, 1, count, "a histogram needs at least one bin");
  Span s = {arg_scalar(c, "min", x), arg_scalar(c, "max", x)}, data = span_of(x);
  Value is_point = ir_eq(s.low, s.high);
  s = (Span){ir_select(is_point, data.low, s.low), ir_select(is_point, data.high, s.high)};
  s = checked_span(c, s, 1);
  Value place =
      ir_div(ir_mul(ir_sub(x, s.low), ir_size(c->b, ir_dtype(x), count)), ir_sub(s.high, s.low));
  place = ir_convert(place, ir_position_dtype(count));
  Value bin = bin_within(ir_convert(place, HLOW_INT64), x, s, count);
  return tally(SHAPE(count), &bin, ir_absent(c->b), c->dtype);
}

// The edges for coordinate `d`, whose values are `x`: given, or evenly spaced over its range.
static Value bin_edges(Call *c, const Arg *bins, Value x, int d) {
  if (bins->kind == ARG_TENSOR) {
    Value edges = to_tensor(c, bins);
    if (ir_rank(edges) != 1 || ir_dtype(edges) != ir_dtype(x))
      return invalid(c, "the edges must be a vector of the input's dtype");
    REQUIRE_LE(c, 2, ir_dim(edges, 0), "a histogram needs at least one bin");
    return edges;
  }
  Size count = to_size(c, bins);
  REQUIRE_LE(c, 1, count, "a histogram needs at least one bin");
  Args range = arg_list(c, "range");
  Span s = span_of(x);
  if (range.count)
    s = (Span){cast(to_number(c, &range.at[2 * d]), ir_dtype(x)),
               cast(to_number(c, &range.at[2 * d + 1]), ir_dtype(x))};
  s = checked_span(c, s, 0.5);
  return aten(c, "aten.linspace.Tensor_Tensor",
              ARGS(as_tensor(s.low), as_tensor(s.high), as_size(c, size_add(count, 1)),
                   as_dtype(ir_dtype(x))));
}

// counts / (their sum * each bin's volume)
static Value density_of(Value counts, const Value *edges) {
  Value density = ir_div(counts, sum_over(counts, axes_range(0, ir_rank(counts))));
  for (int d = 0; d < ir_rank(counts); d++) {
    Size n = ir_dim(counts, d);
    Value widths =
        ir_sub(ir_narrow(edges[d], 0, size_of(1), n), ir_narrow(edges[d], 0, size_of(0), n));
    density = ir_div(density, ir_broadcast_in(widths, ir_shape(counts), AXES(d)));
  }
  return density;
}

enum { COUNTS = 1, EDGES = 2 };

// `points` has the coordinates of each point in its last dimension.
static Value histogram_of(Call *c, Value points) {
  Shape each = shape_range(ir_shape(points), 0, ir_rank(points) - 1), shape = {0};
  int64_t n = constant_from(c, ir_dim(points, -1));
  Args bins = arg_list(c, "bins");
  bool shared = arg_named(c, "bins")->kind != ARG_LIST;
  Value weights = arg_tensor(c, "weight"), edges[HLOW_MAX_RANK], indices[HLOW_MAX_RANK];
  if (n < 1 || n > HLOW_MAX_RANK)
    return unsupported(c, "a histogram of %jd dimensions", (intmax_t)n);
  if (bins.count != (shared ? 1 : n) ||
      (arg_given(c, "range") && arg_list(c, "range").count != 2 * n))
    return invalid(c, "the bins and the range must describe each of %d coordinates", (int)n);
  if (ir_present(weights) && shape_eq(ir_shape(weights), each) == NO)
    return invalid(c, "each point needs one weight");

  for (int d = 0; d < n; d++) {
    Value x = ir_flatten(ir_pick(points, each.rank, size_of(d)));
    edges[d] = bin_edges(c, &bins.at[shared ? 0 : d], x, d);
    Size count = size_sub(ir_dim(edges[d], 0), 1);
    Span s = {ir_pick(edges[d], 0, size_of(0)), ir_pick(edges[d], 0, count)};
    indices[d] = bin_within(ir_offset(count_before(edges[d], x, true), -1), x, s, count);
    shape_push(&shape, count);
  }
  Value counts =
      tally(shape, indices, ir_present(weights) ? ir_flatten(weights) : weights, c->dtype);
  if (c->op->variant & COUNTS)
    result(c, arg_bool(c, "density") ? density_of(counts, edges) : counts);
  return results(c, edges, c->op->variant & EDGES ? (int)n : 0);
}

static Value histogram(Call *c) { return histogram_of(c, ir_unsqueeze(arg_tensor(c, "self"), -1)); }

static Value histogramdd(Call *c) {
  Value points = arg_tensor(c, "self");
  if (ir_rank(points) < 2)
    return invalid(c, "%s has fewer than two dimensions", ir_type_text(points));
  return histogram_of(c, points);
}

const Op histogram_ops[] = {
    {"aten.bincount.default", bincount, PROMOTE_NONE, INTEGERS},
    {"aten.histc.default", histc, PROMOTE_NONE, FLOATS | INTEGERS},
    {"aten.histogram.bin_ct aten.histogram.bins_tensor", histogram, PROMOTE_SAME, FLOATS,
     .variant = COUNTS | EDGES},
    {"aten.histogramdd.default aten.histogramdd.int_bins aten.histogramdd.TensorList_bins",
     histogramdd, PROMOTE_SAME, FLOATS, .variant = COUNTS | EDGES},
    {"aten._histogramdd_from_bin_cts.default aten._histogramdd_from_bin_tensors.default",
     histogramdd, PROMOTE_SAME, FLOATS, .variant = COUNTS},
    {"aten._histogramdd_bin_edges.default", histogramdd, PROMOTE_SAME, FLOATS, .variant = EDGES},
    {0},
};
