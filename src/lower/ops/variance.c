// Variances, covariances and correlations.
#include "lower/math/elementary.h"
#include "lower/math/moments.h"
#include "lower/ops/reduction.h"
#include "lower/ops/stepwise.h"

static Value arg_correction(Call *c, Value like) {
  if (arg_given(c, "correction")) return arg_scalar(c, "correction", like);
  return arg_given(c, "unbiased") ? arg_scalar(c, "unbiased", like) : ir_like(like, 1);
}

static Moments real_moments(Call *c, Value x, Axes dims) {
  DType dtype = ir_dtype(x);
  if (dtype == HLOW_FLOAT64 || !has_fast_float64(c))
    return moments_of(x, dims, arg_correction(c, x));
  x = ir_convert(x, HLOW_FLOAT64);
  Moments m = moments_of_widened(x, dims, arg_correction(c, x));
  return (Moments){ir_convert(m.mean, dtype), ir_convert(m.variance, dtype),
                   ir_convert(m.deviation, dtype)};
}

static Moments moments(Call *c, Value x, Axes dims) {
  if (!ir_dtype_in(x, COMPLEXES)) return real_moments(c, x, dims);
  Moments a = real_moments(c, ir_real(x), dims), b = real_moments(c, ir_imag(x), dims);
  return (Moments){ir_complex(a.mean, b.mean), ir_add(a.variance, b.variance),
                   ir_abs(ir_complex(a.deviation, b.deviation))};
}

enum { ROOT = 1, WITH_MEAN = 2 };

static Value variance(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  Moments m = moments(c, x, dims);
  Value spread = c->op->variant & ROOT ? m.deviation : m.variance;
  if (shape_is_empty(shape_pick(ir_shape(x), dims))) spread = ir_full_like(spread, NAN);
  result(c, maybe_keep(c, spread, dims));
  return c->op->variant & WITH_MEAN ? maybe_keep(c, m.mean, dims) : no_result(c);
}

static Value primitive_variance(Call *c) {
  Args args = c->args;
  return aten(c, "aten.var.correction", ARGS(args.at[0], args.at[1], args.at[2]));
}

// ---- Between variables, which are the rows of a matrix

static Value summed(Call *c, Value x) {
  return aten(c, "aten.sum.dim_IntList", ARGS(as_tensor(x), as_int(c, -1), as_bool(c, true)));
}

// One weight for each observation, or an absent value.
static Value observation_weights(Call *c, const char *name, DTypes dtypes, Size count) {
  Value w = arg_tensor(c, name);
  if (!ir_present(w)) return w;
  if (ir_rank(w) > 1 || !ir_dtype_in(w, dtypes))
    return invalid(c, "'%s' must be a vector of %s, not %s", name,
                   dtypes == FLOATS ? "floats" : "integers", ir_type_text(w));
  REQUIRE_EQ(c, ir_numel(w), count, "'%s' needs one weight for each observation", name);
  check(c, at_least(w, 0), "'%s' must not be negative", name);
  return w;
}

static Value weighted(Call *c, Value x, Value w) { return ir_present(w) ? step_mul(c, x, w) : x; }

static Value cov(Call *c) {
  Value x = arg_tensor(c, "self");
  if (ir_rank(x) > 2) return invalid(c, "%s has more than two dimensions", ir_type_text(x));
  if (ir_rank(x) < 2) x = ir_reshape(x, SHAPE(size_of(1), ir_numel(x)));
  Size count = ir_dim(x, 1);
  Value frequency = observation_weights(c, "fweights", INTEGERS, count);
  Value reliability = observation_weights(c, "aweights", FLOATS, count);
  Value w = ir_present(frequency) ? weighted(c, frequency, reliability) : reliability;

  Value total = ir_size(c->b, HLOW_INT64, count), correction = arg_number(c, "correction");
  if (ir_present(w)) {
    total = ir_reshape(summed(c, w), (Shape){0});
    check(c, ir_ne(total, ir_like(total, 0)), "the weights sum to zero");
  }
  if (ir_present(reliability)) {
    Value squares = ir_reshape(summed(c, step_mul(c, w, reliability)), (Shape){0});
    correction = step_div(c, step_mul(c, squares, correction), total);
  }
  Value freedom = step_sub(c, total, correction);

  Value centred = step_sub(c, x, step_div(c, summed(c, weighted(c, x, w)), total));
  Value adjoint = ir_conj(ir_swap_dims(weighted(c, centred, w), 0, 1));
  Value products = aten(c, "aten.mm.default", ARGS(as_tensor(centred), as_tensor(adjoint)));
  Value matrix = step_div(c, products, ir_max(freedom, ir_like(freedom, 0)));
  return size_is(ir_dim(x, 0), 1) ? ir_reshape(matrix, (Shape){0}) : matrix;
}

static Value within_one(Value x) { return ir_clamp(x, ir_like(x, -1), ir_like(x, 1)); }

static Value corrcoef(Call *c) {
  Value matrix = aten(c, "aten.cov.default", ARGS(*arg_named(c, "self")));
  if (ir_rank(matrix) == 0) return ir_div(matrix, matrix);
  Value i = ir_range(c->b, HLOW_INT64, ir_dim(matrix, 0));
  Value deviation = ir_sqrt(ir_real(ir_gather(matrix, AXES(0, 1), (Value[]){i, i})));
  Value r = step_div(c, step_div(c, matrix, ir_unsqueeze(deviation, 1)), deviation);
  if (!ir_dtype_in(r, COMPLEXES)) return within_one(r);
  return ir_complex(within_one(ir_real(r)), within_one(ir_imag(r)));
}

const Op variance_ops[] = {
    {"aten.var.default aten.var.dim aten.var.correction", variance, PROMOTE_SAME, INEXACT},
    {"aten.std.default aten.std.dim aten.std.correction", variance, PROMOTE_SAME, INEXACT,
     .variant = ROOT},
    {"aten.var_mean.default aten.var_mean.dim aten.var_mean.correction", variance, PROMOTE_SAME,
     INEXACT, .variant = WITH_MEAN},
    {"aten.std_mean.default aten.std_mean.dim aten.std_mean.correction", variance, PROMOTE_SAME,
     INEXACT, .variant = ROOT | WITH_MEAN},
    {"prims.var.default", primitive_variance},
    {"aten.cov.default", cov, PROMOTE_NONE, NUMBERS},
    {"aten.corrcoef.default", corrcoef, PROMOTE_NONE, NUMBERS},
    {0},
};
