// Running totals by iterative refinement. A first scan gives totals that are nearly right. Each is
// compared with the one before it, which shows exactly what that step got wrong, and a second scan
// adds those residuals up.
#include "lower/math/running.h"

#include "lower/math/double_word.h"
#include "lower/math/elementary.h"

static Value previous(Value x, int dim, double first) {
  return ir_pad_dim(x, ir_like(x, first), dim, size_of(1), size_of(-1));
}

// ---- Sums

// A row whose sums could overflow is scaled down for the first scan. What that would lose, and what
// is not finite, goes straight to the second.
static Value real_running_sum(Value x, int dim) {
  const double HEADROOM = 0x1p32;
  Value size = ir_abs(x), is_finite = ir_is_finite(x);
  Value largest = ir_reduce_keep(zero_unless(is_finite, size), AXES(dim), &MAXIMUM);
  Value is_huge = above(largest, dtype_max(ir_dtype(x)) / HEADROOM);
  Value unit = constant_if(is_huge, HEADROOM, ir_like(x, 1));
  Value goes_first = ir_and(is_finite, ir_ge(size, ir_convert(is_huge, ir_dtype(x))));
  Value terms = zero_unless(goes_first, ir_select(is_huge, ir_scale(x, 1 / HEADROOM), x));

  Value sums = ir_scan(terms, dim, &SUM);
  DoubleWord step = two_sum(previous(sums, dim, 0), terms);
  Value residuals = ir_mul(ir_add(ir_sub(step.high, sums), step.low), unit);
  Value errors = ir_scan(ir_select(goes_first, residuals, ir_add(residuals, x)), dim, &SUM);
  return ir_select(ir_is_finite(errors), ir_add(ir_mul(sums, unit), errors), errors);
}

// Whether x holds only 0 and 1, and few enough for every sum to be exact.
static bool counts_exactly(Value x, int dim) {
  return ir_is(x, IR_CONVERT) && ir_dtype(ir_operand(x, 0)) == HLOW_BOOL &&
         size_le(ir_dim(x, dim), (int64_t)(2 / dtype_epsilon(ir_dtype(x)))) == YES;
}

Value running_sum(Value x, int dim) {
  if (ir_is_empty(x) || size_is(ir_dim(x, dim), 1)) return x;
  if (ir_dtype_in(x, COMPLEXES))
    return ir_complex(real_running_sum(ir_real(x), dim), real_running_sum(ir_imag(x), dim));
  return counts_exactly(x, dim) ? ir_scan(x, dim, &SUM) : real_running_sum(x, dim);
}

// ---- Products

static Value times_power_of_two(Value x, Value exponent) {
  if (!ir_dtype_in(x, COMPLEXES)) return real_ldexp(x, exponent);
  return ir_complex(real_ldexp(ir_real(x), exponent), real_ldexp(ir_imag(x), exponent));
}

// a b - p, for a p that is near a b.
static Value product_residual(Value a, Value b, Value p) {
  if (!ir_dtype_in(a, COMPLEXES)) return word_sub(two_product(a, b), word_of(p)).high;
  Value u = ir_real(a), v = ir_imag(a), x = ir_real(b), y = ir_imag(b);
  DoubleWord real = word_sub(two_product(u, x), two_product(v, y));
  DoubleWord imag = word_add(two_product(u, y), two_product(v, x));
  return ir_complex(word_sub(real, word_of(ir_real(p))).high,
                    word_sub(imag, word_of(ir_imag(p))).high);
}

// The true product is p times the product of 1 + residual / p over the steps so far.
static Value refined_products(Value p, Value factors, int dim) {
  Value relative = ir_div(product_residual(previous(p, dim, 1), factors, p), p);
  Value error = ir_mul(p, ir_expm1(ir_scan(ir_log1p(relative), dim, &SUM)));
  return ir_select(ir_is_finite(error), ir_add(p, error), p);
}

