// Integrals and derivatives estimated from samples.
#include "lower/ops/reduction.h"
#include "lower/ops/stepwise.h"

// x[front : size - back] along `dim`
static Value trimmed(Value x, int dim, int front, int back) {
  Size size = ir_dim(x, dim), start = size_min(front, size);
  return ir_narrow(x, dim, start, size_max(size_sub(size, front + back), 0));
}

// x[i : i + 1] along `dim`. A negative `i` counts from the end.
static Value one_at(Value x, int dim, int i) {
  return ir_narrow(x, dim, i < 0 ? size_add(ir_dim(x, dim), i) : size_of(i), size_of(1));
}

// The gaps between the points at which `y` was sampled, shaped to broadcast with it.
static Value gaps(Call *c, Value points, Value y, int dim) {
  if (ir_dtype(points) == HLOW_BOOL) return invalid(c, "the sample points cannot be bool");
  Shape shape = ir_shape(points);
  if (shape.rank == 1) {
    REQUIRE_EQ(c, shape.dims[0], ir_dim(y, dim), "each sample needs one point");
    shape = shape_with(shape_filled(ir_rank(y), 1), dim, shape.dims[0]);
  }
  while (shape.rank < ir_rank(y)) shape = shape_insert(shape, 0, size_of(1));
  points = ir_reshape(points, shape);
  return step_sub(c, trimmed(points, dim, 1, 0), trimmed(points, dim, 0, 1));
}

static int sampled_dim(Call *c, Value y, int64_t dim) {
  if (!ir_rank(y)) invalid(c, "a 0-d tensor has no samples along a dimension");
  return wrap_dim(c, dim, ir_rank(y));
}

// ---- The trapezoidal rule

static Value along(Call *c, const char *op, Value x, int dim) {
  return aten(c, op, ARGS(as_tensor(x), as_int(c, dim)));
}

static Value neighbour_sums(Call *c, Value y, int dim) {
  return step_add(c, trimmed(y, dim, 0, 1), trimmed(y, dim, 1, 0));
}

// (y[i] + y[i + 1]) * (x[i + 1] - x[i])
static Value doubled_areas(Call *c, Value y, int dim) {
  return step_mul(c, neighbour_sums(c, y, dim), gaps(c, arg_tensor(c, "x"), y, dim));
}

static Value real_spacing(Call *c) {
  Value dx = arg_number(c, "dx");
  if (!ir_dtype_in(dx, REALS)) return invalid(c, "dx must be a real number");
  return ir_convert(dx, HLOW_FLOAT64);
}

static Value times(Call *c, Value x, Value number) {
  return aten(c, "aten.mul.Tensor", ARGS(as_tensor(x), as_number(number)));
}

static Value trapezoid(Call *c) {
  Value y = arg_tensor(c, "y");
  int dim = sampled_dim(c, y, arg_int(c, "dim"));
  if (size_is(ir_dim(y, dim), 0))
    return ir_full(c->b, ir_dtype(y), shape_drop(ir_shape(y), AXES(dim)), 0);
  if (arg_given(c, "x"))
    return step_scale(c, along(c, "aten.sum.dim_IntList", doubled_areas(c, y, dim), dim), 0.5);
  // With even spacing, all samples count in full but the two at the ends.
  Value ends = ir_squeeze(step_add(c, one_at(y, dim, 0), one_at(y, dim, -1)), dim);
  Value sum = step_sub(c, along(c, "aten.sum.dim_IntList", y, dim), step_scale(c, ends, 0.5));
  return times(c, sum, real_spacing(c));
}

static Value cumulative_trapezoid(Call *c) {
  Value y = arg_tensor(c, "y");
  int dim = sampled_dim(c, y, arg_int(c, "dim"));
  if (arg_given(c, "x"))
    return step_scale(c, along(c, "aten.cumsum.default", doubled_areas(c, y, dim), dim), 0.5);
  Value areas = times(c, neighbour_sums(c, y, dim), ir_scale(real_spacing(c), 0.5));
  return along(c, "aten.cumsum.default", areas, dim);
}

// ---- Gradients: central differences inside, and one-sided ones at the two edges

typedef struct {
  Value first, inner, last;
} Slopes;

static Value sum_of_three(Call *c, Value x, Value y, Value z) {
  return step_add(c, step_add(c, x, y), z);
}

// f[i + 1] - f[i]
static Value rise(Call *c, Value f, int dim, int i) {
  return step_sub(c, one_at(f, dim, i + 1), one_at(f, dim, i));
}

// w[0] f[i] + w[1] f[i + 1] + w[2] f[i + 2]
static Value even_stencil(Call *c, Value f, int dim, int i, const double *w) {
  return sum_of_three(c, step_scale(c, one_at(f, dim, i), w[0]),
                      step_scale(c, one_at(f, dim, i + 1), w[1]),
                      step_scale(c, one_at(f, dim, i + 2), w[2]));
}

