// Layer, RMS, group and weight normalisation, and their gradients.
#include "lower/ops/normalization.h"

#include "ir/nn.h"
#include "lower/lowering.h"
#include "lower/ops/backward.h"

DType norm_parameter_dtype(Call *c) {
  const char *names[] = {"weight", "bias", "running_mean", "running_var", "mean", "save_mean"};
  DType found = c->dtype;
  for (int i = 0; i < COUNT_OF(names); i++) {
    DType dtype = arg_given(c, names[i]) ? tensor_dtype(arg_alias(c, names[i])) : c->dtype;
    if (dtype != c->dtype && dtype != c->compute)
      invalid(c, "'%s' is %s, but the input is %s", names[i], hlow_dtype_name(dtype),
              hlow_dtype_name(c->dtype));
    if (dtype == c->compute) found = dtype;
  }
  return found;
}

// For a 16-bit input, tracing records some results in 16 bits where eager gives float32, and
// others the other way round. Eager is followed: a mean rounded to fit would spoil the gradients.
Value norm_finish(Call *c) {
  Lowering *l = c->lowering;
  for (int i = 0; i < l->node->result_count && i < c->results.count; i++) {
    const Arg *given = &c->results.at[i];
    if (l->node->results[i] == HLOW_NO_VALUE || given->kind != ARG_TENSOR) continue;
    const GraphValue *recorded = &l->graph->values.at[l->node->results[i]];
    l->dtypes_misrecorded |= recorded->used && recorded->dtype != tensor_dtype(given->tensor) &&
                             dtype_widened(recorded->dtype) == c->compute;
  }
  return no_result(c);
}

// The corrected two-pass algorithm. A plain sum leaves the mean a few ulps off, which is not small
// beside the deviation of values that lie far from zero. The distances sum to that error.
NormMoments moments_over(Value x, Axes dims) {
  Value count = ir_size(x.b, ir_dtype(x), shape_numel(shape_pick(ir_shape(x), dims)));
  Value estimate = ir_div(ir_reduce(x, dims, &SUM), count);
  Value distances = ir_sub(x, ir_keep_dims(estimate, dims));
  Value squares = ir_reduce(ir_square(distances), dims, &SUM), zero = ir_like(x, 0);
  // An infinite mean must not become NaN.
  Value residual = ir_select(ir_is_finite(squares), ir_reduce(distances, dims, &SUM), zero);
  Value error = ir_div(residual, count);
  return (NormMoments){ir_add(estimate, error),
                       ir_max(ir_sub(squares, ir_mul(error, residual)), zero)};
}

Value channel_vector(Call *c, const char *name, Value x) {
  Value vector = arg_tensor(c, name);
  if (!ir_present(vector)) return vector;
  REQUIRE_EQ(c, ir_numel(vector), ir_dim(x, 1), "'%s' needs one element for each channel", name);
  return ir_flatten(vector);
}

static Value channel_argument(Call *c, const char *name, Value x) {
  Value vector = channel_vector(c, name, x);
  return ir_present(vector) ? ir_broadcast_in(vector, ir_shape(x), AXES(1)) : vector;
}

// (grad - mean(grad) - unit * mean(grad * unit)) * inverse_deviation
Value standardization_gradient(Value grad, Value unit, Value inverse_deviation, Axes dims) {
  Value along = ir_mul(unit, ir_mean_keep(ir_mul(grad, unit), dims));
  return ir_mul(ir_sub(ir_sub(grad, ir_mean_keep(grad, dims)), along), inverse_deviation);
}

static Value weighted(Value x, Value weight) { return ir_present(weight) ? ir_mul(x, weight) : x; }

// A GPU keeps the statistics of 16-bit floats in float32, which only the archive's record tells.
static DType statistics_dtype(Call *c) {
  const GraphNode *node = c->lowering->node;
  for (int i = 1; i < node->result_count; i++)
    if (node->results[i] != HLOW_NO_VALUE &&
        c->lowering->graph->values.at[node->results[i]].dtype == c->compute)
      return c->compute;
  return norm_parameter_dtype(c);
}

