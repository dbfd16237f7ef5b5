// Each kind of view as a step that can be replayed and undone.
#include "lower/alias.h"

#include "size/layout.h"

typedef struct Step {
  // The view's elements, given its parent's.
  Value (*read)(const Tensor *view, Value parent);
  // The parent's elements after the view is set to `update`. NULL where writing by position does.
  Value (*write)(const Tensor *view, Value parent, Value update);
} Step;

Builder *tensor_builder(const Tensor *t) { return t->storage->value.b; }
DType tensor_dtype(const Tensor *t) { return t->type->dtype; }
Shape tensor_shape(const Tensor *t) { return t->type->shape; }
Shape tensor_strides(const Tensor *t) { return attribute_sizes(t->strides); }
int tensor_rank(const Tensor *t) { return t->type->shape.rank; }

Size tensor_dim(const Tensor *t, int dim) {
  return dim >= 0 && dim < tensor_rank(t) ? t->type->shape.dims[dim] : size_of(1);
}

static Size stride_of(const Tensor *t, int dim) {
  return dim >= 0 && dim < t->strides.count ? t->strides.at[dim] : size_of(1);
}

Tensor *tensor_new(Value value, Shape strides) {
  Builder *b = value.b;
  Tensor *t = NEW(b->arena, Tensor);
  if (strides.rank != ir_rank(value)) strides = shape_dense_strides(ir_shape(value));
  *t = (Tensor){NEW(b->arena, Storage), ir_type(value), ir_sizes(b, strides)};
  *t->storage = (Storage){t, value};
  return t;
}

Tensor *tensor_dense(Value value) { return tensor_new(value, (Shape){0}); }

Value tensor_read(Tensor *t) {
  Storage *storage = t->storage;
  VEC(Tensor *) stale = {0};
  for (; t->parent && t->version != storage->version; t = t->parent)
    VEC_PUSH(storage->value.b->arena, stale, t);
  Value value = t->parent ? t->cached : storage->value;
  while (stale.count) {
    t = stale.at[--stale.count];
    value = t->cached = t->step->read(t, value);
    t->version = storage->version;
  }
  return value;
}

// `view` has its strides, offset and parameters.
static Tensor *take_step(Tensor *parent, const Step *step, DType dtype, Shape shape, Tensor view) {
  Builder *b = tensor_builder(parent);
  view.type = ir_intern_type(b, dtype, shape);
  view.storage = parent->storage;
  view.parent = parent;
  view.step = step;
  view.version = view.storage->version;
  if (!b->status) view.cached = step->read(&view, tensor_read(parent));
  return b->status ? tensor_dense(ir_poison(b)) : COPY_ARRAY(b->arena, Tensor, &view, 1);
}

static Tensor *rearrange(Tensor *t, const Step *step, Shape shape, Shape strides, Size offset,
                         Attribute parameters) {
  Tensor view = {.strides = ir_sizes(tensor_builder(t), strides), offset, .parameters = parameters};
  return take_step(t, step, tensor_dtype(t), shape, view);
}

// ---- Permuting

static Value read_permuted(const Tensor *view, Value parent) {
  return ir_transpose(parent, attribute_axes(view->parameters));
}

static Value write_permuted(const Tensor *view, Value parent, Value update) {
  (void)parent;
  return ir_transpose(update, axes_inverse(attribute_axes(view->parameters)));
}

Tensor *view_permute(Tensor *t, Axes order) {
  static const Step step = {read_permuted, write_permuted};
  return rearrange(t, &step, shape_pick(tensor_shape(t), order),
                   shape_pick(tensor_strides(t), order), t->offset,
                   ir_axes(tensor_builder(t), order));
}

// ---- Reshaping

static Value read_reshaped(const Tensor *view, Value parent) {
  return ir_reshape(parent, tensor_shape(view));
}

static Value write_reshaped(const Tensor *view, Value parent, Value update) {
  (void)view;
  return ir_reshape(update, ir_shape(parent));
}

static Tensor *reshaped(Tensor *t, Shape shape, Shape strides) {
  static const Step step = {read_reshaped, write_reshaped};
  return rearrange(t, &step, shape, strides, t->offset, (Attribute){0});
}