static Value per_step(Call *c, Value x, Arg step) {
  return aten(c, "aten.div.Tensor", ARGS(as_tensor(x), step));
}

static Slopes even_slopes(Call *c, Value f, int dim, Arg step, bool curved) {
  Value first = curved ? even_stencil(c, f, dim, 0, (double[]){-1.5, 2, -0.5}) : rise(c, f, dim, 0);
  Value last = curved ? even_stencil(c, f, dim, -3, (double[]){0.5, -2, 1.5}) : rise(c, f, dim, -2);
  Value across = step_sub(c, trimmed(f, dim, 2, 0), trimmed(f, dim, 0, 2));
  return (Slopes){per_step(c, first, step), step_scale(c, per_step(c, across, step), 0.5),
                  per_step(c, last, step)};
}

// The slope of the parabola through three samples f with gaps p and q, at sample `at`.
static Value parabola_slope(Call *c, const Value *f, Value p, Value q, int at) {
  Value span = ir_add(p, q);
  Value numerators[3][3] = {
      {ir_neg(ir_add(ir_scale(p, 2), q)), span, ir_neg(p)},
      {ir_neg(q), ir_sub(q, p), p},
      {q, ir_neg(span), ir_add(ir_scale(q, 2), p)},
  };
  Value denominators[] = {ir_mul(p, span), ir_mul(p, q), ir_mul(q, span)}, terms[3];
  for (int i = 0; i < 3; i++)
    terms[i] = step_mul(c, step_div(c, numerators[at][i], denominators[i]), f[i]);
  return sum_of_three(c, terms[0], terms[1], terms[2]);
}

static Slopes uneven_slopes(Call *c, Value f, int dim, Value points, bool curved) {
  if (ir_rank(points) != 1) invalid(c, "the coordinates must be vectors");
  Value h = gaps(c, points, f, dim);
  Value threes[] = {trimmed(f, dim, 0, 2), trimmed(f, dim, 1, 1), trimmed(f, dim, 2, 0)};
  Value p = trimmed(h, dim, 0, 1), q = trimmed(h, dim, 1, 0);
  Value inner = parabola_slope(c, threes, p, q, 1);
  if (curved)
    return (Slopes){one_at(parabola_slope(c, threes, p, q, 0), dim, 0), inner,
                    one_at(parabola_slope(c, threes, p, q, 2), dim, -1)};
  return (Slopes){step_div(c, rise(c, f, dim, 0), one_at(h, dim, 0)), inner,
                  step_div(c, rise(c, f, dim, -2), one_at(h, dim, -1))};
}

enum { STEPS, COORDINATES };

static Value gradient(Call *c) {
  Value f = arg_tensor(c, "self");
  if (ir_dtype(f) == HLOW_UINT8) return invalid(c, "a gradient is not defined for uint8");
  int64_t order = arg_int(c, "edge_order");
  if (order != 1 && order != 2) return invalid(c, "edge_order must be 1 or 2");
  Axes dims = arg_given(c, "dim") ? arg_dims(c, "dim", ir_rank(f)) : axes_range(0, ir_rank(f));
  Arg spacing = arg_given(c, "spacing") ? *arg_named(c, "spacing") : as_float(c, 1);
  if (spacing.kind == ARG_LIST && spacing.list.count != dims.count)
    return invalid(c, "the spacing needs one item for each of %d dimensions", dims.count);
  for (int i = 0; i < dims.count; i++) {
    int dim = dims.at[i];
    REQUIRE_LE(c, order + 1, ir_dim(f, dim), "dimension %d needs more than edge_order samples",
               dim);
    Arg own = spacing.kind == ARG_LIST ? spacing.list.at[i] : spacing;
    Slopes s = c->op->variant == COORDINATES
                   ? uneven_slopes(c, f, dim, to_tensor(c, &own), order == 2)
                   : even_slopes(c, f, dim, own, order == 2);
    result(c, ir_concat(VALUES(s.first, s.inner, s.last), dim));
  }
  return no_result(c);
}

const Op calculus_ops[] = {
    {"aten.trapezoid.x aten.trapezoid.dx aten.trapz.x aten.trapz.dx", trapezoid, PROMOTE_NONE,
     NUMBERS},
    {"aten.cumulative_trapezoid.x aten.cumulative_trapezoid.dx", cumulative_trapezoid, PROMOTE_NONE,
     NUMBERS},
    {"aten.gradient.array aten.gradient.scalarint aten.gradient.scalararray "
     "aten.gradient.scalarrayint aten.gradient.scalarrayarray",
     gradient, PROMOTE_NONE, NUMBERS, .variant = STEPS},
    {"aten.gradient.tensorarray aten.gradient.tensorarrayint", gradient, PROMOTE_NONE, NUMBERS,
     .variant = COORDINATES},
    {0},
};