// Adds the mean and 1 / sqrt(variance + eps) over `dims` as results of that shape.
static Value result_statistics(Call *c, Value x, Axes dims, Shape shape) {
  NormMoments moments = moments_over(x, dims);
  Value count = ir_size(c->b, ir_dtype(x), shape_numel(shape_pick(ir_shape(x), dims)));
  Value mean = moments.mean, variance = ir_div(moments.squares, count);
  Value inverse = ir_rsqrt(ir_add(variance, arg_scalar(c, "eps", x)));
  DType dtype = statistics_dtype(c);
  result_as(c, ir_reshape(ir_is_empty(x) ? ir_full_like(mean, 0) : mean, shape), dtype);
  result_as(c, ir_reshape(inverse, shape), dtype);
  return norm_finish(c);
}

// ---- Over the last dimensions

static Axes normalized_dims(Call *c, Value x) {
  Shape shape = arg_shape(c, "normalized_shape");
  int first = ir_rank(x) - shape.rank;
  if (!shape.rank || first < 0 ||
      shape_eq(shape, shape_range(ir_shape(x), first, ir_rank(x))) == NO)
    invalid(c, "%s does not end in the normalized shape %s", ir_type_text(x),
            shape_text(c->b->arena, shape));
  return axes_range(failed(c) ? ir_rank(x) : first, ir_rank(x));
}

// x's shape with size 1 in `dims`.
static Shape statistics_shape(Value x, Axes dims) {
  Shape shape = ir_shape(x);
  for (int i = 0; i < dims.count; i++) shape.dims[dims.at[i]] = size_of(1);
  return shape;
}

static Value layer_norm(Call *c) {
  Value x = arg_tensor(c, "input");
  norm_parameter_dtype(c);
  return ir_layer_norm(x, arg_tensor(c, "weight"), arg_tensor(c, "bias"), arg_scalar(c, "eps", x),
                       normalized_dims(c, x).count);
}

static Value native_layer_norm(Call *c) {
  Value x = arg_tensor(c, "input");
  Axes dims = normalized_dims(c, x);
  result(c, layer_norm(c));
  return result_statistics(c, x, dims, statistics_shape(x, dims));
}

static Value layer_norm_backward(Call *c) {
  Value x = arg_tensor(c, "input"), grad = arg_tensor(c, "grad_out");
  require_gradient_shape(c, grad, ir_shape(x));
  Axes dims = normalized_dims(c, x), rows = axes_others(dims, ir_rank(x));
  Value inverse = ir_reshape(arg_tensor(c, "rstd"), statistics_shape(x, dims));
  Value unit = ir_mul(ir_sub(x, ir_reshape(arg_tensor(c, "mean"), ir_shape(inverse))), inverse);
  Value dx = standardization_gradient(weighted(grad, arg_tensor(c, "weight")), unit, inverse, dims);
  result_if_wanted(c, dx, c->dtype);
  result_if_wanted(c, ir_reduce(ir_mul(grad, unit), rows, &SUM), norm_parameter_dtype(c));
  return result_if_wanted(c, ir_reduce(grad, rows, &SUM), norm_parameter_dtype(c));
}

static Value rms_epsilon(Call *c, Value x) {
  return arg_given(c, "eps") ? arg_scalar(c, "eps", x)
                             : ir_like(x, dtype_epsilon(dtype_real(c->compute)));
}

// 1 / sqrt(mean(x^2) + eps). A complex x is squared as it is, not by its modulus.
static Value inverse_rms(Call *c, Value x) {
  return ir_rsqrt(ir_add(ir_mean_keep(ir_square(x), normalized_dims(c, x)), rms_epsilon(c, x)));
}

static Value rms_norm(Call *c) {
  Value x = arg_tensor(c, "input"), weight = arg_tensor(c, "weight");
  if (ir_dtype_in(x, COMPLEXES)) return weighted(ir_mul(x, inverse_rms(c, x)), weight);
  return ir_rms_norm(x, weight, rms_epsilon(c, x), normalized_dims(c, x).count);
}

