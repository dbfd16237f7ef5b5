// Views of all of a tensor's elements, in another shape or order.
#include "lower/rule.h"

static Value alias(Call *c) {
  Tensor *t = arg_alias(c, "0");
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
  Tensor *t = arg_alias(c, "0"), *result = view_if_possible(t, shape);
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

static Value reshape_copy(Call *c) {
  Value x = arg_tensor(c, "0");
  return result_strided(c, ir_reshape(x, inferred(c, arg_shape(c, "1"), ir_numel(x))), (Shape){0});
}

static Value ravel(Call *c) {
  Args dense = apply(c, "aten.contiguous.default", c->args.at, 1);
  if (failed(c)) return no_result(c);
  Tensor *t = dense.at[0].tensor;
  return result_alias(c, view_regardless(t, SHAPE(shape_numel(tensor_shape(t)))));
}

static Value flatten(Call *c) {
  Shape shape = tensor_shape(arg_alias(c, "0"));
  int first = arg_dim(c, "1", shape.rank), last = arg_dim(c, "2", shape.rank);
  if (first > last) return invalid(c, "start_dim must not come after end_dim");
  Size merged = shape_numel(shape_range(shape, first, last + 1));
  return reshaped(c, shape_insert(shape_drop(shape, axes_range(first, last + 1)), first, merged));
}

static Value split_into(Call *c, Shape parts) {
  Tensor *t = arg_alias(c, "0");
  Shape shape = tensor_shape(t);
  int dim = arg_dim(c, "dim", shape.rank);
  if (!shape.rank || !parts.rank) return invalid(c, "there is no dimension to split, or no parts");
  shape = shape_join(shape_join(shape_range(shape, 0, dim), inferred(c, parts, shape.dims[dim])),
                     shape_range(shape, dim + 1, shape.rank));
  return result_alias(c, view_regardless(t, shape));
}

static Value unflatten(Call *c) { return split_into(c, arg_shape(c, "sizes")); }

static Value split_dim(Call *c) {
  return split_into(c, SHAPE(arg_size(c, "outer_length"), size_of(-1)));
}

static Value squeeze(Call *c) {
  Tensor *t = arg_alias(c, "0");
  int rank = tensor_rank(t);
  Axes asked = arg_given(c, "1") ? arg_dims(c, "1", rank) : axes_range(0, rank), dims = {0};
  for (int i = 0; i < asked.count; i++)
    if (size_is_one(c, tensor_dim(t, asked.at[i]))) axes_push(&dims, asked.at[i]);
  return result_alias(c, view_squeeze(t, dims));
}

static Value unsqueeze(Call *c) {
  Tensor *t = arg_alias(c, "self");
  return result_alias(c, view_unsqueeze(t, arg_dim(c, "dim", tensor_rank(t) + 1)));
}

// [] becomes [1], [n] becomes [1, n], and [m, n] becomes [m, n, 1].
static Value at_least(Call *c) {
  Args tensors = arg_list(c, "0");
  for (int i = 0; i < tensors.count; i++) {
    Tensor *t = to_alias(c, &tensors.at[i]);
    for (int rank = tensor_rank(t); rank < c->op->variant; rank++)
      t = view_unsqueeze(t, rank == 2 ? 2 : 0);
    result_alias(c, t);
  }
  return no_result(c);
}

// ---- Broadcasting

static Value expand(Call *c) {
  Tensor *t = arg_alias(c, "self");
  Shape shape = arg_given(c, "other") ? tensor_shape(arg_alias(c, "other")) : arg_shape(c, "size");
  for (int d = 0, added = shape.rank - tensor_rank(t); d < shape.rank; d++)
    if (size_is(shape.dims[d], -1) && d >= added) shape.dims[d] = tensor_dim(t, d - added);
  return result_alias(c, view_expand(t, shape));
}

static Value broadcast_tensors(Call *c) {
  Args tensors = arg_list(c, "tensors");
  Shape shape = {0};
  for (int i = 0; i < tensors.count; i++) {
    Shape before = shape, own = tensor_shape(to_alias(c, &tensors.at[i]));
    if (!shape_broadcast(before, own, &shape))
      return invalid(c, "the shapes %s and %s do not broadcast together",
                     shape_text(c->b->arena, before), shape_text(c->b->arena, own));
  }
  for (int i = 0; i < tensors.count; i++)
    result_alias(c, view_expand(to_alias(c, &tensors.at[i]), shape));
  return no_result(c);
}

// Dimension i of `t` becomes dims.at[i], and those ascend.
static Tensor *expanded_in(Tensor *t, Shape shape, Axes dims) {
  for (int d = 0; d < shape.rank; d++)
    if (!axes_has(dims, d)) t = view_unsqueeze(t, d < tensor_rank(t) ? d : tensor_rank(t));
  return view_expand(t, shape);
}

static Value broadcast_in_dim(Call *c) {
  Shape shape = arg_shape(c, "shape");
  Axes dims = arg_dims(c, "broadcast_dimensions", shape.rank);
  return result_alias(c, expanded_in(arg_alias(c, "a"), shape, dims));
}

// Each vector runs along a dimension of its own. With "xy", the first two trade places.
static Value meshgrid(Call *c) {
  Args vectors = arg_list(c, "tensors");
  if (!vectors.count || vectors.count > HLOW_MAX_RANK)
    return invalid(c, "a grid takes 1 to %d tensors", HLOW_MAX_RANK);
  bool trade = arg_given(c, "indexing") && arg_choice(c, "indexing", "ij xy") && vectors.count > 1;
  Axes dims =
      trade ? axes_join(AXES(1, 0), axes_range(2, vectors.count)) : axes_range(0, vectors.count);
  Shape shape = {0};
  for (int d = 0; d < dims.count; d++)
    shape_push(&shape, tensor_dim(to_alias(c, &vectors.at[dims.at[d]]), 0));
  for (int i = 0; i < vectors.count; i++) {
    Tensor *t = to_alias(c, &vectors.at[i]);
    if (tensor_rank(t) > 1 || tensor_dtype(t) != c->dtype)
      return invalid(c, "a grid is made from vectors of one dtype");
    result_alias(c, expanded_in(t, shape, AXES(dims.at[i])));
  }
  return no_result(c);
}

// ---- Reordering

static Value permute(Call *c) {
  Tensor *t = arg_alias(c, "0");
  return result_alias(c, view_permute(t, arg_dims(c, "1", tensor_rank(t))));
}

static Value movedim(Call *c) {
  Tensor *t = arg_alias(c, "self");
  int rank = tensor_rank(t);
  Axes from = arg_dims(c, "source", rank), to = arg_dims(c, "destination", rank);
  if (from.count != to.count) return invalid(c, "each source needs one destination");
  from = axes_join(from, axes_others(from, rank));
  to = axes_join(to, axes_others(to, rank));
  Axes order = {rank};
  for (int i = 0; i < rank; i++) order.at[to.at[i]] = from.at[i];
  return result_alias(c, view_permute(t, order));
}

static Tensor *swapped(Call *c, int64_t a, int64_t b) {
  Tensor *t = arg_alias(c, "self");
  int first = wrap_dim(c, a, tensor_rank(t)), second = wrap_dim(c, b, tensor_rank(t));
  Axes order = axes_range(0, tensor_rank(t));
  order.at[first] = second;
  order.at[second] = first;
  return view_permute(t, order);
}

static Value transpose(Call *c) {
  return result_alias(c, swapped(c, arg_int(c, "1"), arg_int(c, "2")));
}

static Value transpose_matrix(Call *c) {
  if (tensor_rank(arg_alias(c, "self")) > 2) return invalid(c, "t() takes at most 2 dimensions");
  return result_alias(c, swapped(c, 0, -1));
}

enum { PLAIN, CONJUGATE };

static Value transpose_matrices(Call *c) {
  Tensor *t = swapped(c, tensor_rank(arg_alias(c, "self")) ? -2 : 0, -1);
  return result_alias(c, c->op->variant == CONJUGATE ? view_conj(t) : t);
}

static Value reverse_dims(Call *c) {
  Tensor *t = arg_alias(c, "self");
  Axes order = {0};
  for (int d = tensor_rank(t) - 1; d >= 0; d--) axes_push(&order, d);
  return result_alias(c, view_permute(t, order));
}

const Op view_ops[] = {
    {"aten.alias.default aten.detach.default aten.lift.default aten.lift_fresh.default "
     "prims.view_of.default",
     alias},
    {"aten.view.default aten._unsafe_view.default aten.view_as.default", view},
    {"aten.reshape.default aten.reshape_as.default aten._reshape_alias.default", reshape},
    {"aten._reshape_copy.default prims.reshape.default", reshape_copy},
    {"aten.ravel.default", ravel},
    {"aten.flatten.using_ints prims.collapse_view.default", flatten},
    {"aten.unflatten.int", unflatten},
    {"prims.split_dim.default", split_dim},
    {"aten.squeeze.default aten.squeeze.dim aten.squeeze.dims prims.squeeze.default", squeeze},
    {"aten.unsqueeze.default", unsqueeze},
    {"aten.atleast_1d.default aten.atleast_1d.Sequence", at_least, .variant = 1},
    {"aten.atleast_2d.default aten.atleast_2d.Sequence", at_least, .variant = 2},
    {"aten.atleast_3d.default aten.atleast_3d.Sequence", at_least, .variant = 3},
    {"aten.expand.default aten.expand_as.default aten.broadcast_to.default", expand},
    {"aten.broadcast_tensors.default", broadcast_tensors},
    {"prims.broadcast_in_dim.default", broadcast_in_dim},
    {"aten.meshgrid.default aten.meshgrid.indexing", meshgrid},
    {"aten.permute.default prims.transpose.default", permute},
    {"aten.movedim.int aten.movedim.intlist aten.moveaxis.int aten.moveaxis.intlist", movedim},
    {"aten.transpose.int aten.swapaxes.default aten.swapdims.default", transpose},
    {"aten.t.default", transpose_matrix},
    {"aten.mT.default", transpose_matrices, .variant = PLAIN},
    {"aten.mH.default aten.adjoint.default aten.matrix_H.default", transpose_matrices,
     .variant = CONJUGATE},
    {"aten.numpy_T.default", reverse_dims},
    {0},
};