Tensor *view_if_possible(Tensor *t, Shape shape) {
  Shape strides;
  bool possible = layout_reshape(tensor_shape(t), tensor_strides(t), shape, &strides);
  return possible ? reshaped(t, shape, strides) : NULL;
}

Tensor *view_regardless(Tensor *t, Shape shape) {
  Tensor *view = view_if_possible(t, shape);
  t->storage->restrided |= !view;
  return view ? view : reshaped(t, shape, shape_dense_strides(shape));
}

Tensor *view_squeeze(Tensor *t, Axes dims) {
  return reshaped(t, shape_drop(tensor_shape(t), dims), shape_drop(tensor_strides(t), dims));
}

Tensor *view_unsqueeze(Tensor *t, int dim) {
  return reshaped(
      t, shape_insert(tensor_shape(t), dim, size_of(1)),
      shape_insert(tensor_strides(t), dim, size_mul(tensor_dim(t, dim), stride_of(t, dim))));
}

// ---- Slicing. The parameters are the dimension, start, limit and step.

static Value read_slice(const Tensor *view, Value parent) {
  const Size *p = view->parameters.at;
  return ir_slice_dim(parent, (int)p[0].value, p[1], p[2], p[3]);
}

static Value write_slice(const Tensor *view, Value parent, Value update) {
  Builder *b = parent.b;
  const Size *p = view->parameters.at;
  int dim = (int)p[0].value;
  Size start = p[1], gap = size_sub(p[3], 1), count = ir_dim(update, dim);
  if (size_is(gap, 0) || size_le(count, 1) == YES)
    return ir_dynamic_update_dim(parent, update, dim, ir_size(b, HLOW_INT64, start));

  // Spread the update out, and with it a mask of where it lands.
  Size end = size_add(size_add(start, count), size_mul(size_sub(count, 1), gap));
  Shape none = shape_filled(ir_rank(parent), 0), low = shape_with(none, dim, start);
  Shape high = shape_with(none, dim, size_sub(ir_dim(parent, dim), end));
  Shape gaps = shape_with(none, dim, gap);
  Value all = ir_full(b, HLOW_BOOL, ir_shape(update), true);
  return ir_select(ir_pad(all, ir_like(all, false), low, high, gaps),
                   ir_pad(update, ir_like(update, 0), low, high, gaps), parent);
}

Tensor *view_slice(Tensor *t, int dim, Size start, Size limit, Size step) {
  static const Step slice = {read_slice, write_slice};
  Size stride = stride_of(t, dim), length = size_ceil_div(size_sub(limit, start), step);
  return rearrange(t, &slice, shape_with(tensor_shape(t), dim, length),
                   shape_with(tensor_strides(t), dim, size_mul(stride, step)),
                   size_add(t->offset, size_mul(start, stride)),
                   ir_sizes(tensor_builder(t), SHAPE(size_of(dim), start, limit, step)));
}

Tensor *view_narrow(Tensor *t, int dim, Size start, Size length) {
  return view_slice(t, dim, start, size_add(start, length), size_of(1));
}

Tensor *view_select(Tensor *t, int dim, Size index) {
  return view_squeeze(view_narrow(t, dim, index, size_of(1)), AXES(dim));
}

// ---- Expanding

static Value read_expanded(const Tensor *view, Value parent) {
  return ir_broadcast(parent, tensor_shape(view));
}

Tensor *view_expand(Tensor *t, Shape shape) {
  static const Step step = {read_expanded};
  if (shape_eq(shape, tensor_shape(t)) == YES) return reshaped(t, shape, tensor_strides(t));
  Shape strides = shape;
  for (int d = shape.rank - 1, own = tensor_rank(t) - 1; d >= 0; d--, own--) {
    if (size_is(tensor_dim(t, own), 1) && !size_is(shape.dims[d], 1))
      strides.dims[d] = size_of(0);
    else if (own >= 0)
      strides.dims[d] = stride_of(t, own);
    else
      strides.dims[d] =
          d + 1 < shape.rank ? size_mul(shape.dims[d + 1], strides.dims[d + 1]) : size_of(0);
  }
  return rearrange(t, &step, shape, strides, t->offset, (Attribute){0});
}

