// Reads and writes at positions that are known only at run time.
#include "ir/internal.h"

DType ir_position_dtype(Size count) {
  return size_range(count).max <= INT32_MAX / 2 ? HLOW_INT32 : HLOW_INT64;
}

// Appends int64 scalar starts to the leading operands, and emits the node.
static Value at_starts(Opcode op, const Value *leading, int count, const Value *starts, Shape sizes,
                       Shape result) {
  Value x = leading[0], operands[SHAPE_CAPACITY + 2];
  bool fits = sizes.rank == ir_rank(x);
  for (int i = 0; i < count; i++) operands[i] = leading[i];
  for (int d = 0; fits && d < sizes.rank; d++) {
    fits = size_le(sizes.dims[d], ir_dim(x, d)) != NO;
    operands[count++] = ir_reshape(ir_convert(starts[d], HLOW_INT64), (Shape){0});
  }
  if (!fits)
    return ir_fail(x.b, HLOW_INVALID, "a part of shape %s does not fit in %s",
                   shape_text(x.b->arena, sizes), ir_type_text(x));
  Node node = {op, .operands = operands, .operand_count = count};
  return ir_emit_typed(x.b, node, ir_dtype(x), result);
}

Value ir_dynamic_slice(Value x, const Value *starts, Shape sizes) {
  if (shape_eq(ir_shape(x), sizes) == YES) return x;
  return at_starts(IR_DYNAMIC_SLICE, VALUES(x), starts, sizes, sizes);
}

Value ir_dynamic_update(Value x, Value update, const Value *starts) {
  if (!ir_check_dtypes(x, update, "an update") || ir_type(x) == ir_type(update)) return update;
  if (ir_is_empty(update)) return x;
  return at_starts(IR_DYNAMIC_UPDATE, VALUES(x, update), starts, ir_shape(update), ir_shape(x));
}

static const Value *starts_along(Value x, int dim, Value start) {
  ir_check_dims(x, AXES(dim), "a dynamic slice");
  Value *starts = NEW_ARRAY(x.b->arena, Value, ir_rank(x));
  for (int d = 0; d < ir_rank(x); d++) starts[d] = d == dim ? start : ir_int(x.b, HLOW_INT64, 0);
  return starts;
}

Value ir_dynamic_narrow(Value x, int dim, Value start, Size length) {
  return ir_dynamic_slice(x, starts_along(x, dim, start), shape_with(ir_shape(x), dim, length));
}

Value ir_dynamic_update_dim(Value x, Value update, int dim, Value start) {
  return ir_dynamic_update(x, update, starts_along(x, dim, start));
}

// Broadcasts the indices together and stacks them along a new last dimension.
static Value index_vectors(Value x, Axes dims, const Value *indices) {
  Builder *b = x.b;
  if (!ir_check_dims(x, dims, "indexing") || !dims.count)
    return ir_fail(b, HLOW_INTERNAL, "indexing needs an index");
  Shape shape = {0};
  DType dtype = HLOW_INT32;
  for (int i = 0; i < dims.count; i++) {
    Shape before = shape;
    if (!shape_broadcast(before, ir_shape(indices[i]), &shape))
      return ir_fail(b, HLOW_INVALID, "indices of shapes %s and %s do not broadcast together",
                     shape_text(b->arena, before), shape_text(b->arena, ir_shape(indices[i])));
    if (!ir_dtype_in(indices[i], INTEGERS))
      return ir_fail(b, HLOW_INVALID, "an index must be an integer, not %s",
                     ir_type_text(indices[i]));
    if (ir_dtype(indices[i]) != HLOW_INT32) dtype = HLOW_INT64;
  }
  Value full[SHAPE_CAPACITY];
  for (int i = 0; i < dims.count; i++) full[i] = ir_broadcast(ir_convert(indices[i], dtype), shape);
  return ir_stack(full, dims.count, shape.rank);
}

static Shape gathered_shape(Value x, Axes dims, Value vectors) {
  return shape_join(shape_range(ir_shape(vectors), 0, ir_rank(vectors) - 1),
                    shape_drop(ir_shape(x), dims));
}

Value ir_gather(Value x, Axes dims, const Value *indices) {
  Value vectors = index_vectors(x, dims, indices);
  Shape shape = gathered_shape(x, dims, vectors);
  if (ir_is_empty(x)) return ir_full(x.b, ir_dtype(x), shape, 0);
  Node node = {IR_GATHER, OPERANDS(x, vectors), ATTRIBUTES(ir_axes(x.b, dims))};
  return ir_emit_typed(x.b, node, ir_dtype(x), shape);
}

Shape ir_gathered_slice(Value gather) {
  Shape sizes = ir_shape(ir_operand(gather, 0));
  Axes indexed = ir_attribute_axes(gather, 0);
  for (int i = 0; i < indexed.count; i++) sizes.dims[indexed.at[i]] = size_of(1);
  return sizes;
}

Value ir_take(Value x, int dim, Value index) {
  int rank = ir_rank(index);
  Value taken = ir_gather(x, AXES(dim), &index);
  Axes front = axes_join(axes_range(rank, rank + dim), axes_range(0, rank));
  return ir_transpose(taken, axes_join(front, axes_range(rank + dim, ir_rank(taken))));
}

// An index for every dimension: `index` along `dim`, and each element's own position elsewhere.
static const Value *positions_along(Value x, int dim, Value index) {
  if (!ir_check_dims(x, AXES(dim), "indexing") || ir_rank(index) != ir_rank(x))
    ir_fail(x.b, HLOW_INVALID, "the index %s must have as many dimensions as %s",
            ir_type_text(index), ir_type_text(x));
  Value *positions = NEW_ARRAY(x.b->arena, Value, ir_rank(x));
  for (int d = 0; d < ir_rank(x); d++)
    positions[d] = d == dim ? index : ir_iota(x.b, ir_dtype(index), ir_shape(index), d);
  return positions;
}

Value ir_take_along(Value x, int dim, Value index) {
  return ir_gather(x, axes_range(0, ir_rank(x)), positions_along(x, dim, index));
}

static Value replace(Value old, Value update) {
  (void)old;
  return update;
}

Value ir_scatter(Value x, Axes dims, const Value *indices, Value updates, BinaryFunction combine) {
  Value vectors = index_vectors(x, dims, indices);
  updates = ir_broadcast(updates, gathered_shape(x, dims, vectors));
  if (!ir_check_dtypes(x, updates, "scatter")) return ir_poison(x.b);
  if (ir_is_empty(updates)) return x;
  if (!combine) combine = replace;
  Region *body = ir_combining_region(&x, &(Reducer){1, NULL, ir_combine_binary, &combine});
  Node node = {IR_SCATTER, OPERANDS(x, vectors, updates), ATTRIBUTES(ir_axes(x.b, dims)),
               .regions = {body}, .region_count = 1};
  return ir_emit_typed(x.b, node, ir_dtype(x), ir_shape(x));
}

Value ir_put_along(Value x, int dim, Value index, Value updates, BinaryFunction combine) {
  return ir_scatter(x, axes_range(0, ir_rank(x)), positions_along(x, dim, index), updates, combine);
}
