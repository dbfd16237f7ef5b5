// Operators that give another view of the same storage.
#include "lower/rule.h"

static Value alias(Call *c) {
  Tensor *t = arg_alias(c, "self");
  return result_alias(c, view_permute(t, axes_range(0, tensor_rank(t))));
}

// ---- Reshaping

// Works out the size that -1 stands for.
static Shape inferred(Call *c, Shape shape, Size numel) {
  Shape asked = shape;
  for (int d = 0; d < shape.rank; d++) {
    if (!size_is(shape.dims[d], -1)) continue;
    Size others = shape_numel(shape_drop(shape, AXES(d)));
    if (size_le(others, 0) == YES)
      invalid(c, "the -1 in %s is ambiguous", shape_text(c->b->arena, asked));
    shape.dims[d] = size_div(numel, others);
  }
  if (size_eq(shape_numel(shape), numel) != YES)
    REQUIRE_EQ(c, shape_numel(shape), numel, "the shape %s does not hold %s elements",
               shape_text(c->b->arena, asked), size_text(c->b->arena, numel));
  return shape;
}

// A view if the strides allow one, and otherwise a copy.
static Value reshaped(Call *c, Shape shape) {
  Tensor *t = arg_alias(c, "self"), *result = view_if_possible(t, shape);
  if (!result) result = tensor_dense(ir_reshape(tensor_read(t), shape));
  aliased_by_layout(t, result);
  return result_alias(c, result);
}

static Shape new_shape(Call *c) {
  if (arg_given(c, "other")) return tensor_shape(arg_alias(c, "other"));
  return inferred(c, arg_shape(c, "1"), shape_numel(tensor_shape(arg_alias(c, "self"))));
}

static Value reshape(Call *c) { return reshaped(c, new_shape(c)); }

static Value view(Call *c) {
  return result_alias(c, view_regardless(arg_alias(c, "self"), new_shape(c)));
}

static Value flatten(Call *c) {
  Shape shape = tensor_shape(arg_alias(c, "self"));
  int first = arg_dim(c, "start_dim", shape.rank), last = arg_dim(c, "end_dim", shape.rank);
  if (first > last) return invalid(c, "start_dim must not come after end_dim");
  Size merged = shape_numel(shape_range(shape, first, last + 1));
  return reshaped(c, shape_insert(shape_drop(shape, axes_range(first, last + 1)), first, merged));
}

static Value unflatten(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int dim = arg_dim(c, "dim", tensor_rank(t));
  Shape parts = inferred(c, arg_shape(c, "sizes"), tensor_dim(t, dim)), shape = tensor_shape(t);
  shape = shape_join(shape_join(shape_range(shape, 0, dim), parts),
                     shape_range(shape, dim + 1, shape.rank));
  return result_alias(c, view_regardless(t, shape));
}

static Value squeeze(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int rank = tensor_rank(t);
  Axes asked = arg_given(c, "dim") ? arg_dims(c, "dim", rank) : axes_range(0, rank), dims = {0};
  for (int i = 0; i < asked.count; i++)
    if (size_is(tensor_dim(t, asked.at[i]), 1)) axes_push(&dims, asked.at[i]);
  return result_alias(c, view_squeeze(t, dims));
}

static Value unsqueeze(Call *c) {
  Tensor *t = arg_alias(c, "self");
  return result_alias(c, view_unsqueeze(t, arg_dim(c, "dim", tensor_rank(t) + 1)));
}

static Value expand(Call *c) {
  Tensor *t = arg_alias(c, "self");
  Shape shape = arg_given(c, "other") ? tensor_shape(arg_alias(c, "other")) : arg_shape(c, "size");
  for (int d = 0, added = shape.rank - tensor_rank(t); d < shape.rank; d++)
    if (size_is(shape.dims[d], -1) && d >= added) shape.dims[d] = tensor_dim(t, d - added);
  return result_alias(c, view_expand(t, shape));
}

// ---- Reordering

