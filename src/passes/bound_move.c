// Operations that move elements, on padded tensors.
#include "passes/padded.h"

static Shape result_bound(const Padded *p) { return padded_shape(p->old.b, ir_shape(p->old)); }

static Value fit_dim(Value x, int dim, Size size) {
  return fit(x, shape_with(ir_shape(x), dim, size));
}

static Value broadcast(const Padded *p) {
  Axes dims = ir_attribute_axes(p->old, 0);
  Shape bound = result_bound(p), source = shape_pick(bound, dims);
  Value x = p->operands[0];
  for (int d = 0; d < dims.count; d++) {
    Size size = true_shape(p, 0).dims[d];
    bool may_stretch = size_may_stretch(size, ir_dim(p->old, dims.at[d]));
    if (size_is(size, 1) || (may_stretch && size_is(ir_dim(x, d), 1)))
      source.dims[d] = size_of(1);
    else if (may_stretch)
      x = ir_take(
          x, d,
          ir_min(ir_range(x.b, HLOW_INT64, source.dims[d]), run_time_size(p, size_sub(size, 1))));
  }
  return ir_broadcast_in(fit(x, source), bound, dims);
}

// ---- Reshaping

bool pads_only_the_end(Shape shape) {
  int first = 0;
  while (first < shape.rank && size_is(shape.dims[first], 1)) first++;
  return shape_is_constant(shape_range(shape, first + 1, shape.rank));
}

// For each element of the padded `to`, its place in the flattened padded `from`.
static Value source_positions(const Padded *p, Shape from, Shape to) {
  Builder *b = p->old.b;
  Shape bound = padded_shape(b, to), strides = shape_dense_strides(padded_shape(b, from));
  Value rest = ir_full(b, HLOW_INT64, bound, 0), position = rest;
  for (int d = 0; d < to.rank; d++)
    rest = ir_add(ir_mul(rest, run_time_size(p, to.dims[d])), ir_iota(b, HLOW_INT64, bound, d));
  for (int d = from.rank - 1; d >= 0; d--) {
    Value size = ir_max(run_time_size(p, from.dims[d]), ir_like(rest, 1));
    Value stride = ir_size(b, HLOW_INT64, strides.dims[d]);
    position = ir_add(position, ir_mul(d ? ir_rem(rest, size) : rest, stride));
    rest = ir_div(rest, size);
  }
  return position;
}

// Turns the dimensions `from`, which start at `at`, into `to`.
static Value regroup(const Padded *p, Value x, int at, Shape from, Shape to) {
  Shape shape = ir_shape(x), bound = padded_shape(x.b, to);
  Shape before = shape_range(shape, 0, at), after = shape_range(shape, at + from.rank, shape.rank);
  Size count = shape_numel(shape_range(shape, at, at + from.rank));
  Value flat = ir_reshape(x, shape_join(shape_insert(before, at, count), after));
  if (!pads_only_the_end(from) || !pads_only_the_end(to))
    return ir_take(flat, at, source_positions(p, from, to));
  return ir_reshape(fit_dim(flat, at, shape_numel(bound)),
                    shape_join(shape_join(before, bound), after));
}

// The fewest leading dimensions of each that hold equally many elements.
static void leading_group(Shape from, Shape to, int *taken, int *made) {
  for (int total = 1; total < from.rank + to.rank; total++) {
    for (*taken = total > to.rank ? total - to.rank : 0; *taken <= total && *taken <= from.rank;
         ++*taken) {
      *made = total - *taken;
      if (size_is(shape_numel(shape_range(from, 0, *taken)),
                  shape_numel(shape_range(to, 0, *made))))
        return;
    }
  }
  *taken = from.rank;
  *made = to.rank;
}

bool pads_alike(Shape from, Shape to) {
  for (int taken, made; from.rank || to.rank;) {
    leading_group(from, to, &taken, &made);
    if (!pads_only_the_end(shape_range(from, 0, taken)) ||
        !pads_only_the_end(shape_range(to, 0, made)))
      return false;
    from = shape_range(from, taken, from.rank);
    to = shape_range(to, made, to.rank);
  }
  return true;
}

static Value reshape(const Padded *p) {
  Value x = p->operands[0];
  Shape from = true_shape(p, 0), to = ir_shape(p->old);
  for (int at = 0, taken, made; from.rank || to.rank; at += made) {
    leading_group(from, to, &taken, &made);
    x = regroup(p, x, at, shape_range(from, 0, taken), shape_range(to, 0, made));
    from = shape_range(from, taken, from.rank);
    to = shape_range(to, made, to.rank);
  }
  return x;
}

// ---- One dimension at a time

// `count` elements from `start` on, where a position past the end reads anything.
static Value take_run(Value x, int dim, Value start, Value step, Size count) {
  return ir_take(x, dim, ir_add(start, ir_mul(ir_range(x.b, HLOW_INT64, count), step)));
}

static Value slice(const Padded *p) {
  Value x = p->operands[0];
  Shape starts = ir_attribute(p->old, 0), steps = ir_attribute(p->old, 2), bound = result_bound(p);
  for (int d = 0; d < bound.rank; d++) {
    Size start = starts.dims[d], step = steps.dims[d];
    if (size_is_constant(start) && size_is_constant(step)) {
      Size limit = size_add(size_add(start, size_mul(size_sub(bound.dims[d], 1), step)), 1);
      x = ir_slice_dim(fit_dim(x, d, limit), d, start, limit, step);
    } else {
      x = take_run(x, d, run_time_size(p, start), run_time_size(p, step), bound.dims[d]);
    }
  }
  return x;
}

