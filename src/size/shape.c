// Lists of sizes and of dimension numbers.
#include "size/shape.h"

#include "base/text.h"

static bool in_shape(const Shape *shape, int dim) { return dim >= 0 && dim < shape->rank; }

void shape_push(Shape *shape, Size size) {
  if (shape->rank < SHAPE_CAPACITY) shape->dims[shape->rank++] = size;
}

Shape shape_of(const int64_t *dims, int rank) {
  Shape shape = {0};
  for (int d = 0; d < rank; d++) shape_push(&shape, size_of(dims[d]));
  return shape;
}

Shape shape_filled(int rank, int64_t value) {
  Shape shape = {0};
  for (int d = 0; d < rank; d++) shape_push(&shape, size_of(value));
  return shape;
}

Shape shape_join(Shape a, Shape b) {
  for (int d = 0; d < b.rank; d++) shape_push(&a, b.dims[d]);
  return a;
}

Shape shape_range(Shape shape, int begin, int end) {
  Shape part = {0};
  for (int d = begin; d < end; d++)
    if (in_shape(&shape, d)) shape_push(&part, shape.dims[d]);
  return part;
}

Shape shape_with(Shape shape, int dim, Size size) {
  if (in_shape(&shape, dim)) shape.dims[dim] = size;
  return shape;
}

Shape shape_insert(Shape shape, int dim, Size size) {
  Shape front = shape_range(shape, 0, dim);
  shape_push(&front, size);
  return shape_join(front, shape_range(shape, dim, shape.rank));
}

Shape shape_pick(Shape shape, Axes axes) {
  Shape picked = {0};
  for (int i = 0; i < axes.count; i++)
    shape_push(&picked, in_shape(&shape, axes.at[i]) ? shape.dims[axes.at[i]] : size_of(1));
  return picked;
}

Shape shape_drop(Shape shape, Axes axes) {
  return shape_pick(shape, axes_others(axes, shape.rank));
}

Size shape_numel(Shape shape) {
  Size count = size_of(1);
  for (int d = 0; d < shape.rank; d++) count = size_mul(count, shape.dims[d]);
  return count;
}

bool shape_is_empty(Shape shape) {
  for (int d = 0; d < shape.rank; d++)
    if (size_is(shape.dims[d], 0)) return true;
  return false;
}

bool shape_is_constant(Shape shape) {
  for (int d = 0; d < shape.rank; d++)
    if (!size_is_constant(shape.dims[d])) return false;
  return true;
}

Truth shape_eq(Shape a, Shape b) {
  Truth all = a.rank == b.rank ? YES : NO;
  for (int d = 0; d < a.rank && all != NO; d++) {
    Truth same = size_eq(a.dims[d], b.dims[d]);
    if (same != YES) all = same;
  }
  return all;
}

bool shape_broadcast(Shape a, Shape b, Shape *out) {
  const Shape *shorter = a.rank < b.rank ? &a : &b;
  *out = a.rank < b.rank ? b : a;
  for (int d = 0; d < shorter->rank; d++) {
    Size other = shorter->dims[d], *size = &out->dims[out->rank - shorter->rank + d];
    if (size_is(other, 1)) continue;
    if (!size_is(*size, 1) && size_eq(*size, other) == NO) return false;
    *size = size_is(*size, 1) ? other : size_broadcast(*size, other);
  }
  return true;
}

Shape shape_dense_strides(Shape shape) {
  Shape strides = shape;
  Size stride = size_of(1);
  for (int d = shape.rank - 1; d >= 0; d--) {
    strides.dims[d] = stride;
    if (!size_is(shape.dims[d], 0)) stride = size_mul(stride, shape.dims[d]);
  }
  return strides;
}

const char *shape_text(Arena *arena, Shape shape) {
  Text text = {.arena = arena};
  text_add(&text, "[");
  for (int d = 0; d < shape.rank; d++) {
    if (d) text_add(&text, ", ");
    text_add(&text, size_text(arena, shape.dims[d]));
  }
  text_add(&text, "]");
  return text_string(&text);
}

void axes_push(Axes *axes, int axis) {
  if (axes->count < SHAPE_CAPACITY) axes->at[axes->count++] = axis;
}

Axes axes_range(int begin, int end) {
  Axes axes = {0};
  for (int d = begin; d < end; d++) axes_push(&axes, d);
  return axes;
}

Axes axes_join(Axes a, Axes b) {
  for (int i = 0; i < b.count; i++) axes_push(&a, b.at[i]);
  return a;
}

int axes_find(Axes axes, int axis) {
  for (int i = 0; i < axes.count; i++)
    if (axes.at[i] == axis) return i;
  return -1;
}

bool axes_has(Axes axes, int axis) { return axes_find(axes, axis) >= 0; }

Axes axes_others(Axes axes, int rank) {
  Axes others = {0};
  for (int d = 0; d < rank; d++)
    if (!axes_has(axes, d)) axes_push(&others, d);
  return others;
}

Axes axes_inverse(Axes permutation) {
  Axes inverse = {0};
  for (int d = 0; d < permutation.count; d++) axes_push(&inverse, axes_find(permutation, d));
  return inverse;
}

bool axes_equal(Axes a, Axes b) {
  bool equal = a.count == b.count;
  for (int i = 0; equal && i < a.count; i++) equal = a.at[i] == b.at[i];
  return equal;
}

bool axes_valid(Axes axes, int rank) {
  for (int i = 0; i < axes.count; i++)
    if (axes.at[i] < 0 || axes.at[i] >= rank || axes_find(axes, axes.at[i]) != i) return false;
  return true;
}
