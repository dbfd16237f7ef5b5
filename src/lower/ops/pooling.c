// Pooling over windows of one size, its gradients, and unpooling.
#include "lower/ops/pooling.h"

#include "lower/ops/backward.h"

int first_pooled_dim(Call *c, Value x) {
  int first = ir_rank(x) - c->op->variant;
  if (first != 1 && first != 2)
    invalid(c, "pooling over %d dimension(s) cannot take %s", c->op->variant, ir_type_text(x));
  return failed(c) ? ir_rank(x) : first;
}

static Window pooling_window(Call *c, Value x) {
  int count = c->op->variant, first = first_pooled_dim(c, x);
  Shape sizes = arg_spatial(c, "kernel_size", count), strides = arg_spatial(c, "stride", count);
  Shape padding = arg_spatial(c, "padding", count), dilations = arg_spatial(c, "dilation", count);
  Window w = ir_unit_window(ir_rank(x));
  for (int d = first, i = 0; d < ir_rank(x); d++, i++) {
    Size size = w.sizes.dims[d] = sizes.dims[i], pad = w.low.dims[d] = padding.dims[i];
    Size stride = w.strides.dims[d] = strides.rank ? strides.dims[i] : size;
    if (dilations.rank) w.dilations.dims[d] = dilations.dims[i];
    Size span = size_add(size_mul(size_sub(size, 1), w.dilations.dims[d]), 1);
    REQUIRE_LE(c, 0, pad, "the padding must not be negative");
    REQUIRE_LE(c, pad, size_div(size, 2), "the padding must be at most half the kernel size");

    // ceil_mode adds a window that overhangs the end, unless it would start in the padding.
    Size start = size_add(ir_dim(x, d), pad), room = size_sub(size_add(start, pad), span);
    Size last = arg_bool(c, "ceil_mode")
                    ? size_min(size_ceil_div(room, stride), size_div(size_sub(start, 1), stride))
                    : size_div(room, stride);
    REQUIRE_LE(c, 0, last, "the window is larger than the padded input");
    w.high.dims[d] = size_max(size_sub(size_add(size_mul(last, stride), span), start), 0);
    // The most that this can be gives as many windows, and a formula whose bounds stay tight.
    if (!size_is_constant(w.high.dims[d]))
      w.high.dims[d] =
          arg_bool(c, "ceil_mode") ? size_sub(size_min(size_add(pad, stride), span), 1) : pad;
  }
  return w;
}

// ---- Maxima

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

Reducer largest_with_position(Value x) {
  // Past every position, and if it can be, small enough for text to hold it in int32.
  Value nowhere = ir_int(x.b, HLOW_INT64, size_range(size_max(ir_numel(x), 1 << 30)).max);
  Value identities[] = {ir_lowest(x.b, ir_dtype(x)), nowhere};
  return (Reducer){2, COPY_ARRAY(x.b->arena, Value, identities, 2), keep_largest};
}

Value plane_positions(Value x, int first) {
  Shape plane = shape_range(ir_shape(x), first, ir_rank(x));
  Value positions = ir_reshape(ir_range(x.b, HLOW_INT64, shape_numel(plane)), plane);
  return ir_broadcast(positions, ir_shape(x));
}

static Value max_pool_with_indices(Call *c) {
  Value x = arg_tensor(c, "self"), positions = plane_positions(x, first_pooled_dim(c, x));
  Window window = pooling_window(c, x);
  Reducer largest = largest_with_position(x);
  Value best = ir_reduce_window_many((Value[]){x, positions}, &window, &largest);
  return results(c, VALUES(max_pool(c), ir_result(best, 1)));
}

static Shape flat_planes(Shape shape, int first) {
  Size area = shape_numel(shape_range(shape, first, shape.rank));
  return shape_insert(shape_range(shape, 0, first), first, area);
}

// Zeros of that shape, with each of `values` put where the call's indices say in its plane.
static Value put_in_planes(Call *c, Shape shape, Value values, BinaryFunction combine) {
  int first = first_pooled_dim(c, values);
  Value indices = arg_tensor(c, "indices");
  if (ir_dtype(indices) != HLOW_INT64 || shape_eq(ir_shape(indices), ir_shape(values)) == NO ||
      shape_eq(shape_range(shape, 0, first), shape_range(ir_shape(values), 0, first)) == NO)
    return invalid(c, "the indices %s cannot place %s in a tensor of shape %s",
                   ir_type_text(indices), ir_type_text(values), shape_text(c->b->arena, shape));
  Shape from = flat_planes(ir_shape(values), first), to = flat_planes(shape, first);
  indices = checked_index(c, ir_reshape(indices, from), to.dims[first], false);
  Value zeros = ir_full(c->b, ir_dtype(values), to, 0);
  return ir_reshape(ir_put_along(zeros, first, indices, ir_reshape(values, from), combine), shape);
}

static Value max_pool_backward(Call *c) {
  return put_in_planes(c, ir_shape(arg_tensor(c, "self")), arg_tensor(c, "grad_output"), ir_add);
}