// ---- Diagonals. The parameters are the two dimensions.

static Value read_diagonal(const Tensor *view, Value parent) {
  Value along = ir_range(parent.b, HLOW_INT64, tensor_dim(view, tensor_rank(view) - 1));
  return ir_move_dim(ir_gather(parent, attribute_axes(view->parameters), (Value[]){along, along}),
                     0, -1);
}

static Value write_diagonal(const Tensor *view, Value parent, Value update) {
  Value along = ir_range(parent.b, HLOW_INT64, ir_dim(update, -1));
  return ir_scatter(parent, attribute_axes(view->parameters), (Value[]){along, along},
                    ir_move_dim(update, -1, 0), NULL);
}

Tensor *view_diagonal(Tensor *t, int a, int b) {
  static const Step step = {read_diagonal, write_diagonal};
  Axes plane = a < b ? AXES(a, b) : AXES(b, a);
  Shape shape = shape_drop(tensor_shape(t), plane), strides = shape_drop(tensor_strides(t), plane);
  shape_push(&shape, tensor_dim(t, a));
  shape_push(&strides, size_add(stride_of(t, a), stride_of(t, b)));
  return rearrange(t, &step, shape, strides, t->offset, ir_axes(tensor_builder(t), plane));
}

// ---- Windows. The parameters are the dimension and the step.

static Value read_windows(const Tensor *view, Value parent) {
  Builder *b = parent.b;
  int dim = (int)view->parameters.at[0].value;
  Shape grid = SHAPE(tensor_dim(view, dim), tensor_dim(view, ir_rank(parent)));
  Value step = ir_size(b, HLOW_INT64, view->parameters.at[1]);
  Value positions =
      ir_add(ir_mul(ir_iota(b, HLOW_INT64, grid, 0), step), ir_iota(b, HLOW_INT64, grid, 1));
  return ir_move_dim(ir_take(parent, dim, positions), dim + 1, -1);
}

Tensor *view_windows(Tensor *t, int dim, Size size, Size step) {
  static const Step windows = {read_windows};
  Size count = size_add(size_div(size_sub(tensor_dim(t, dim), size), step), 1);
  Shape shape = shape_with(tensor_shape(t), dim, count);
  Shape strides = shape_with(tensor_strides(t), dim, size_mul(stride_of(t, dim), step));
  shape_push(&shape, size);
  shape_push(&strides, stride_of(t, dim));
  return rearrange(t, &windows, shape, strides, t->offset,
                   ir_sizes(tensor_builder(t), SHAPE(size_of(dim), step)));
}

// ---- Any strides. The parameters are strides, and then an offset, into the flattened parent.

static Value addresses(Builder *b, Shape shape, const Size *strides, Size offset) {
  Value sum = ir_broadcast(ir_size(b, HLOW_INT64, offset), shape);
  for (int d = 0; d < shape.rank; d++)
    sum = ir_add(sum, ir_mul(ir_iota(b, HLOW_INT64, shape, d), ir_size(b, HLOW_INT64, strides[d])));
  return sum;
}

static Value read_strided(const Tensor *view, Value parent) {
  Shape shape = tensor_shape(view),
        strides = shape_range(attribute_sizes(view->parameters), 0, shape.rank);
  Size offset = view->parameters.at[shape.rank];
  Axes order = layout_order(shape, strides);
  if (shape_is_empty(shape) || !layout_matches(shape, strides, order))
    return ir_take(ir_flatten(parent), 0, addresses(parent.b, shape, strides.dims, offset));
  Value part = ir_narrow(ir_flatten(parent), 0, offset, shape_numel(shape));
  return ir_transpose(ir_reshape(part, shape_pick(shape, order)), axes_inverse(order));
}

static const Step STRIDED = {read_strided};

static Size dot(Shape a, Shape b) {
  Size sum = size_of(0);
  for (int d = 0; d < a.rank; d++) sum = size_add(sum, size_mul(a.dims[d], b.dims[d]));
  return sum;
}

