// Works out the strides at which a chain of movements reads its first operand.
#include "target/cpu/rewrite/view.h"

#include <math.h>

#include "passes/match.h"

enum { MAX_CHAIN = 16 };

static View emptied(const View *view) { return (View){view->base, view->scale, view->offset}; }

// Appends a factor, or extends the last one if the two are one run of memory.
static void push(View *view, int64_t size, int64_t stride, int dim) {
  if (size == 1) return;
  Factor *last = view->count ? &view->factors[view->count - 1] : NULL;
  if (last && last->dim == dim && last->stride == size * stride) {
    *last = (Factor){last->size * size, stride, dim};
  } else {
    view->factors[view->count++] = (Factor){size, stride, dim};
  }
}

static void push_dim(View *to, int to_dim, const View *from, int from_dim) {
  for (int i = 0; i < from->count; i++) {
    Factor f = from->factors[i];
    if (f.dim == from_dim) push(to, f.size, f.stride, to_dim);
  }
}

// The given dimensions as one.
static View merged(const View *view, Axes axes) {
  View result = emptied(view);
  for (int i = 0; i < axes.count; i++) push_dim(&result, 0, view, axes.at[i]);
  return result;
}

static View flattened(const View *view) {
  View flat = emptied(view);
  for (int i = 0; i < view->count; i++)
    push(&flat, view->factors[i].size, view->factors[i].stride, 0);
  return flat;
}

View view_dense(Value x) {
  View view = {x, 1};
  Shape shape = ir_shape(x), strides = shape_dense_strides(shape);
  for (int d = 0; d < shape.rank; d++) push(&view, shape.dims[d].value, strides.dims[d].value, d);
  return view;
}

void view_transpose(View *view, Axes order) {
  View result = emptied(view);
  for (int d = 0; d < order.count; d++) push_dim(&result, d, view, order.at[d]);
  *view = result;
}

bool view_reshape(View *view, Shape shape) {
  View flat = flattened(view);
  Factor *next = flat.factors;
  view->count = 0;
  for (int d = 0; d < shape.rank; d++) {
    for (int64_t needed = shape.dims[d].value; needed > 1;) {
      int64_t taken = smaller(needed, next->size);
      if (!taken || needed % taken || next->size % taken) return false;
      needed /= taken;
      next->size /= taken;
      push(view, taken, next->stride * next->size, d);
      if (next->size == 1) next++;
    }
  }
  return true;
}

static void view_broadcast(View *view, Value broadcast) {
  View result = emptied(view);
  Axes dims = ir_attribute_axes(broadcast, 0);
  for (int d = 0; d < ir_rank(broadcast); d++) {
    int from = axes_find(dims, d);
    if (from >= 0 && ir_dim(ir_operand(broadcast, 0), from).value > 1) {
      push_dim(&result, d, view, from);
    } else {
      push(&result, ir_dim(broadcast, d).value, 0, d);
    }
  }
  *view = result;
}

static bool view_slice(View *view, Value slice) {
  View result = emptied(view);
  Shape starts = ir_attribute(slice, 0), steps = ir_attribute(slice, 2);
  for (int d = 0; d < ir_rank(slice); d++) {
    int64_t size = ir_dim(slice, d).value;
    if (size == ir_dim(ir_operand(slice, 0), d).value) {
      push_dim(&result, d, view, d);
      continue;
    }
    View whole = merged(view, AXES(d));
    if (whole.count != 1) return false;
    int64_t stride = whole.factors[0].stride;
    result.offset += starts.dims[d].value * stride;
    if (size > 1) push(&result, size, stride * steps.dims[d].value, d);
  }
  *view = result;
  return true;
}

static void view_reverse(View *view, Axes dims) {
  for (Factor *f = view->factors; f < view->factors + view->count; f++) {
    if (!axes_has(dims, f->dim)) continue;
    view->offset += (f->size - 1) * f->stride;
    f->stride = -f->stride;
  }
}

// Applies the movement that made x to a view of its operand.
static bool move(View *view, Value x) {
  if (ir_is(x, IR_RESHAPE)) return view_reshape(view, ir_shape(x));
  if (ir_is(x, IR_SLICE)) return view_slice(view, x);
  if (ir_is(x, IR_TRANSPOSE)) view_transpose(view, ir_attribute_axes(x, 0));
  if (ir_is(x, IR_REVERSE)) view_reverse(view, ir_attribute_axes(x, 0));
  if (ir_is(x, IR_BROADCAST)) view_broadcast(view, x);
  return true;
}

static View follow(Value x, int reading, int depth) {
  if (depth == MAX_CHAIN) return view_dense(x);
  Value rest;
  double factor;
  if (reading & THROUGH_SCALING && match_constant(x, IR_MUL, &rest, &factor) &&
      isnormal((float)factor)) {
    View view = follow(rest, reading, depth + 1);
    view.scale *= factor;
    return isnormal((float)view.scale) ? view : view_dense(x);
  }
  if (!is_movement(x) && !(reading & THROUGH_REVERSAL && ir_is(x, IR_REVERSE)))
    return view_dense(x);
  View view = follow(ir_operand(x, 0), reading, depth + 1);
  return move(&view, x) ? view : view_dense(x);
}