static Value max_unpool(Call *c) {
  Value x = arg_tensor(c, "self");
  Shape planes = shape_range(ir_shape(x), 0, first_pooled_dim(c, x));
  return put_in_planes(c, shape_join(planes, arg_spatial(c, "output_size", c->op->variant)), x,
                       NULL);
}

// ---- Averages

// How many elements each of `count` windows along dimension d averages. What ceil_mode adds beyond
// the padding never counts.
static Value window_lengths(Call *c, const Window *w, int d, Size n, Size count) {
  Size margin = arg_bool(c, "count_include_pad") ? w->low.dims[d] : size_of(0);
  Value size = ir_size(c->b, HLOW_INT64, w->sizes.dims[d]);
  if (size_le(size_max(w->low.dims[d], w->high.dims[d]), margin) == YES) return size;
  Value start =
      ir_mul(ir_range(c->b, HLOW_INT64, count), ir_size(c->b, HLOW_INT64, w->strides.dims[d]));
  start = ir_add(start, ir_size(c->b, HLOW_INT64, size_sub(margin, w->low.dims[d])));
  Value end =
      ir_min(ir_add(start, size), ir_size(c->b, HLOW_INT64, size_add(n, size_mul(margin, 2))));
  return ir_sub(end, ir_max(start, ir_like(start, 0)));
}

// Divides y, which has one element for each window of x, by the windows' sizes.
static Value per_element(Call *c, Value y, Value x, const Window *w) {
  if (arg_given(c, "divisor_override")) {
    if (size_is(arg_size(c, "divisor_override"), 0)) return invalid(c, "the divisor must not be 0");
    return ir_div(y, arg_scalar(c, "divisor_override", y));
  }
  Value divisor = ir_int(c->b, HLOW_INT64, 1);
  for (int d = first_pooled_dim(c, x); d < ir_rank(x); d++) {
    if (ir_rank(divisor)) divisor = ir_unsqueeze(divisor, -1);
    divisor = ir_mul(divisor, window_lengths(c, w, d, ir_dim(x, d), ir_dim(y, d)));
  }
  return ir_div(y, ir_convert(divisor, ir_dtype(y)));
}

static Value avg_pool(Call *c) {
  Value x = arg_tensor(c, "self");
  if (ir_dtype_in(x, INTEGERS) && ir_dtype(x) != HLOW_INT64)
    return invalid(c, "PyTorch does not define this operator for %s", hlow_dtype_name(c->dtype));
  Window window = pooling_window(c, x);
  return per_element(c, ir_reduce_window(x, &window, &SUM), x, &window);
}

// Each window's share goes where the window starts. An input then sums the shares that lie less
// than a window before it.
static Value avg_pool_backward(Call *c) {
  Value x = arg_tensor(c, "self"), grad = arg_tensor(c, "grad_output");
  Window w = pooling_window(c, x), back = ir_unit_window(ir_rank(x));
  require_gradient_shape(c, grad, ir_shape(ir_reduce_window(x, &w, &SUM)));
  Shape low = {0}, high = {0}, gaps = {0};
  for (int d = 0; d < ir_rank(x); d++) {
    Size last = size_sub(size_mul(size_sub(ir_dim(grad, d), 1), w.strides.dims[d]), w.low.dims[d]);
    shape_push(&low, size_sub(size_sub(w.sizes.dims[d], 1), w.low.dims[d]));
    shape_push(&high, size_sub(size_sub(ir_dim(x, d), 1), last));
    shape_push(&gaps, size_sub(w.strides.dims[d], 1));
  }
  back.sizes = w.sizes;
  Value shares = ir_pad(per_element(c, grad, x, &w), ir_like(grad, 0), low, high, gaps);
  return ir_reduce_window(shares, &back, &SUM);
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
    {"aten.avg_pool1d.default", avg_pool, PROMOTE_SAME, REALS, .variant = 1},
    {"aten.avg_pool2d.default", avg_pool, PROMOTE_SAME, REALS, .variant = 2},
    {"aten.avg_pool3d.default", avg_pool, PROMOTE_SAME, REALS, .variant = 3},
    {"aten.avg_pool2d_backward.default", avg_pool_backward, PROMOTE_SAME, REALS, .variant = 2},
    {"aten.avg_pool3d_backward.default", avg_pool_backward, PROMOTE_SAME, REALS, .variant = 3},
    {"aten.max_pool2d_with_indices_backward.default aten.adaptive_max_pool2d_backward.default "
     "aten.fractional_max_pool2d_backward.default",
     max_pool_backward, PROMOTE_NONE, FLOATS, .variant = 2},
    {"aten.max_pool3d_with_indices_backward.default aten.adaptive_max_pool3d_backward.default "
     "aten.fractional_max_pool3d_backward.default",
     max_pool_backward, PROMOTE_NONE, FLOATS, .variant = 3},
    {"aten.max_unpool2d.default", max_unpool, PROMOTE_NONE, FLOATS, .variant = 2},
    {"aten.max_unpool3d.default", max_unpool, PROMOTE_NONE, FLOATS, .variant = 3},
    {0},
};
