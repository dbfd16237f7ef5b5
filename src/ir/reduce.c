// Reductions over dimensions and over windows, and sorting.
#include "ir/internal.h"

static Value zero(Builder *b, DType dtype) { return ir_scalar(b, dtype, 0); }
static Value one(Builder *b, DType dtype) { return ir_scalar(b, dtype, 1); }

const Monoid SUM = {ir_add, zero}, PRODUCT = {ir_mul, one};
const Monoid MAXIMUM = {ir_max, ir_lowest}, MINIMUM = {ir_min, ir_highest};

void ir_combine_binary(const Value *a, const Value *b, Value *out, const void *function) {
  *out = (*(const BinaryFunction *)function)(*a, *b);
}

Region *ir_combining_region(const Value *xs, const Reducer *reducer) {
  Builder *b = xs[0].b;
  size_t n = reducer->count;
  Region *region = ir_open(b, true);
  Value *scalars = NEW_ARRAY(b->arena, Value, 3 * n);
  for (size_t i = 0; i < 2 * n; i++) scalars[i] = ir_parameter(b, ir_dtype(xs[i % n]), (Shape){0});
  reducer->combine(scalars, scalars + n, scalars + 2 * n, reducer->context);
  ir_close(b, scalars + 2 * n, reducer->count);
  return region;
}

static bool same_shapes(const Value *xs, int count) {
  for (int i = 1; i < count; i++)
    if (shape_eq(ir_shape(xs[0]), ir_shape(xs[i])) == NO)
      ir_fail(xs[0].b, HLOW_INTERNAL, "%s and %s differ in shape", ir_type_text(xs[0]),
              ir_type_text(xs[i]));
  return !xs[0].b->status;
}

// Completes `node` with the operands, identities and body of a reduction, and emits it.
static Value emit_reduction(Node node, const Value *xs, const Reducer *reducer, Shape shape) {
  Builder *b = xs[0].b;
  int n = reducer->count;
  Value *operands = NEW_ARRAY(b->arena, Value, 2 * (size_t)n);
  const Type **types = NEW_ARRAY(b->arena, const Type *, n);
  for (int i = 0; i < n; i++) {
    ir_check_dtypes(xs[i], reducer->identities[i], "a reduction");
    operands[i] = xs[i];
    operands[n + i] = reducer->identities[i];
    types[i] = ir_intern_type(b, ir_dtype(xs[i]), shape);
  }
  if (!same_shapes(xs, n)) return ir_poison(b);
  if (ir_is_empty(xs[0]) || shape_is_empty(shape)) {
    for (int i = 0; i < n; i++) operands[i] = ir_broadcast(reducer->identities[i], shape);
    return ir_tuple(operands, n);
  }
  node.operands = operands;
  node.operand_count = 2 * n;
  node.types = types;
  node.type_count = n;
  node.regions[node.region_count++] = ir_combining_region(xs, reducer);
  return ir_emit(b, node);
}

static Value reduce(const Value *xs, Axes dims, const Reducer *reducer, const Monoid *monoid) {
  Builder *b = xs[0].b;
  if (!ir_check_dims(xs[0], dims, "reduce")) return ir_poison(b);
  if (!dims.count) return ir_tuple(xs, reducer->count);
  int rank = ir_rank(xs[0]);
  Axes ascending = axes_others(axes_others(dims, rank), rank);
  Node node = {IR_REDUCE, ATTRIBUTES(ir_axes(b, ascending)), .detail = monoid};
  return emit_reduction(node, xs, reducer, shape_drop(ir_shape(xs[0]), dims));
}

Value ir_reduce_many(const Value *xs, Axes dims, const Reducer *reducer) {
  return reduce(xs, dims, reducer, NULL);
}

Value ir_reduce(Value x, Axes dims, const Monoid *monoid) {
  Value identity = monoid->identity(x.b, ir_dtype(x));
  return reduce(&x, dims, &(Reducer){1, &identity, ir_combine_binary, &monoid->combine}, monoid);
}

Value ir_keep_dims(Value reduced, Axes dims) {
  Shape shape = {0};
  for (int d = 0, next = 0; d < ir_rank(reduced) + dims.count; d++)
    shape_push(&shape, axes_has(dims, d) ? size_of(1) : ir_dim(reduced, next++));
  return ir_reshape(reduced, shape);
}

Value ir_reduce_keep(Value x, Axes dims, const Monoid *monoid) {
  return ir_keep_dims(ir_reduce(x, dims, monoid), dims);
}

