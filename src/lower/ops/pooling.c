// Pooling over the last one to three dimensions. A row's variant is their number.
#include "lower/rule.h"

static int first_spatial(Call *c, Value x) {
  int first = ir_rank(x) - c->op->variant;
  if (first != 1 && first != 2)
    invalid(c, "pooling over %d dimension(s) cannot take %s", c->op->variant, ir_type_text(x));
  return failed(c) ? ir_rank(x) : first;
}

// ---- Windows of one size

static Window pooling_window(Call *c, Value x) {
  int count = c->op->variant, first = first_spatial(c, x);
  Shape sizes = arg_spatial(c, "kernel_size", count), strides = arg_spatial(c, "stride", count);
  Shape padding = arg_spatial(c, "padding", count), dilations = arg_spatial(c, "dilation", count);
  Window w = ir_unit_window(ir_rank(x));
  for (int d = first, i = 0; d < ir_rank(x); d++, i++) {
    Size size = w.sizes.dims[d] = sizes.dims[i], pad = w.low.dims[d] = padding.dims[i];
    Size stride = w.strides.dims[d] = strides.rank ? strides.dims[i] : size;
    if (dilations.rank) w.dilations.dims[d] = dilations.dims[i];
    Size span = size_add(size_mul(size_sub(size, 1), w.dilations.dims[d]), 1);
    REQUIRE_LE(c, 0, pad, "the padding must not be negative");
    REQUIRE_LE(c, pad, size_div(span, 2), "the padding must be at most half the window");

    // ceil_mode adds a window that overhangs the end, unless it would start in the padding.
    Size start = size_add(ir_dim(x, d), pad), room = size_sub(size_add(start, pad), span);
    Size last = arg_bool(c, "ceil_mode")
                    ? size_min(size_ceil_div(room, stride), size_div(size_sub(start, 1), stride))
                    : size_div(room, stride);
    REQUIRE_LE(c, 0, last, "the window is larger than the padded input");
    w.high.dims[d] = size_max(size_sub(size_add(size_mul(last, stride), span), start), 0);
  }
  return w;
}

static Value max_pool(Call *c) {
  Value x = arg_tensor(c, "self");
  Window window = pooling_window(c, x);
  return ir_reduce_window(x, &window, &MAXIMUM);
}

// Of (value, position) pairs: the largest value's first position, but the last NaN's.
static void keep_largest(const Value *a, const Value *b, Value *out, const void *context) {
  (void)context;
  Value earlier = ir_lt(a[1], b[1]);
  Value larger = ir_or(ir_gt(a[0], b[0]), ir_and(ir_eq(a[0], b[0]), earlier));
  Value wins = ir_select(ir_is_nan(a[0]), ir_not(ir_and(ir_is_nan(b[0]), earlier)), larger);
  for (int i = 0; i < 2; i++) out[i] = ir_select(wins, a[i], b[i]);
}

static Value max_pool_with_indices(Call *c) {
  Value x = arg_tensor(c, "self");
  Window window = pooling_window(c, x);
  Shape plane = shape_range(ir_shape(x), first_spatial(c, x), ir_rank(x));
  Value positions = ir_reshape(ir_range(c->b, HLOW_INT64, shape_numel(plane)), plane);
  Value identities[] = {ir_lowest(c->b, ir_dtype(x)), ir_highest(c->b, HLOW_INT64)};
  Value best = ir_reduce_window_many((Value[]){x, ir_broadcast(positions, ir_shape(x))}, &window,
                                     &(Reducer){2, identities, keep_largest});
  return results(c, VALUES(max_pool(c), ir_result(best, 1)));
}

// ---- Windows that adapt to the output's size

// Output i averages the inputs from floor(i * n / count) up to ceil((i + 1) * n / count).
static Value adaptive_average(Value x, int dim, Size count) {
  Builder *b = x.b;
  Size n = ir_dim(x, dim);
  if (size_is(size_mod(n, count), 0)) {
    Size width = size_div(n, count);
    Value split = ir_reshape(x, shape_insert(shape_with(ir_shape(x), dim, width), dim, count));
    return ir_squeeze(ir_mean_keep(split, AXES(dim + 1)), dim + 1);
  }
  Shape pairs = SHAPE(count, n), spread = shape_insert(ir_shape(x), dim, count);
  Value inputs = ir_size(b, HLOW_INT64, n), outputs = ir_size(b, HLOW_INT64, count);
  Value i = ir_mul(ir_iota(b, HLOW_INT64, pairs, 0), inputs);
  Value j = ir_mul(ir_iota(b, HLOW_INT64, pairs, 1), outputs);
  Value inside = ir_and(ir_lt(i, ir_add(j, outputs)), ir_lt(j, ir_add(i, inputs)));
  Value kept = ir_select(ir_broadcast_in(inside, spread, AXES(dim, dim + 1)), ir_unsqueeze(x, dim),
                         ir_like(x, 0));
  Value widths = ir_reduce(ir_convert(inside, ir_dtype(x)), AXES(1), &SUM);
  Value sums = ir_reduce(kept, AXES(dim + 1), &SUM);
  return ir_div(sums, ir_broadcast_in(widths, ir_shape(sums), AXES(dim)));
}

static Value adaptive_avg_pool(Call *c) {
  Value x = arg_tensor(c, "self");
  int first = first_spatial(c, x);
  Shape counts = arg_spatial(c, "output_size", c->op->variant);
  if (size_is(shape_numel(counts), 1)) return ir_mean_keep(x, axes_range(first, ir_rank(x)));
  for (int d = first; d < ir_rank(x); d++) {
    Size count = counts.dims[d - first];
    x = size_is(count, 0) ? ir_narrow(x, d, count, count) : adaptive_average(x, d, count);
  }
  return x;
}

const Op pooling_ops[] = {
    {"aten.max_pool1d.default", max_pool, PROMOTE_SAME, REALS, .variant = 1},
    {"aten.max_pool2d.default", max_pool, PROMOTE_SAME, REALS, .variant = 2},
    {"aten.max_pool3d.default", max_pool, PROMOTE_SAME, REALS, .variant = 3},
    {"aten.max_pool1d_with_indices.default", max_pool_with_indices, PROMOTE_SAME, REALS,
     .variant = 1},
    {"aten.max_pool2d_with_indices.default", max_pool_with_indices, PROMOTE_SAME, REALS,
     .variant = 2},
    {"aten.max_pool3d_with_indices.default", max_pool_with_indices, PROMOTE_SAME, REALS,
     .variant = 3},
    {"aten.adaptive_avg_pool1d.default", adaptive_avg_pool, PROMOTE_SAME, FLOATS, .variant = 1},
    {"aten.adaptive_avg_pool2d.default aten._adaptive_avg_pool2d.default", adaptive_avg_pool,
     PROMOTE_SAME, FLOATS, .variant = 2},
    {"aten.adaptive_avg_pool3d.default aten._adaptive_avg_pool3d.default", adaptive_avg_pool,
     PROMOTE_SAME, FLOATS, .variant = 3},
    {0},
};