static Value fused_rms_norm(Call *c) {
  result(c, rms_norm(c));
  return result_as(c, inverse_rms(c, arg_tensor(c, "input")), c->compute);
}

static Value fused_rms_norm_backward(Call *c) {
  Value x = arg_tensor(c, "input"), grad = arg_tensor(c, "grad_out");
  require_gradient_shape(c, grad, ir_shape(x));
  Axes dims = normalized_dims(c, x), rows = axes_others(dims, ir_rank(x));
  Value inverse = ir_reshape(arg_tensor(c, "rstd"), statistics_shape(x, dims));
  Value unit = ir_mul(x, inverse), g = weighted(grad, arg_tensor(c, "weight"));
  Value along = ir_mul(unit, ir_mean_keep(ir_mul(g, unit), dims));
  result_if_wanted(c, ir_mul(ir_sub(g, along), inverse), c->dtype);
  Value dw = arg_given(c, "weight") ? ir_reduce(ir_mul(grad, unit), rows, &SUM) : ir_absent(c->b);
  return result_if_wanted(c, dw, c->dtype);
}

// ---- Over groups of channels

// x as [batch, group, the rest].
static Value in_groups(Call *c, Value x) {
  Size groups = arg_size(c, arg_given(c, "group") ? "group" : "num_groups");
  if (ir_rank(x) < 2 || size_le(1, groups) == NO ||
      size_eq(size_mod(ir_dim(x, 1), groups), 0) == NO)
    return invalid(c, "the channels of %s do not form %s group(s)", ir_type_text(x),
                   size_text(c->b->arena, groups));
  Size rest = shape_numel(shape_range(ir_shape(x), 1, ir_rank(x)));
  return ir_reshape(x, SHAPE(ir_dim(x, 0), groups, size_div(rest, groups)));
}

static Value group_norm(Call *c) {
  Value x = arg_tensor(c, "input"), none = ir_absent(c->b);
  norm_parameter_dtype(c);
  Value unit = ir_layer_norm(in_groups(c, x), none, none, arg_scalar(c, "eps", x), 1);
  Value y = weighted(ir_reshape(unit, ir_shape(x)), channel_argument(c, "weight", x));
  return arg_given(c, "bias") ? ir_add(y, channel_argument(c, "bias", x)) : y;
}

static Value native_group_norm(Call *c) {
  Value groups = in_groups(c, arg_tensor(c, "input"));
  result(c, group_norm(c));
  return result_statistics(c, groups, AXES(2), shape_range(ir_shape(groups), 0, 2));
}

static Value group_norm_backward(Call *c) {
  Value x = arg_tensor(c, "input"), grad = arg_tensor(c, "grad_out"), groups = in_groups(c, x);
  require_gradient_shape(c, grad, ir_shape(x));
  Value inverse = ir_reshape(arg_tensor(c, "rstd"), statistics_shape(groups, AXES(2)));
  Value unit =
      ir_mul(ir_sub(groups, ir_reshape(arg_tensor(c, "mean"), ir_shape(inverse))), inverse);
  Value g = in_groups(c, weighted(grad, channel_argument(c, "weight", x)));
  Value dx = standardization_gradient(g, unit, inverse, AXES(2));
  Axes others = axes_others(AXES(1), ir_rank(x));
  Value dw = ir_reduce(ir_mul(grad, ir_reshape(unit, ir_shape(x))), others, &SUM);
  result_if_wanted(c, ir_reshape(dx, ir_shape(x)), c->dtype);
  result_if_wanted(c, dw, norm_parameter_dtype(c));
  result_if_wanted(c, ir_reduce(grad, others, &SUM), norm_parameter_dtype(c));
  return norm_finish(c);
}

// ---- Weights: g * v / |v|