Value ir_mean_keep(Value x, Axes dims) {
  Value count = ir_size(x.b, ir_dtype(x), shape_numel(shape_pick(ir_shape(x), dims)));
  return ir_keep_dims(ir_div(ir_reduce(x, dims, &SUM), count), dims);
}

// ---- Windows

Window ir_unit_window(int rank) {
  Shape ones = shape_filled(rank, 1), zeros = shape_filled(rank, 0);
  return (Window){ones, ones, ones, zeros, zeros};
}

Window ir_window_of(Value x) {
  return (Window){ir_attribute(x, 0), ir_attribute(x, 1), ir_attribute(x, 2), ir_attribute(x, 3),
                  ir_attribute(x, 4)};
}

Size ir_window_count(Builder *b, Size padded, Size size, Size stride, Size dilation) {
  Size span = size_add(size_mul(size_sub(size, 1), dilation), 1);
  return ir_at_least_zero(b, size_add(size_div(size_sub(padded, span), stride), 1));
}

static Value reduce_window(const Value *xs, const Window *w, const Reducer *reducer,
                           const Monoid *monoid) {
  Builder *b = xs[0].b;
  Shape shape = ir_shape(xs[0]);
  if (w->sizes.rank != shape.rank) return ir_fail(b, HLOW_INTERNAL, "a window has the wrong rank");
  for (int d = 0; d < shape.rank; d++) {
    Size size = w->sizes.dims[d], stride = w->strides.dims[d], dilation = w->dilations.dims[d];
    if (size_lt(size_min(size, size_min(stride, dilation)), 1) == YES)
      return ir_fail(b, HLOW_INVALID, "a window's size, stride and dilation must be positive");
    Size padded = size_add(shape.dims[d], size_add(w->low.dims[d], w->high.dims[d]));
    shape.dims[d] = ir_window_count(xs[0].b, padded, size, stride, dilation);
  }
  Node node = {IR_REDUCE_WINDOW, .detail = monoid,
               ATTRIBUTES(ir_sizes(b, w->sizes), ir_sizes(b, w->strides), ir_sizes(b, w->dilations),
                          ir_sizes(b, w->low), ir_sizes(b, w->high))};
  return emit_reduction(node, xs, reducer, shape);
}

Value ir_reduce_window_many(const Value *xs, const Window *window, const Reducer *reducer) {
  return reduce_window(xs, window, reducer, NULL);
}

Value ir_reduce_window(Value x, const Window *window, const Monoid *monoid) {
  Value identity = monoid->identity(x.b, ir_dtype(x));
  Reducer reducer = {1, &identity, ir_combine_binary, &monoid->combine};
  return reduce_window(&x, window, &reducer, monoid);
}

// XLA knows this shape of window, and computes it in about linear time.
Value ir_scan(Value x, int dim, const Monoid *monoid) {
  if (!ir_check_dims(x, AXES(dim), "scan") || size_le(ir_dim(x, dim), 1) == YES) return x;
  Window window = ir_unit_window(ir_rank(x));
  window.sizes.dims[dim] = ir_dim(x, dim);
  window.low.dims[dim] = size_sub(ir_dim(x, dim), 1);
  return ir_reduce_window(x, &window, monoid);
}

// ---- Sorting

Value ir_sort(const Value *xs, int count, int dim, Before before, const void *context) {
  Builder *b = xs[0].b;
  if (!ir_check_dims(xs[0], AXES(dim), "sort") || !same_shapes(xs, count)) return ir_poison(b);
  if (ir_is_empty(xs[0]) || size_is(ir_dim(xs[0], dim), 1)) return ir_tuple(xs, count);
  const Type **types = NEW_ARRAY(b->arena, const Type *, count);
  Value *first = NEW_ARRAY(b->arena, Value, count), *second = NEW_ARRAY(b->arena, Value, count);
  Region *comparison = ir_open(b, true);
  for (int i = 0; i < count; i++) {
    types[i] = ir_type(xs[i]);
    first[i] = ir_parameter(b, ir_dtype(xs[i]), (Shape){0});
    second[i] = ir_parameter(b, ir_dtype(xs[i]), (Shape){0});
  }
  ir_close(b, VALUES(before(first, second, context)));
  return ir_emit(
      b, (Node){IR_SORT, .operands = xs, .operand_count = count, ATTRIBUTES(ir_one_int(b, dim)),
                .types = types, .type_count = count, .regions = {comparison}, .region_count = 1});
}
