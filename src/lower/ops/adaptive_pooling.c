// Pooling whose windows follow from the size of the output: adaptive and fractional.
#include "lower/ops/backward.h"
#include "lower/ops/pooling.h"

// ---- Adaptive windows

typedef struct {
  Value index;    // [count, widest]. It is -1 beyond the end of a shorter window.
  Value lengths;  // [count]
} Spans;

// Output i covers the inputs from floor(i * n / count) up to ceil((i + 1) * n / count).
static Spans spans_of(Builder *b, Size n, Size count) {
  Value inputs = ir_size(b, HLOW_INT64, n), outputs = ir_size(b, HLOW_INT64, count);
  Value scaled = ir_mul(ir_range(b, HLOW_INT64, count), inputs), start = ir_div(scaled, outputs);
  Value end = ir_div(ir_add(scaled, ir_offset(ir_add(inputs, outputs), -1)), outputs);
  Size widest = size_ceil_div(size_add(n, size_sub(count, 1)), count);
  Value index = ir_add(ir_unsqueeze(start, 1), ir_range(b, HLOW_INT64, widest));
  return (Spans){ir_select(ir_lt(index, ir_unsqueeze(end, 1)), index, ir_like(index, -1)),
                 ir_sub(end, start)};
}

// Splits `dim` into `count` windows and their elements, filling up the shorter ones.
static Value windows(Value x, int dim, Size count, Value fill) {
  Size n = ir_dim(x, dim);
  if (size_is(size_mod(n, count), 0) && !size_is(count, 0))
    return ir_reshape(x,
                      shape_insert(shape_with(ir_shape(x), dim, size_div(n, count)), dim, count));
  Value index = spans_of(x.b, n, count).index, taken = ir_take(x, dim, index);
  Value used = ir_ge(index, ir_like(index, 0));
  return ir_select(ir_broadcast_in(used, ir_shape(taken), AXES(dim, dim + 1)), taken, fill);
}

static Value divide_along(Value x, int dim, Value lengths) {
  return ir_div(x, ir_broadcast_in(ir_convert(lengths, ir_dtype(x)), ir_shape(x), AXES(dim)));
}

// The shape of the result of pooling x.
static Shape pooled_shape(Call *c, Value x) {
  Shape planes = shape_range(ir_shape(x), 0, first_pooled_dim(c, x));
  Shape sizes = arg_spatial(c, "output_size", c->op->variant);
  if (!sizes.rank) invalid(c, "'output_size' is empty");
  for (int d = 0; d < sizes.rank; d++)
    REQUIRE_LE(c, 0, sizes.dims[d], "'output_size' must not be negative");
  return shape_join(planes, sizes);
}

static void require_elements(Call *c, Value x) {
  for (int d = first_pooled_dim(c, x); d < ir_rank(x); d++)
    REQUIRE_LE(c, 1, ir_dim(x, d), "the pooled dimensions must not be empty");
}

static Value adaptive_avg_pool(Call *c) {
  Value x = arg_tensor(c, "self");
  Shape to = pooled_shape(c, x);
  int first = first_pooled_dim(c, x);
  if (size_is(shape_numel(shape_range(to, first, to.rank)), 1))
    return ir_mean_keep(x, axes_range(first, ir_rank(x)));
  require_elements(c, x);
  for (int d = first; d < ir_rank(x); d++) {
    Value sums = ir_reduce(windows(x, d, to.dims[d], ir_like(x, 0)), AXES(d + 1), &SUM);
    x = divide_along(sums, d, spans_of(c->b, ir_dim(x, d), to.dims[d]).lengths);
  }
  return x;
}

static Value adaptive_avg_pool_backward(Call *c) {
  Value x = arg_tensor(c, "self"), grad = arg_tensor(c, "grad_output");
  for (int d = first_pooled_dim(c, x); d < ir_rank(x); d++) {
    Spans spans = spans_of(c->b, ir_dim(x, d), ir_dim(grad, d));
    Value shares = ir_unsqueeze(ir_move_dim(divide_along(grad, d, spans.lengths), d, 0), 1);
    Value zeros = ir_full(c->b, ir_dtype(x), shape_with(ir_shape(grad), d, ir_dim(x, d)), 0);
    grad = ir_scatter(zeros, AXES(d), &spans.index, shares, ir_add);
  }
  require_gradient_shape(c, grad, ir_shape(x));
  return grad;
}

static Value adaptive_max_pool(Call *c) {
  Value x = arg_tensor(c, "self");
  Shape to = pooled_shape(c, x);
  require_elements(c, x);
  int first = first_pooled_dim(c, x);
  Value positions = plane_positions(x, first);
  Reducer largest = largest_with_position(x);
  for (int d = first; d < ir_rank(x); d++) {
    Value pairs[] = {windows(x, d, to.dims[d], largest.identities[0]),
                     windows(positions, d, to.dims[d], largest.identities[1])};
    x = ir_reduce(pairs[0], AXES(d + 1), &MAXIMUM);
    positions = ir_result(ir_reduce_many(pairs, AXES(d + 1), &largest), 1);
  }
  return results(c, VALUES(x, positions));
}

