// Reductions over consecutive segments of one dimension, and their gradient.
#include "lower/math/elementary.h"
#include "lower/ops/reduction.h"
#include "lower/ops/sort.h"

// Where each segment starts along the last dimension, and then where the last one ends.
static Value segment_offsets(Call *c, int axis, Size size) {
  bool by_length = !arg_given(c, "offsets");
  Value given = arg_tensor(c, by_length ? "lengths" : "offsets");
  if (!ir_present(given) || !ir_dtype_in(given, INTEGERS) || ir_rank(given) != axis + 1)
    return invalid(c, "segments need integer lengths or offsets whose last dimension is the axis");
  given = ir_convert(given, HLOW_INT64);
  if (!by_length) return given;
  if (arg_given(c, "unsafe") && !arg_bool(c, "unsafe")) {
    check(c, at_least(given, 0), "a segment's length must not be negative");
    check(c, ir_eq(sum_over(given, AXES(axis)), ir_size(c->b, HLOW_INT64, size)),
          "the segments' lengths must sum to the size of the axis");
  }
  return ir_pad_dim(ir_scan(given, axis, &SUM), ir_like(given, 0), axis, size_of(1), size_of(0));
}

typedef struct {
  const Monoid *monoid;
  bool is_mean;
  Axes leading;                   // The axis and the dimensions before it.
  Value indices[SHAPE_CAPACITY];  // Of each element's segment, along those.
  Shape shape;                    // Of the result.
  Value lengths;                  // In that shape and the data's dtype.
} Segments;

static bool read_segments(Call *c, Value x, Segments *s) {
  static const Monoid *const monoids[] = {&SUM,     &SUM,     &PRODUCT, &MAXIMUM,
                                          &MAXIMUM, &MINIMUM, &MINIMUM};
  int how = arg_choice(c, "reduce", "mean sum prod max amax min amin");
  if (arg_given(c, "indices")) invalid(c, "PyTorch does not reduce segments by indices");
  int axis = arg_dim(c, "axis", ir_rank(x));
  Value offsets = segment_offsets(c, axis, ir_dim(x, axis));
  Size count = size_sub(ir_dim(offsets, axis), 1);
  Shape positions = shape_range(ir_shape(x), 0, axis + 1);
  if (shape_eq(ir_shape(offsets), shape_with(positions, axis, size_add(count, 1))) == NO)
    invalid(c, "the segments and the data differ in their leading dimensions");
  if (failed(c)) return false;

  *s = (Segments){monoids[how], how == 0, axes_range(0, axis + 1),
                  .shape = shape_with(ir_shape(x), axis, count)};
  for (int d = 0; d <= axis; d++) s->indices[d] = ir_iota(c->b, HLOW_INT64, positions, d);
  s->indices[axis] = ir_offset(count_before(offsets, s->indices[axis], true), -1);
  Value lengths = ir_sub(ir_narrow(offsets, axis, size_of(1), count),
                         ir_narrow(offsets, axis, size_of(0), count));
  s->lengths = ir_broadcast_in(cast(lengths, c->compute), s->shape, s->leading);
  return true;
}

static Value totals(const Segments *s, Value x, Value initial, const Monoid *monoid) {
  return ir_scatter(ir_broadcast(initial, s->shape), s->leading, s->indices, x, monoid->combine);
}

static Value initial_value(Call *c, const Segments *s, Value x) {
  return arg_given(c, "initial") ? arg_scalar(c, "initial", x)
                                 : s->monoid->identity(c->b, c->compute);
}

static Value segment_reduce(Call *c) {
  Value x = arg_tensor(c, "data");
  Segments s;
  if (!read_segments(c, x, &s)) return x;
  Value all = totals(&s, x, initial_value(c, &s, x), s.monoid);
  if (!s.is_mean) return all;
  // An empty segment's mean is the initial value, or else 0 / 0.
  return ir_div(all, arg_given(c, "initial") ? ir_max(s.lengths, ir_like(x, 1)) : s.lengths);
}

// ---- The gradient

// For each element, its segment's entry.
static Value spread(const Segments *s, Value entries) {
  return ir_gather(entries, s->leading, s->indices);
}

// For each element, how many in its segment meet the condition.
static Value how_many(const Segments *s, Value condition, Value like) {
  return spread(s, totals(s, ir_convert(condition, ir_dtype(like)), ir_like(like, 0), &SUM));
}

// The product of the other elements. Zeros and NaN cannot be divided out, so they are counted.
static Value product_of_others(Call *c, const Segments *s, Value x, Value products) {
  Value is_zero = equals(x, 0), is_nan = ir_is_nan(x), odd = ir_or(is_zero, is_nan);
  Value rest = spread(s, totals(s, constant_if(odd, 1, x), initial_value(c, s, x), &PRODUCT));
  Value zero = ir_gt(how_many(s, is_zero, x), ir_convert(is_zero, ir_dtype(x)));
  Value nan = ir_gt(how_many(s, is_nan, x), ir_convert(is_nan, ir_dtype(x)));
  rest = ir_mul(rest, constant_if(nan, NAN, constant_if(zero, 0, ir_like(x, 1))));
  return ir_select(odd, rest, ir_div(products, x));
}

static Value segment_reduce_backward(Call *c) {
  Value x = arg_tensor(c, "data");
  Segments s;
  if (!read_segments(c, x, &s)) return x;
  Value grad = spread(&s, arg_tensor(c, "grad")), y = spread(&s, arg_tensor(c, "output"));
  if (s.is_mean) grad = ir_div(grad, spread(&s, s.lengths));
  if (s.monoid == &PRODUCT) grad = ir_mul(grad, product_of_others(c, &s, x, y));
  if (s.monoid == &MAXIMUM || s.monoid == &MINIMUM) {
    Value wins = ir_or(ir_is_nan(x), ir_eq(x, y));
    // PyTorch shares a gradient among ties only if it is positive.
    grad = ir_select(above(grad, 0), ir_div(grad, how_many(&s, wins, x)), grad);
    grad = constant_if(ir_not(wins), 0, grad);
  }
  int axis = s.leading.count - 1;
  Value segment = ir_broadcast_in(s.indices[axis], ir_shape(x), s.leading);
  Value past = ir_ge(segment, ir_size(c->b, ir_dtype(segment), s.shape.dims[axis]));
  return constant_if(ir_or(below(segment, 0), past), 0, grad);
}

const Op segment_ops[] = {
    {"aten.segment_reduce.default", segment_reduce, PROMOTE_SAME, FLOATS, "data"},
    {"aten._segment_reduce_backward.default", segment_reduce_backward, PROMOTE_SAME, FLOATS,
     "grad output data"},
    {0},
};