static Value permute(Call *c) {
  Tensor *t = arg_alias(c, "self");
  return result_alias(c, view_permute(t, arg_dims(c, "dims", tensor_rank(t))));
}

static Value swapped(Call *c, int64_t a, int64_t b) {
  Tensor *t = arg_alias(c, "self");
  int first = wrap_dim(c, a, tensor_rank(t)), second = wrap_dim(c, b, tensor_rank(t));
  Axes order = axes_range(0, tensor_rank(t));
  order.at[first] = second;
  order.at[second] = first;
  return result_alias(c, view_permute(t, order));
}

static Value transpose(Call *c) { return swapped(c, arg_int(c, "1"), arg_int(c, "2")); }

static Value transpose_matrix(Call *c) {
  if (tensor_rank(arg_alias(c, "self")) > 2) return invalid(c, "t() takes at most 2 dimensions");
  return swapped(c, 0, -1);
}

// ---- Parts

// A position that counts from the end if it is negative.
static Size from_end(Size position, Size length) {
  // Unless its sign is known, min(max(-position, 0), 1) tells it.
  return size_add(position, size_mul(length, size_min(size_max(size_sub(0, position), 0), 1)));
}

static Size slice_end(Call *c, const char *name, Size length, Size otherwise) {
  if (!arg_given(c, name)) return otherwise;
  return size_min(size_max(from_end(arg_size(c, name), length), 0), length);
}

static Value slice(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int dim = arg_dim(c, "dim", tensor_rank(t));
  Size length = tensor_dim(t, dim), step = arg_size(c, "step");
  Size start = slice_end(c, "start", length, size_of(0)), end = slice_end(c, "end", length, length);
  REQUIRE_LE(c, 1, step, "the step of a slice must be positive");
  return result_alias(c, view_slice(t, dim, start, size_max(end, start), step));
}

static Value narrow(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int dim = arg_dim(c, "dim", tensor_rank(t));
  Size start = from_end(arg_size(c, "start"), tensor_dim(t, dim));
  return result_alias(c, view_narrow(t, dim, start, arg_size(c, "length")));
}

static Value select_rule(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int dim = arg_dim(c, "dim", tensor_rank(t));
  Size asked = arg_size(c, "index"), length = tensor_dim(t, dim), index = from_end(asked, length);
  Size distance = size_min(index, size_sub(size_sub(length, 1), index));
  if (size_le(0, distance) != YES)
    REQUIRE_LE(c, 0, distance, "index %s is out of range for a dimension of size %s",
               size_text(c->b->arena, asked), size_text(c->b->arena, length));
  return result_alias(c, view_select(t, dim, index));
}

static Value as_strided(Call *c) {
  Tensor *t = arg_alias(c, "self");
  depend_on_layout(c, t);
  Size offset = arg_given(c, "storage_offset") ? arg_size(c, "storage_offset") : t->offset;
  return result_alias(c, view_as_strided(t, arg_shape(c, "size"), arg_shape(c, "stride"), offset));
}

const Op view_ops[] = {
    {"aten.alias.default aten.detach.default aten.lift_fresh.default", alias},
    {"aten.view.default aten._unsafe_view.default aten.view_as.default", view},
    {"aten.reshape.default aten.reshape_as.default aten._reshape_alias.default", reshape},
    {"aten.flatten.using_ints", flatten},
    {"aten.unflatten.int", unflatten},
    {"aten.squeeze.default aten.squeeze.dim aten.squeeze.dims", squeeze},
    {"aten.unsqueeze.default", unsqueeze},
    {"aten.expand.default aten.expand_as.default aten.broadcast_to.default", expand},
    {"aten.permute.default", permute},
    {"aten.transpose.int aten.swapaxes.default aten.swapdims.default", transpose},
    {"aten.t.default", transpose_matrix},
    {"aten.slice.Tensor", slice},
    {"aten.narrow.default aten.narrow.Tensor", narrow},
    {"aten.select.int", select_rule},
    {"aten.as_strided.default", as_strided},
    {0},
};
