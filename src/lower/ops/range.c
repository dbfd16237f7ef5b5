// Evenly spaced numbers.
#include <math.h>

#include "lower/rule.h"

// start + i * step, for numbers as Python has them.
static Value progression(Value start, Value step, Size length, DType dtype) {
  return ir_add(cast(start, dtype), ir_mul(ir_range(start.b, dtype, length), cast(step, dtype)));
}

// The same as if computed in float64 and then rounded. Multiples of a coarse enough power of two
// add up exactly in float32, and what is left over is too small for its own rounding to show.
static Value float32_progression(Builder *b, double start, double step, Size length) {
  int exponent;
  frexp(fabs(start) + fabs(step) * (double)size_range(length).max, &exponent);
  double grid = ldexp(1, exponent - 24);
  double start_rest = fmod(start, grid), step_rest = fmod(step, grid);
  Value i = ir_range(b, HLOW_FLOAT32, length);
  Value coarse = ir_offset(ir_scale(i, step - step_rest), start - start_rest);
  if (start_rest == 0 && step_rest == 0) return coarse;
  // The barrier keeps the compiler from regrouping the sums.
  return ir_add(ir_barrier(coarse), ir_offset(ir_scale(i, step_rest), start_rest));
}

// ---- By step

typedef struct {
  Arg start, end, step;
} Bounds;

static Bounds bounds_arg(Call *c) {
  return (Bounds){arg_given(c, "start") ? *arg_named(c, "start") : as_int(c, 0),
                  *arg_named(c, "end"),
                  arg_given(c, "step") ? *arg_named(c, "step") : as_int(c, 1)};
}

static bool are_integers(Call *c, Bounds r) {
  return ir_dtype_in(to_number(c, &r.start), EXACT) && ir_dtype_in(to_number(c, &r.end), EXACT) &&
         ir_dtype_in(to_number(c, &r.step), EXACT);
}

// 2.0 becomes 2, so that a range up to a size need not know that size.
static Arg as_whole_if_exact(Call *c, Arg bound) {
  Value number = to_number(c, &bound);
  double value;
  bool exact = ir_as_splat(number, &value) && fabs(value) < 0x1p53 && value == floor(value);
  return exact ? as_int(c, (int64_t)value) : bound;
}

enum { EXCLUSIVE, INCLUSIVE };  // Of the end.

static Size stepped_length(Call *c, Bounds r) {
  bool inclusive = c->op->variant == INCLUSIVE;
  if (are_integers(c, r)) {
    Size span = size_sub(to_size(c, &r.end), to_size(c, &r.start)), step = to_size(c, &r.step);
    if (size_is(step, 0)) invalid(c, "the step must not be zero");
    REQUIRE_LE(c, 0, size_mul(span, step), "the step leads away from the end");
    return inclusive ? size_add(size_div(span, step), 1) : size_ceil_div(span, step);
  }
  double start = to_float(c, &r.start), end = to_float(c, &r.end);
  double steps = (end - start) / to_float(c, &r.step);
  if (!(steps >= 0 && steps < 0x1p56))
    invalid(c, "the step does not lead from the start to the end");
  return size_of(failed(c) ? 0 : (int64_t)(inclusive ? floor(steps) + 1 : ceil(steps)));
}

// For an integer dtype the start and the step are truncated, after the elements are counted.
static Value stepped(Call *c, Bounds r, DType dtype) {
  if (dtype_in(dtype, COMPLEXES) && c->op->variant == EXCLUSIVE)
    return cast(stepped(c, r, dtype_real(dtype)), dtype);
  if (!dtype_in(dtype, REALS)) return invalid(c, "a range cannot be %s", hlow_dtype_name(dtype));
  r = (Bounds){as_whole_if_exact(c, r.start), as_whole_if_exact(c, r.end),
               as_whole_if_exact(c, r.step)};
  Size length = stepped_length(c, r);
  Value start = to_number(c, &r.start), step = to_number(c, &r.step);
  if (are_integers(c, r) || dtype_in(dtype, INTEGERS))
    return cast(progression(start, step, length, HLOW_INT64), dtype);
  if (dtype == HLOW_FLOAT64) return progression(start, step, length, dtype);
  return cast(float32_progression(c->b, to_float(c, &r.start), to_float(c, &r.step), length),
              dtype);
}

static Value arange(Call *c) {
  Bounds r = bounds_arg(c);
  return stepped(c, r, arg_dtype(c, "dtype", are_integers(c, r) ? HLOW_INT64 : default_dtype(c)));
}