// All dimensions but the call's. Here -1 stands for none, and not for the last.
static Axes dims_except(Call *c, Value v) {
  Axes kept = arg_int(c, "dim") == -1 ? (Axes){0} : AXES(arg_dim(c, "dim", ir_rank(v)));
  return axes_others(kept, ir_rank(v));
}

static Value norm_except_dim(Call *c) {
  Value v = arg_tensor(c, "v");
  bool whole = arg_int(c, "dim") == -1;
  // A last dimension of size 1 keeps the list from being empty, which would mean all.
  Axes dims = axes_join(dims_except(c, v), AXES(ir_rank(v)));
  Value norm = aten(c, "aten.linalg_vector_norm.default",
                    ARGS(as_tensor(ir_unsqueeze(v, -1)), *arg_named(c, "pow"), as_axes(c, dims)));
  return whole ? norm : ir_keep_dims(norm, dims_except(c, v));
}

static Value euclidean_norm(Call *c, Value v) {
  return ir_sqrt(ir_reduce_keep(ir_square(v), dims_except(c, v), &SUM));
}

static Value weight_norm(Call *c) {
  Value v = arg_tensor(c, "v");
  // Eager has one kernel for the first or the last dimension, and otherwise rounds each step.
  bool fused = arg_int(c, "dim") == 0 || arg_int(c, "dim") == ir_rank(v) - 1;
  DType step = fused ? c->compute : c->dtype;
  Value norm = widen(cast(euclidean_norm(c, v), step));
  return ir_mul(v, widen(cast(ir_div(arg_tensor(c, "g"), norm), step)));
}

static Value weight_norm_interface(Call *c) {
  Value norm = euclidean_norm(c, arg_tensor(c, "v"));
  result(c, weight_norm(c));
  return result_as(c, ir_reshape(norm, ir_shape(arg_tensor(c, "g"))), c->compute);
}

// With u = v / |v|: dg = sum(grad * u), and dv = (grad - u * dg) * g / |v|.
static Value weight_norm_backward(Call *c) {
  Value v = arg_tensor(c, "saved_v"), g = arg_tensor(c, "saved_g"), grad = arg_tensor(c, "grad_w");
  Value norm = arg_tensor(c, "saved_norms"), u = ir_div(v, norm);
  Value dg = ir_reduce_keep(ir_mul(grad, u), dims_except(c, v), &SUM);
  Value dv = ir_mul(ir_sub(grad, ir_mul(u, dg)), ir_div(g, norm));
  return results(c, VALUES(dv, ir_reshape(dg, ir_shape(g))));
}

const Op normalization_ops[] = {
    {"aten.layer_norm.default", layer_norm, PROMOTE_FIRST, FLOATS},
    {"aten.native_layer_norm.default", native_layer_norm, PROMOTE_FIRST, FLOATS},
    {"aten.native_layer_norm_backward.default", layer_norm_backward, PROMOTE_FIRST, FLOATS},
    {"aten.rms_norm.default", rms_norm, PROMOTE_FIRST, INEXACT},
    {"aten._fused_rms_norm.default", fused_rms_norm, PROMOTE_FIRST, INEXACT},
    {"aten._fused_rms_norm_backward.default", fused_rms_norm_backward, PROMOTE_FIRST, FLOATS},
    {"aten.group_norm.default", group_norm, PROMOTE_FIRST, FLOATS},
    {"aten.native_group_norm.default", native_group_norm, PROMOTE_FIRST, FLOATS},
    {"aten.native_group_norm_backward.default", group_norm_backward, PROMOTE_FIRST, FLOATS},
    {"aten.norm_except_dim.default", norm_except_dim, PROMOTE_NONE, INEXACT},
    {"aten._weight_norm.default", weight_norm, PROMOTE_SAME, FLOATS},
    {"aten._weight_norm_interface.default", weight_norm_interface, PROMOTE_SAME, FLOATS},
    {"aten._weight_norm_interface_backward.default", weight_norm_backward, PROMOTE_FIRST, FLOATS},
    {0},
};