Tensor *view_walk(Tensor *t, Shape shape, const Shape *steps) {
  Shape strides = {0}, flat = {0};
  for (int d = 0; d < shape.rank; d++) {
    shape_push(&strides, dot(steps[d], tensor_strides(t)));
    shape_push(&flat, dot(steps[d], shape_dense_strides(tensor_shape(t))));
  }
  shape_push(&flat, size_of(0));
  return rearrange(t, &STRIDED, shape, strides, t->offset, ir_sizes(tensor_builder(t), flat));
}

// ---- Other dtypes and signs

// Bits pass through an integer or a float, as StableHLO casts neither bool nor complex.
static Value as_plain(Value x) {
  if (ir_dtype_in(x, COMPLEXES)) return ir_stack(VALUES(ir_real(x), ir_imag(x)), ir_rank(x));
  return ir_dtype_in(x, BOOLS) ? ir_convert(x, HLOW_UINT8) : x;
}

static Value reinterpret(Value x, const Type *type) {
  DType plain = type->dtype == HLOW_BOOL ? HLOW_UINT8 : dtype_real(type->dtype);
  Shape shape = type->shape;
  if (dtype_in(type->dtype, COMPLEXES)) shape_push(&shape, size_of(2));
  x = as_plain(x);
  int ratio = dtype_bits(plain) / dtype_bits(ir_dtype(x));
  if (ratio > 1) x = ir_reshape(x, shape_insert(shape, shape.rank, size_of(ratio)));
  // XLA merges two casts that change the width into one whose shapes do not fit.
  if (dtype_bits(plain) != dtype_bits(ir_dtype(x))) x = ir_barrier(x);
  x = ir_reshape(ir_bitcast(x, plain), shape);
  if (!dtype_in(type->dtype, COMPLEXES)) return ir_convert(x, type->dtype);
  return ir_complex(ir_pick(x, shape.rank - 1, size_of(0)), ir_pick(x, shape.rank - 1, size_of(1)));
}

static Value read_bits(const Tensor *view, Value parent) { return reinterpret(parent, view->type); }

static Value write_bits(const Tensor *view, Value parent, Value update) {
  (void)view;
  return reinterpret(update, ir_type(parent));
}

static const Step BITCAST = {read_bits, write_bits};

Tensor *view_bitcast(Tensor *t, DType dtype) {
  Builder *b = tensor_builder(t);
  int from = dtype_bits(tensor_dtype(t)), to = dtype_bits(dtype), last = tensor_rank(t) - 1;
  Shape shape = tensor_shape(t), strides = tensor_strides(t);
  for (int d = 0; d < strides.rank; d++)
    strides.dims[d] = size_div(size_mul(strides.dims[d], from), to);
  if (from > to) {
    shape_push(&shape, size_of(from / to));
    shape_push(&strides, size_of(1));
  } else if (from < to) {
    if (last < 0 || !size_is(shape.dims[last], to / from))
      return tensor_dense(ir_fail(b, HLOW_INVALID, "%s needs a last dimension of size %d",
                                  hlow_dtype_name(dtype), to / from));
    shape.rank = strides.rank = last;
  }
  Tensor view = {.strides = ir_sizes(b, strides), size_div(size_mul(t->offset, from), to)};
  return take_step(t, &BITCAST, dtype, shape, view);
}

Tensor *view_rows_as(Tensor *t, DType dtype) {
  int from = dtype_bits(tensor_dtype(t)), to = dtype_bits(dtype), last = tensor_rank(t) - 1;
  Shape shape =
      shape_with(tensor_shape(t), last, size_div(size_mul(tensor_dim(t, last), from), to));
  if (from < to) t = view_regardless(t, shape_insert(shape, shape.rank, size_of(to / from)));
  return view_regardless(view_bitcast(t, dtype), shape);
}

// The parameter tells negation from conjugation. Each undoes itself.
static Value read_flipped(const Tensor *view, Value parent) {
  return view->parameters.at[0].value ? ir_neg(parent) : ir_conj(parent);
}

