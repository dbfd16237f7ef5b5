// PyTorch's rules about strides.
#include "size/layout.h"

Shape layout_strides(Shape shape, Axes order) {
  return shape_pick(shape_dense_strides(shape_pick(shape, order)), axes_inverse(order));
}

// Whether dimension a lies further out in memory than b. A broadcast dimension has no opinion.
static Truth outside_of(const Shape *shape, const Shape *strides, int a, int b) {
  Size p = strides->dims[a], q = strides->dims[b];
  if (size_is(p, 0) || size_is(q, 0)) return UNKNOWN;
  if (size_is(p, q)) return size_lt(shape->dims[b], shape->dims[a]) == YES ? YES : UNKNOWN;
  return size_le(q, p) == YES ? YES : size_le(p, q) == YES ? NO : UNKNOWN;
}

// An insertion sort from the innermost dimension out, which looks past undecided pairs.
Axes layout_order(Shape shape, Shape strides) {
  Axes order = axes_range(0, shape.rank);
  for (int i = shape.rank - 2; i >= 0; i--) {
    for (int moving = i, k = i + 1; k < shape.rank; k++) {
      int inner = order.at[k];
      Truth swap = outside_of(&shape, &strides, inner, order.at[moving]);
      if (swap == NO) break;
      if (swap == UNKNOWN) continue;
      order.at[k] = order.at[moving];
      order.at[moving] = inner;
      moving = k;
    }
  }
  return order;
}

Axes layout_channels_last(int rank) {
  return axes_join(axes_join(AXES(0), axes_range(2, rank)), AXES(1));
}

bool layout_matches(Shape shape, Shape strides, Axes order) {
  if (shape_is_empty(shape)) return true;
  Shape dense = layout_strides(shape, order);
  for (int d = 0; d < shape.rank; d++)
    if (!size_is(shape.dims[d], 1) && !size_is(strides.dims[d], dense.dims[d])) return false;
  return true;
}

// Each dimension must step over all that the dimensions with smaller strides reach.
bool layout_may_overlap(Shape shape, Shape strides) {
  if (shape_is_empty(shape)) return false;
  for (int d = 0; d < shape.rank; d++) {
    Size reach = size_of(0);
    for (int k = 0; k < shape.rank; k++)
      if (k != d && size_le(strides.dims[k], strides.dims[d]) == YES)
        reach = size_add(reach, size_mul(size_sub(shape.dims[k], 1), strides.dims[k]));
    if (!size_is(shape.dims[d], 1) && size_le(strides.dims[d], reach) == YES) return true;
  }
  return false;
}

bool layout_suggests_channels_last(Shape shape, Shape strides) {
  if ((shape.rank != 4 && shape.rank != 5) || shape_is_empty(shape) || size_is(strides.dims[1], 0))
    return false;
  Axes order = layout_channels_last(shape.rank);
  Size least = size_of(0);
  for (int i = shape.rank - 1; i >= 0; i--) {
    int d = order.at[i];
    if (size_le(least, strides.dims[d]) != YES) return false;
    if (d == 0 && size_is(least, strides.dims[1])) return false;  // Either layout would do.
    least = size_mul(strides.dims[d], shape.dims[d]);
  }
  return true;
}

// Steps as far as it can along each dimension, of which the outermost is first.
static bool has_address(const Shape *shape, const Shape *strides, int64_t address) {
  for (int d = 0; d < shape->rank; d++) {
    int64_t stride = strides->dims[d].value, last = shape->dims[d].value - 1;
    if (stride > 0) address -= stride * (address / stride < last ? address / stride : last);
  }
  return address == 0;
}

bool layout_contains(Shape shape, Shape strides, Shape view_shape, Shape view_strides, Size first) {
  enum { MOST_ADDRESSES = 1 << 24 };
  if (shape_is_empty(view_shape)) return true;
  Size last = size_add(first, layout_reach(view_shape, view_strides));
  if (shape_is_empty(shape) || size_le(0, first) == NO ||
      size_le(last, layout_reach(shape, strides)) == NO)
    return false;
  Axes order = layout_order(shape, strides);
  if (layout_matches(shape, strides, order)) return true;

  Size count = shape_numel(view_shape);
  if (!shape_is_constant(shape_join(shape, strides)) || !shape_is_constant(SHAPE(last, count)) ||
      size_lt(last, INT64_MAX) != YES || size_le(count, MOST_ADDRESSES) != YES)
    return false;
  shape = shape_pick(shape, order);
  strides = shape_pick(strides, order);
  for (int64_t i = 0; i < count.value; i++) {
    int64_t address = first.value;
    for (int64_t d = 0, rest = i; d < view_shape.rank; rest /= view_shape.dims[d++].value)
      address += rest % view_shape.dims[d].value * view_strides.dims[d].value;
    if (!has_address(&shape, &strides, address)) return false;
  }
  return true;
}

Size layout_reach(Shape shape, Shape strides) {
  Size reach = size_of(0);
  for (int d = 0; d < shape.rank; d++)
    reach = size_add(reach, size_mul(size_sub(shape.dims[d], 1), strides.dims[d]));
  return reach;
}

// `from` falls into runs of dimensions that are dense among themselves. A view may regroup each
// run, but no dimension may reach across two.
bool layout_reshape(Shape from, Shape strides, Shape to, Shape *out) {
  *out = shape_eq(from, to) == YES && shape_is_empty(from) ? strides : shape_dense_strides(to);
  if (from.rank == 0 || shape_is_empty(from)) return true;
  int next = to.rank - 1;
  Size unit = strides.dims[from.rank - 1], run = size_of(1);
  for (int d = from.rank - 1; d >= 0; d--) {
    run = size_mul(run, from.dims[d]);
    bool continues = d > 0 && (size_is(from.dims[d - 1], 1) ||
                               size_is(strides.dims[d - 1], size_mul(run, unit)));
    if (continues) continue;
    Size covered = size_of(1);
    for (; next >= 0 && (!size_is(covered, run) || size_is(to.dims[next], 1)); next--) {
      out->dims[next] = size_mul(covered, unit);
      covered = size_mul(covered, to.dims[next]);
    }
    if (!size_is(covered, run)) return false;
    if (d > 0) unit = strides.dims[d - 1];
    run = size_of(1);
  }
  return next < 0;
}