View view_of(Value x, int reading) { return follow(x, reading, 0); }

bool view_is_whole(const View *view) {
  View flat = flattened(view);
  return flat.count == 1 && flat.factors[0].stride == 1 &&
         flat.factors[0].size == ir_numel(view->base).value;
}

Value view_rebuild(const View *view, Shape shape) {
  if (view->count > SHAPE_CAPACITY) return ir_absent(view->base.b);
  Shape all = {0}, stored = {0};
  Axes present = {0}, order = {0};  // Of `stored`'s dimensions, where each is among those present.
  for (int i = 0; i < view->count; i++) {
    all = shape_insert(all, i, size_of(view->factors[i].size));
    if (view->factors[i].stride) axes_push(&present, i);
  }
  for (int64_t rest = ir_numel(view->base).value; rest > 1;) {
    const Factor *next = NULL;
    for (int i = 0; !next && i < present.count; i++) {
      const Factor *f = &view->factors[present.at[i]];
      if (f->size * f->stride != rest) continue;
      next = f;
      axes_push(&order, i);
    }
    if (!next) return ir_absent(view->base.b);
    stored = shape_insert(stored, stored.rank, size_of(next->size));
    rest = next->stride;
  }
  if (order.count != present.count) return ir_absent(view->base.b);
  Value moved = ir_transpose(ir_reshape(view->base, stored), axes_inverse(order));
  return ir_reshape(ir_broadcast_in(moved, all, present), shape);
}

Roles trailing_roles(int rank) {
  return (Roles){axes_range(0, rank - 2), AXES(rank - 2), AXES(rank - 1)};
}

Roles left_roles(Value dot) {
  DotDims dims = ir_dot_dims_of(dot);
  Axes rest =
      axes_others(axes_join(dims.lhs_batch, dims.lhs_contract), ir_rank(ir_operand(dot, 0)));
  return (Roles){dims.lhs_batch, rest, dims.lhs_contract};
}

Roles right_roles(Value dot) {
  DotDims dims = ir_dot_dims_of(dot);
  Axes rest =
      axes_others(axes_join(dims.rhs_batch, dims.rhs_contract), ir_rank(ir_operand(dot, 1)));
  return (Roles){dims.rhs_batch, dims.rhs_contract, rest};
}

Matrices dense_matrices(int64_t batch, int64_t rows, int64_t columns) {
  return (Matrices){0, {{batch, rows * columns}}, columns, 1};
}

bool view_matrices(const View *view, Roles roles, Matrices *out) {
  View batch = merged(view, roles.batch), rows = merged(view, roles.rows),
       columns = merged(view, roles.columns);
  if (batch.count > BATCH_FACTORS || rows.count > 1 || columns.count > 1) return false;
  *out = (Matrices){.offset = view->offset,
                    .row_stride = rows.count ? rows.factors[0].stride : 0,
                    .column_stride = columns.count ? columns.factors[0].stride : 1};
  for (int i = 0; i < batch.count; i++) {
    out->batch[i].size = batch.factors[batch.count - 1 - i].size;
    out->batch[i].stride = batch.factors[batch.count - 1 - i].stride;
  }
  return true;
}

bool view_as_matrix(Value x, int64_t rows, int64_t columns, Value *base, Matrices *out) {
  View view = view_of(x, ANY_STRIDES);
  *base = view.base;
  return view_reshape(&view, SHAPE(size_of(rows), size_of(columns))) &&
         view_matrices(&view, trailing_roles(2), out);
}

Value column_vector(Value x, int64_t columns) {
  Value base;
  Matrices at;
  if (!view_as_matrix(x, ir_numel(x).value / columns, columns, &base, &at) || at.row_stride)
    return ir_absent(x.b);
  int64_t step = larger(at.column_stride, 1), count = at.column_stride ? columns : 1;
  Value vector = ir_slice_dim(ir_flatten(base), 0, size_of(at.offset),
                              size_of(at.offset + (count - 1) * step + 1), size_of(step));
  return ir_broadcast(vector, SHAPE(size_of(columns)));
}

View read_matrices(Value x, Roles roles, int reading, Matrices *out) {
  View view = view_of(x, reading);
  if (view_matrices(&view, roles, out) &&
      (out->column_stride == 1 || !(reading & ADJACENT_COLUMNS)))
    return view;
  Value copy = ir_transpose(x, axes_join(roles.batch, axes_join(roles.rows, roles.columns)));
  *out = dense_matrices(extent(x, roles.batch), extent(x, roles.rows), extent(x, roles.columns));
  return view_dense(copy);
}