static Value write_flipped(const Tensor *view, Value parent, Value update) {
  (void)parent;
  return read_flipped(view, update);
}

static const Step FLIPPED = {read_flipped, write_flipped};

static Tensor *flipped(Tensor *t, bool negate) {
  return rearrange(t, &FLIPPED, tensor_shape(t), tensor_strides(t), t->offset,
                   ir_one_int(tensor_builder(t), negate));
}

Tensor *view_conj(Tensor *t) {
  return dtype_in(tensor_dtype(t), COMPLEXES) ? flipped(t, false) : t;
}
Tensor *view_neg(Tensor *t) { return flipped(t, true); }

bool tensor_is_flipped(const Tensor *t, bool negate) {
  bool odd = false;
  for (; t->parent; t = t->parent) {
    if (t->step == &FLIPPED && t->parameters.at[0].value == negate) odd = !odd;
    if (t->step == &BITCAST && !negate) break;
  }
  return odd;
}

// ---- The storage itself

// A root's memory from its first element to its last. The gaps hold zeros.
static Value read_memory(const Tensor *view, Value root) {
  Value at = addresses(root.b, ir_shape(root), view->parent->strides.at, size_of(0));
  return ir_scatter(ir_full(root.b, ir_dtype(root), tensor_shape(view), 0), AXES(0), &at, root,
                    NULL);
}

static Value write_memory(const Tensor *view, Value root, Value update) {
  return ir_take(update, 0,
                 addresses(root.b, ir_shape(root), view->parent->strides.at, size_of(0)));
}

bool tensor_is_dense(const Tensor *t) {
  Shape shape = tensor_shape(t), strides = tensor_strides(t);
  return layout_matches(shape, strides, layout_order(shape, strides));
}

static Tensor *memory_of(Tensor *root) {
  static const Step step = {read_memory, write_memory};
  Shape shape = tensor_shape(root), strides = tensor_strides(root), unit = SHAPE(size_of(1));
  if (tensor_is_dense(root))
    return reshaped(view_permute(root, layout_order(shape, strides)), SHAPE(shape_numel(shape)),
                    unit);
  return rearrange(root, &step, SHAPE(size_add(layout_reach(shape, strides), 1)), unit,
                   root->offset, (Attribute){0});
}

// A vector of memory with the dtype and the signs of `t`.
static Tensor *seen_as(Tensor *memory, const Tensor *t) {
  int ratio = dtype_bits(tensor_dtype(t)) / dtype_bits(tensor_dtype(memory));
  if (ratio > 1) {
    Size start = size_mod(size_sub(0, memory->offset), ratio);
    Size count = size_div(size_sub(tensor_dim(memory, 0), start), ratio);
    memory = view_narrow(memory, 0, start, size_mul(count, ratio));
  }
  if (tensor_dtype(t) != tensor_dtype(memory)) memory = view_rows_as(memory, tensor_dtype(t));
  if (tensor_is_flipped(t, false)) memory = view_conj(memory);
  return tensor_is_flipped(t, true) ? view_neg(memory) : memory;
}

Tensor *view_as_strided(Tensor *t, Shape shape, Shape strides, Size offset) {
  Builder *b = tensor_builder(t);
  bool valid = strides.rank == shape.rank && size_le(0, offset) != NO;
  for (int d = 0; valid && d < shape.rank; d++)
    valid = size_le(0, size_min(shape.dims[d], strides.dims[d])) != NO;
  if (!valid)
    return tensor_dense(ir_fail(b, HLOW_INVALID, "the shape %s cannot have the strides %s at %s",
                                shape_text(b->arena, shape), shape_text(b->arena, strides),
                                size_text(b->arena, offset)));
  Tensor *root = t->storage->root, *memory = seen_as(memory_of(root), t);
  const Tensor *known = tensor_is_dense(root) ? memory : root;
  Size first = size_sub(offset, memory->offset);
  if (dtype_bits(tensor_dtype(known)) != dtype_bits(tensor_dtype(t)) ||
      !layout_contains(tensor_shape(known), tensor_strides(known), shape, strides, first))
    ir_fail(b, HLOW_UNSUPPORTED,
            "the shape %s with strides %s reaches memory outside the tensor that it views",
            shape_text(b->arena, shape), shape_text(b->arena, strides));
  Attribute parameters = ir_sizes(b, shape_insert(strides, strides.rank, first));
  return rearrange(memory, &STRIDED, shape, strides, offset, parameters);
}