// Here they are truncated first.
static Value range(Call *c) {
  Bounds r = bounds_arg(c);
  DType dtype = arg_dtype(c, "dtype", default_dtype(c));
  Arg *numbers[] = {&r.start, &r.end, &r.step};
  for (int i = 0; i < COUNT_OF(numbers) && dtype_in(dtype, INTEGERS); i++)
    *numbers[i] = as_number(cast(to_number(c, numbers[i]), HLOW_INT64));
  return stepped(c, r, dtype);
}

static Value iota(Call *c) {
  Value numbers =
      progression(arg_number(c, "start"), arg_number(c, "step"), arg_size(c, "length"), HLOW_INT64);
  return cast(numbers, arg_dtype(c, "dtype", HLOW_INT64));
}

static Value dim_arange(Call *c) {
  Value like = arg_tensor(c, "like");
  return ir_range(c->b, HLOW_INT64, ir_dim(like, arg_dim(c, "dim", ir_rank(like))));
}

// ---- By count

static DType spaced_dtype(Call *c, Size steps) {
  bool is_complex = ir_dtype_in(arg_number(c, "start"), COMPLEXES) ||
                    ir_dtype_in(arg_number(c, "end"), COMPLEXES);
  DType dtype =
      arg_dtype(c, "dtype", is_complex ? dtype_complex(default_dtype(c)) : default_dtype(c));
  REQUIRE_LE(c, 0, steps, "the number of steps must not be negative");
  if (is_complex && !dtype_in(dtype, COMPLEXES)) invalid(c, "complex ends need a complex dtype");
  if (dtype == HLOW_BOOL) REQUIRE_LE(c, steps, 1, "PyTorch does not define this operator for bool");
  return dtype;
}

// The first half counts from the start and the second from the end, so that both ends are exact.
static Value spaced(Value start, Value end, Value span, Size steps) {
  Builder *b = start.b;
  Value i = ir_range(b, HLOW_INT64, steps), last = ir_size(b, HLOW_INT64, size_sub(steps, 1));
  Value step = ir_div(span, cast(ir_max(last, ir_like(last, 1)), ir_dtype(span)));
  Value early = ir_lt(i, ir_size(b, HLOW_INT64, size_max(size_div(steps, 2), 1)));
  Value distance = cast(ir_select(early, i, ir_sub(i, last)), ir_dtype(span));
  return ir_add(ir_select(early, start, end), ir_mul(step, distance));
}

static Value linspace(Call *c) {
  Size steps = arg_size(c, "steps");
  DType dtype = spaced_dtype(c, steps);
  DType compute = dtype_in(dtype, EXACT) ? HLOW_FLOAT64 : dtype_widened(dtype);
  Value start = arg_element(c, "start", dtype);
  if (size_le(steps, 1) == YES) return ir_broadcast(start, SHAPE(steps));
  Value from = cast(start, compute), to = cast(arg_element(c, "end", dtype), compute);
  return cast(spaced(from, to, ir_sub(to, from), steps), dtype);
}

// The power magnifies any error in the exponent, so real ones are float64, as PyTorch's are.
static Value logspace(Call *c) {
  Size steps = arg_size(c, "steps");
  DType dtype = spaced_dtype(c, steps), compute = dtype_in(dtype, COMPLEXES) ? dtype : HLOW_FLOAT64;
  Value base = cast(arg_number(c, "base"), compute), exponents;
  if (size_le(steps, 1) == YES) {
    exponents = ir_broadcast(cast(arg_number(c, "start"), compute), SHAPE(steps));
  } else {
    Value start = arg_element(c, "start", dtype), end = arg_element(c, "end", dtype);
    Value span = dtype_in(dtype, INEXACT) ? cast(ir_sub(widen(end), widen(start)), dtype)
                                          : ir_sub(cast(end, HLOW_INT64), cast(start, HLOW_INT64));
    exponents = spaced(cast(start, compute), cast(end, compute), cast(span, compute), steps);
  }
  return cast(ir_pow(base, exponents), dtype);
}

const Op range_ops[] = {
    {"aten.arange.default aten.arange.start aten.arange.start_step", arange, .variant = EXCLUSIVE},
    {"aten.range.default aten.range.step", range, .variant = INCLUSIVE},
    {"prims.iota.default", iota},
    {"aten._dim_arange.default", dim_arange},
    {"aten.linspace.default aten.linspace.Tensor_Tensor aten.linspace.Tensor_Scalar "
     "aten.linspace.Scalar_Tensor",
     linspace},
    {"aten.logspace.default aten.logspace.Tensor_Tensor aten.logspace.Tensor_Scalar "
     "aten.logspace.Scalar_Tensor",
     logspace},
    {0},
};