// The running sum of logarithms tells each product's exponent. Taking its steps out of the factors
// leaves every stretch of them with a product near 1, whichever stretches a scan multiplies.
Value running_product(Value x, int dim, DType total) {
  if (ir_is_empty(x) || size_is(ir_dim(x, dim), 1)) return x;
  bool is_complex = ir_dtype_in(x, COMPLEXES);
  Value own, size = is_complex ? ir_max(ir_abs(ir_real(x)), ir_abs(ir_imag(x))) : x;
  Value mantissa = real_frexp(size, &own);
  if (is_complex) mantissa = times_power_of_two(x, ir_neg(own));
  Value is_ordinary = ir_and(ir_is_finite(x), ir_not(equals(mantissa, 0)));
  Value logs = ir_add(ir_convert(own, ir_dtype(size)), ir_scale(ir_log(ir_abs(mantissa)), M_LOG2E));
  Value level = ir_round(ir_scan(zero_unless(is_ordinary, logs), dim, &SUM));

  // From the first product that is 0, infinite or NaN, the ordinary factors change only its sign.
  int top = ilogb(dtype_max(total)) + 1, bottom = 1 - top + ilogb(dtype_epsilon(total));
  Value goes_on = ir_and(is_ordinary, ir_and(at_most(level, top), at_least(level, bottom)));
  Value i = ir_iota(x.b, ir_position_dtype(ir_dim(x, dim)), ir_shape(x), dim);
  Value never = ir_highest(x.b, ir_dtype(i));
  Value end = ir_reduce_keep(ir_select(goes_on, never, i), AXES(dim), &MINIMUM);
  Value limit = constant_if(above(level, 0), INFINITY, ir_like(level, 0));
  Value last = ir_select(ir_eq(i, end), ir_convert(limit, ir_dtype(x)), ir_like(x, 1));

  Value exponent = ir_convert(zero_unless(goes_on, level), HLOW_INT32);
  Value scaled =
      times_power_of_two(mantissa, ir_sub(own, ir_sub(exponent, previous(exponent, dim, 0))));
  Value factors = ir_select(ir_lt(i, end), scaled, ir_mul(ir_sign(mantissa), last));
  factors = ir_select(is_ordinary, factors, x);
  Value products = ir_scan(factors, dim, &PRODUCT);
  if (total != dtype_real(ir_dtype(x))) products = refined_products(products, factors, dim);
  return times_power_of_two(products, exponent);
}

// ---- Logarithms of sums

// Each total is exp(peak) (1 + rest), so that only the last step rounds to the size of the result.
// Every round doubles how far back the totals reach.
Value running_log_sum_exp(Value x, int dim) {
  enum { PEAK, REST, REACH };
  Size n = ir_dim(x, dim);
  DType integer = ir_position_dtype(n);
  Loop loop = ir_while(VALUES(x, ir_full_like(x, 0), ir_int(x.b, integer, 1)));
  ir_do(&loop, ir_lt(loop.state[REACH], ir_size(x.b, integer, n)));
  Value peak = loop.state[PEAK], rest = loop.state[REST], reach = loop.state[REACH];
  Value source = ir_sub(ir_range(x.b, integer, n), reach);
  Value reached = ir_broadcast_in(at_least(source, 0), ir_shape(x), AXES(dim));
  Value far_peak = ir_select(reached, ir_take(peak, dim, source), ir_like(x, -INFINITY));
  Value far_rest = zero_unless(reached, ir_take(rest, dim, source)), stays = ir_ge(peak, far_peak);
  Value gap = constant_if(ir_eq(peak, far_peak), 0, ir_abs(ir_sub(peak, far_peak)));
  Value lesser = ir_mul(ir_offset(ir_select(stays, far_rest, rest), 1), ir_exp(ir_neg(gap)));
  ir_end_while(&loop,
               (Value[]){ir_max(peak, far_peak), ir_add(ir_select(stays, rest, far_rest), lesser),
                         ir_scale(reach, 2)});
  return ir_add(loop.state[PEAK], ir_log1p(loop.state[REST]));
}