// The old root becomes a view of a longer one.
void tensor_reserve(Tensor *t, Size end) {
  Storage *storage = t->storage;
  Tensor *old = storage->root;
  Size needed =
      size_ceil_div(size_mul(end, dtype_bits(tensor_dtype(t))), dtype_bits(tensor_dtype(old)));
  Size lacking = size_max(size_sub(needed, shape_numel(tensor_shape(old))), 0);
  if (size_is(lacking, 0) || storage->outside || !size_is(old->offset, 0) || !tensor_is_dense(old))
    return;
  Value memory = tensor_read(memory_of(old));
  memory = ir_pad_dim(memory, ir_like(memory, 0), 0, size_of(0), lacking);
  if (memory.b->status) return;
  old->parent = storage->root = tensor_dense(memory);
  old->step = &STRIDED;
  old->parameters =
      ir_sizes(memory.b, shape_insert(tensor_strides(old), tensor_rank(old), size_of(0)));
  old->cached = storage->value;
  old->version = storage->version;
  storage->root->storage = storage;
  storage->value = memory;
}

Tensor *tensor_fork(const Tensor *t) {
  Arena *arena = tensor_builder(t)->arena;
  Storage *storage = COPY_ARRAY(arena, Storage, t->storage, 1);
  storage->outside = storage->by_layout = false;
  Tensor *fork = NULL;
  for (Tensor **link = &fork; t; t = t->parent, link = &(*link)->parent) {
    storage->root = *link = COPY_ARRAY(arena, Tensor, t, 1);
    storage->root->storage = storage;
  }
  return fork;
}

// ---- Writing

static bool may_overlap(const Tensor *t) {
  return layout_may_overlap(tensor_shape(t), tensor_strides(t));
}

static bool is_fill(Value x) { return ir_is(x, IR_BROADCAST) && ir_rank(ir_operand(x, 0)) == 0; }

// The elements of `base` after its descendant `t` is set to `value`. A view between them that shows
// an element twice cannot be undone, as it would hold both the new value and the old one. Replaying
// the steps on the positions themselves tells where each element of `t` lies.
static Value write_by_position(Tensor *base, const Tensor *t, Value value) {
  Builder *b = value.b;
  VEC(const Tensor *) moves = {0};
  for (; t != base; t = t->parent) {
    if (t->step == &BITCAST)
      return ir_fail(b, HLOW_UNSUPPORTED,
                     "this writes another dtype through a view that may overlap; clone it first");
    if (t->step == &FLIPPED)
      value = read_flipped(t, value);
    else
      VEC_PUSH(b->arena, moves, t);
  }
  Value old = ir_flatten(tensor_read(base));
  Value positions = ir_reshape(ir_range(b, HLOW_INT64, ir_numel(old)), tensor_shape(base));
  while (moves.count) {
    t = moves.at[--moves.count];
    positions = t->step->read(t, positions);
  }
  return ir_reshape(ir_scatter(old, AXES(0), &positions, value, NULL), tensor_shape(base));
}

void tensor_write(Tensor *t, Value value) {
  Storage *storage = t->storage;
  // Where elements share memory, PyTorch refuses or its answer depends on the order of its loops.
  if ((may_overlap(t) && !is_fill(value)) || (t->parent && may_overlap(storage->root)))
    ir_fail(value.b, HLOW_UNSUPPORTED,
            "this writes to a tensor whose elements may share memory; clone it first");
  while (t->parent) {
    Tensor *base = t->parent;
    while (base->parent && may_overlap(base)) base = base->parent;
    value = base == t->parent && t->step->write ? t->step->write(t, tensor_read(base), value)
                                                : write_by_position(base, t, value);
    t = base;
  }
  if (!value.b->status) storage->value = value;
  storage->version++;
}