// ---- Fractional windows

// With u random in [0, 1) and alpha = room / (count - 1), window i starts at
// trunc((i + u) * alpha) - trunc(u * alpha), but the last one at `room`. All of it is in u's dtype.
static Value fractional_starts(Value u, Size room, Size count) {
  Builder *b = u.b;
  Value i = ir_range(b, HLOW_INT64, count), last = ir_size(b, HLOW_INT64, size_sub(count, 1));
  Value alpha = ir_div(ir_size(b, ir_dtype(u), room), ir_convert(last, ir_dtype(u)));
  Value start = ir_sub(ir_convert(ir_mul(ir_add(ir_convert(i, ir_dtype(u)), u), alpha), HLOW_INT64),
                       ir_convert(ir_mul(u, alpha), HLOW_INT64));
  return ir_select(ir_eq(i, last), ir_size(b, HLOW_INT64, room), start);
}

// One number for each plane of x and each pooled dimension, in the order of the dimensions.
static Value plane_samples(Call *c, Value x, int first) {
  Value u = cast(arg_tensor(c, "random_samples"), c->dtype);
  Size batch = first == 2 ? ir_dim(x, 0) : size_of(1);
  u = ir_narrow(u, 0, size_of(0), batch);
  if (shape_eq(ir_shape(u), SHAPE(batch, ir_dim(x, first - 1), size_of(c->op->variant))) == NO)
    return invalid(c, "the random samples do not fit %s", ir_type_text(x));
  if (c->op->variant == 2) u = ir_reverse(u, AXES(2));
  return first == 2 ? u : ir_squeeze(u, 0);
}

static Value fractional_max_pool(Call *c) {
  Value x = arg_tensor(c, "self");
  Shape to = pooled_shape(c, x), kernel = arg_spatial(c, "kernel_size", c->op->variant);
  int first = first_pooled_dim(c, x), rank = ir_rank(x);
  Value samples = plane_samples(c, x, first);
  Shape all = shape_join(to, kernel);
  Value indices[SHAPE_CAPACITY], positions = ir_full(c->b, HLOW_INT64, all, 0);
  for (int d = 0; d < first; d++) indices[d] = ir_iota(c->b, HLOW_INT64, all, d);
  for (int d = first, i = 0; d < rank; d++, i++) {
    Size room = size_sub(ir_dim(x, d), kernel.dims[i]);
    REQUIRE_LE(c, 1, kernel.dims[i], "the kernel size must be positive");
    REQUIRE_LE(c, size_sub(to.dims[d], 1), room, "the input is too small for so many windows");
    Value starts =
        fractional_starts(ir_narrow(samples, first, size_of(i), size_of(1)), room, to.dims[d]);
    indices[d] = ir_add(ir_broadcast_in(starts, all, axes_join(axes_range(0, first), AXES(d))),
                        ir_iota(c->b, HLOW_INT64, all, rank + i));
    positions = ir_add(ir_mul(positions, ir_size(c->b, HLOW_INT64, ir_dim(x, d))), indices[d]);
  }
  Reducer largest = largest_with_position(x);
  Value pairs[] = {ir_gather(x, axes_range(0, rank), indices), positions};
  Value best = ir_reduce_many(pairs, axes_range(rank, all.rank), &largest);
  return results(c, VALUES(ir_result(best, 0), ir_result(best, 1)));
}

const Op adaptive_pooling_ops[] = {
    {"aten.adaptive_avg_pool1d.default", adaptive_avg_pool, PROMOTE_SAME, FLOATS, .variant = 1},
    {"aten.adaptive_avg_pool2d.default aten._adaptive_avg_pool2d.default", adaptive_avg_pool,
     PROMOTE_SAME, FLOATS, .variant = 2},
    {"aten.adaptive_avg_pool3d.default aten._adaptive_avg_pool3d.default", adaptive_avg_pool,
     PROMOTE_SAME, FLOATS, .variant = 3},
    {"aten._adaptive_avg_pool2d_backward.default", adaptive_avg_pool_backward, PROMOTE_SAME, FLOATS,
     .variant = 2},
    {"aten._adaptive_avg_pool3d_backward.default", adaptive_avg_pool_backward, PROMOTE_SAME, FLOATS,
     .variant = 3},
    {"aten.adaptive_max_pool1d.default", adaptive_max_pool, PROMOTE_SAME, FLOATS, .variant = 1},
    {"aten.adaptive_max_pool2d.default", adaptive_max_pool, PROMOTE_SAME, FLOATS, .variant = 2},
    {"aten.adaptive_max_pool3d.default", adaptive_max_pool, PROMOTE_SAME, FLOATS, .variant = 3},
    {"aten.fractional_max_pool2d.default", fractional_max_pool, PROMOTE_SAME, FLOATS, .variant = 2},
    {"aten.fractional_max_pool3d.default", fractional_max_pool, PROMOTE_SAME, FLOATS, .variant = 3},
    {0},
};