static Value reverse(const Padded *p) {
  Value x = p->operands[0];
  Axes dims = ir_attribute_axes(p->old, 0);
  for (int i = 0; i < dims.count; i++) {
    int d = dims.at[i];
    Value last = run_time_size(p, size_sub(ir_dim(p->old, d), 1));
    x = take_run(x, d, last, ir_like(last, -1), ir_dim(x, d));
  }
  return x;
}

static Value pad(const Padded *p) {
  Value x = p->operands[0], fill = p->operands[1];
  Shape bound = result_bound(p), low = ir_attribute(p->old, 0), gaps = ir_attribute(p->old, 2);
  for (int d = 0; d < bound.rank; d++) {
    Size size = true_shape(p, 0).dims[d];
    if (size_is(low.dims[d], 0) && size_is(gaps.dims[d], 0) && size_is(size, ir_dim(p->old, d)))
      continue;
    Value offset = ir_sub(ir_range(x.b, HLOW_INT64, bound.dims[d]), run_time_size(p, low.dims[d]));
    Value step = run_time_size(p, size_add(gaps.dims[d], 1)), source = ir_div(offset, step);
    Value hit = ir_and(ir_ge(offset, ir_like(step, 0)), ir_eq(ir_mul(source, step), offset));
    hit = ir_and(hit, ir_lt(source, run_time_size(p, size)));
    x = ir_take(x, d, source);
    x = ir_select(ir_broadcast_in(hit, ir_shape(x), AXES(d)), x, fill);
  }
  return x;
}

// Each part is written over the padding of the one before.
static Value concat(const Padded *p) {
  int count = ir_node(p->old)->operand_count, dim = (int)ir_attribute_int(p->old, 0);
  Value *parts = NEW_ARRAY(p->old.b->arena, Value, count);
  for (int i = 0; i < count; i++)
    parts[i] = fit(p->operands[i], shape_with(result_bound(p), dim, ir_dim(p->operands[i], dim)));
  Value all = ir_concat(parts, count, dim);
  Size offset = size_of(0);
  for (int i = 0; i < count; i++) {
    if (!size_is_constant(offset))
      all = ir_dynamic_update_dim(all, parts[i], dim, run_time_size(p, offset));
    offset = size_add(offset, true_shape(p, i).dims[dim]);
  }
  return all;
}

// ---- Run-time positions

// Clamps the starts to the true sizes, and gives operand 0 room for a padded part at any of them.
static Value make_room(const Padded *p, const Value *given, Shape part, Value *starts) {
  Value x = p->operands[0];
  Shape whole = true_shape(p, 0), bound = padded_shape(x.b, part), room = ir_shape(x);
  for (int d = 0; d < whole.rank; d++) {
    Size slack = size_sub(whole.dims[d], part.dims[d]);
    starts[d] = ir_clamp(given[d], ir_like(given[d], 0), run_time_size(p, slack));
    Size furthest = size_max(size_min(size_range(slack).max, room.dims[d]), 0);
    room.dims[d] = size_max(room.dims[d], size_add(furthest, bound.dims[d]));
  }
  return fit(x, room);
}

static Value dynamic_slice(const Padded *p) {
  Value starts[SHAPE_CAPACITY], x = make_room(p, p->operands + 1, ir_shape(p->old), starts);
  return ir_dynamic_slice(x, starts, result_bound(p));
}

static Value dynamic_update(const Padded *p) {
  Value starts[SHAPE_CAPACITY], x = make_room(p, p->operands + 2, true_shape(p, 1), starts);
  Value old = ir_dynamic_slice(x, starts, ir_shape(p->operands[1]));
  return ir_dynamic_update(x, masked(p, 1, axes_range(0, ir_rank(x)), old), starts);
}

static Value component(Value vectors, int i) {
  return ir_pick(vectors, ir_rank(vectors) - 1, size_of(i));
}

static Value gather(const Padded *p) {
  Axes dims = ir_attribute_axes(p->old, 0);
  Value indices[SHAPE_CAPACITY];
  for (int i = 0; i < dims.count; i++) {
    Value index = component(p->operands[1], i);
    Value last = run_time_size(p, size_sub(true_shape(p, 0).dims[dims.at[i]], 1));
    indices[i] = ir_min(index, ir_convert(last, ir_dtype(index)));
  }
  return ir_gather(p->operands[0], dims, indices);
}

// Padding goes to position -1, where it is dropped.
static Value scatter(const Padded *p) {
  Value x = p->operands[0];
  int spread = ir_rank(p->operands[1]) - 1;
  Value vectors = masked(p, 1, axes_range(0, spread), ir_like(p->operands[1], -1));
  Shape updates = shape_join(shape_range(ir_shape(vectors), 0, spread),
                             shape_drop(ir_shape(x), ir_attribute_axes(p->old, 0)));
  Node node = *ir_node(p->old);
  node.operands = (Value[]){x, vectors, fit(p->operands[2], updates)};
  return ir_emit_typed(x.b, node, ir_dtype(x), ir_shape(x));
}

Value bound_move(const Padded *p) {
  static Value (*const rules[IR_OPCODE_COUNT])(const Padded *) = {
      [IR_BROADCAST] = broadcast,
      [IR_RESHAPE] = reshape,
      [IR_SLICE] = slice,
      [IR_REVERSE] = reverse,
      [IR_PAD] = pad,
      [IR_CONCAT] = concat,
      [IR_DYNAMIC_SLICE] = dynamic_slice,
      [IR_DYNAMIC_UPDATE] = dynamic_update,
      [IR_GATHER] = gather,
      [IR_SCATTER] = scatter,
  };
  Opcode op = ir_node(p->old)->op;
  return rules[op] ? rules[op](p) : ir_absent(p->old.b);
}
