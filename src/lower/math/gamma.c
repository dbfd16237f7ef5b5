// The gamma function's logarithm and its derivatives, Hurwitz's zeta function, and the incomplete
// gamma functions.
#include "ir/nn.h"
#include "lower/math/fit.h"
#include "lower/math/special.h"

// B(2), B(4), ..., which the asymptotic series here share. They serve from FAR on.
static const double BERNOULLI[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
enum { FAR = 8, TERMS = COUNT_OF(BERNOULLI) };

// The sum over k >= 1 of B(2k) / (2k x^(2k - 2)), and with `integrated` of that over 2k - 1.
static Value bernoulli_series(Value x, bool integrated) {
  double coefficients[TERMS];
  for (int k = 1; k <= TERMS; k++)
    coefficients[TERMS - k] = BERNOULLI[k - 1] / (2 * k) / (integrated ? 2 * k - 1 : 1);
  return ir_polynomial(ir_reciprocal(ir_square(x)), coefficients, TERMS);
}

// pi x, less the nearest multiple of pi, without rounding that multiple.
static Value reduced_angle(Value x) { return ir_scale(ir_sub(x, ir_round(x)), M_PI); }

// ---- lgamma and digamma

// lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2
static Value stirling_error(Value x) { return ir_div(bernoulli_series(x, true), x); }

// lgamma(1 + y), for y >= -1/2. Near 0 it is y (y - 1) fit(log(1 + y)), whose zeros are exact.
static Value log_factorial(Value y) {
  Value u = ir_log1p(y), near = ir_mul(ir_mul(y, ir_offset(y, -1)), fitted(&FIT_LGAMMA_NEAR, u));
  Value rest = ir_offset(stirling_error(ir_offset(y, 1)), (log(2 * M_PI) - 1) / 2);
  Value far = ir_add(ir_mul(ir_offset(y, 0.5), ir_offset(u, -1)), rest);
  return ir_select(below(y, FAR - 1), near, far);
}

// gamma(x) = x! / x around 0, and pi / (sin(pi x) (-x)!) to the left of that.
Value special_lgamma(Value x) {
  Value is_left = below(x, -0.5), is_right = above(x, 0.5);
  Value main = log_factorial(ir_select(is_right, ir_offset(x, -1), negated_if(is_left, x)));
  Value pole = ir_log(ir_abs(ir_select(is_left, ir_scale(ir_sin(reduced_angle(x)), M_1_PI), x)));
  Value y = ir_select(is_right, main, ir_sub(negated_if(is_left, main), pole));
  return constant_if(ir_or(is_infinite(x), ir_and(is_left, is_whole(x))), INFINITY, y);
}

// psi(x) = psi(x + 1) - 1 / x carries x out to the series, and psi(1 - x) - pi / tan(pi x)
// reflects.
Value special_digamma(Value x) {
  Value is_left = below(x, 0), a = ir_select(is_left, one_minus(x), x), w = ir_offset(a, FAR);
  Value y = ir_sub(ir_log(w), ir_div(ir_offset(ir_div(bernoulli_series(w, false), w), 0.5), w));
  for (int k = FAR - 1; k >= 0; k--) y = ir_sub(y, ir_reciprocal(k ? ir_offset(a, k) : a));
  Value reflected = ir_sub(y, ir_div(ir_like(x, M_PI), ir_tan(reduced_angle(x))));
  return ir_select(is_left, constant_if(is_whole(x), NAN, reflected), y);
}

// ---- zeta

// zeta(s, w) for w >= FAR, by the Euler-Maclaurin formula:
// w^(1 - s) (1 / (s - 1) + 1 / 2w + the sum of B(2k) / (2k)! s (s + 1) ... (s + 2k - 2) / w^2k).
static Value zeta_tail(Value s, Value w) {
  Value step = ir_reciprocal(ir_square(w)), series = ir_like(s, 0);
  for (int k = TERMS; k >= 1; k--) {
    Value rising = k > 1 ? ir_mul(ir_offset(s, 2 * k - 3), ir_offset(s, 2 * k - 2)) : s;
    series = ir_mul(ir_offset(series, BERNOULLI[k - 1] / tgamma(2 * k + 1)), ir_mul(rising, step));
  }
  series = ir_add(ir_add(series, ir_div(ir_like(w, 0.5), w)), ir_reciprocal(ir_offset(s, -1)));
  Value power = ir_pow(w, one_minus(s));
  return constant_if(equals(power, 0), 0, ir_mul(power, series));
}

static Value zeta_of_positive(Value s, Value q) {
  Value sum = zeta_tail(s, ir_offset(q, FAR));
  for (int k = FAR - 1; k >= 0; k--) sum = ir_add(sum, ir_pow(ir_offset(q, k), ir_neg(s)));
  return sum;
}

// zeta(s, q) - zeta(s, q + gap), for a gap that is not negative. Each pair of terms is
// (q + k)^-s (1 - (1 + gap / (q + k))^-s), which does not cancel.
static Value zeta_difference(Value s, Value q, Value gap) {
  int rank = ir_rank(q);
  Value w = ir_offset(q, FAR), tails = ir_sub(zeta_tail(s, w), zeta_tail(s, ir_add(w, gap)));
  Value base = ir_add(ir_unsqueeze(q, rank), ir_range(q.b, ir_dtype(q), size_of(FAR)));
  Value power = ir_neg(ir_unsqueeze(s, rank)), growth = ir_div(ir_unsqueeze(gap, rank), base);
  Value pairs = ir_mul(ir_pow(base, power), ir_expm1(ir_mul(power, ir_log1p(growth))));
  return constant_if(equals(gap, 0), 0, ir_sub(tails, ir_reduce(pairs, AXES(rank), &SUM)));
}

// For q < 0, the positive terms are those from q - floor(q) on, and the negative terms those from
// ceil(q) - q on, less those from 1 - q on. An odd s makes the first two cancel at half-integers.
Value special_zeta(Value s, Value q) {
  Value is_left = below(q, 0), up = ir_sub(q, ir_floor(q)), down = ir_sub(ir_ceil(q), q);
  Value sums =
      zeta_of_positive(s, ir_stack(VALUES(ir_select(is_left, up, q), down, one_minus(q)), 0));
  Value positive = ir_pick(sums, 0, size_of(0)), beyond = ir_pick(sums, 0, size_of(2));
  Value even = ir_add(positive, ir_sub(ir_pick(sums, 0, size_of(1)), beyond));
  Value gap = ir_scale(ir_offset(down, -0.5), 2);
  Value odd = negated_if(below(gap, 0), zeta_difference(s, ir_min(up, down), ir_abs(gap)));
  Value left = ir_select(is_whole(ir_scale(s, 0.5)), even, ir_add(odd, beyond));
  Value y = ir_select(is_left, constant_if(ir_not(is_whole(s)), NAN, left), positive);
  y = constant_if(ir_and(at_most(q, 0), is_whole(q)), INFINITY, y);
  return constant_if(equals(s, 1), INFINITY, constant_if(below(s, 1), NAN, y));
}

// psi'(x) = (pi / sin(pi x))^2 - psi'(1 - x). PyTorch rounds pi x, so its poles are finite.
Value special_trigamma(Value x) {
  Value is_left = below(x, 0.5);
  Value y = zeta_of_positive(ir_like(x, 2), ir_select(is_left, one_minus(x), x));
  Value pole = ir_div(ir_like(x, M_PI * M_PI), ir_square(ir_sin(ir_scale(x, M_PI))));
  return ir_select(is_left, ir_sub(pole, y), y);
}

// ---- The incomplete gamma functions

// d - log(1 + d), with d = x / a - 1. Near 0 it is v (d - 2 (v^2/3 + v^4/5 + ...)), with
// v = d / (2 + d), which does not cancel.
static Value deviance(Value a, Value x) {
  double coefficients[16];
  int count = ir_dtype(x) == HLOW_FLOAT64 ? COUNT_OF(coefficients) : 7;
  for (int k = 0; k < count; k++) coefficients[count - 1 - k] = 2.0 / (2 * k + 3);
  Value d = ir_div(ir_sub(x, a), a), v = ir_div(d, ir_offset(d, 2)), square = ir_square(v);
  Value near = ir_mul(v, ir_sub(d, ir_mul(square, ir_polynomial(square, coefficients, count))));
  return ir_select(below(ir_abs(v), 1.0 / 3), near, ir_sub(d, ir_log(ir_div(x, a))));
}

// x^a exp(-x) / a!
static Value poisson_term(Value a, Value x) {
  Value near = ir_exp(ir_sub(ir_sub(ir_mul(a, ir_log(x)), x), log_factorial(a)));
  Value exponent = ir_neg(ir_add(ir_mul(a, deviance(a, x)), stirling_error(a)));
  return ir_select(below(a, FAR), near, ir_div(ir_exp(exponent), ir_sqrt(ir_scale(a, 2 * M_PI))));
}

// Where `by_series`, P / poisson_term = 1 + x / (a + 1) + x^2 / ((a + 1) (a + 2)) + ...
// Elsewhere Q / poisson_term = a / (b(0) + c(1) / (b(1) + c(2) / ...)), with b(k) = x - a + 2k + 1
// and c(k) = k (a - k). Steed's method makes that a sum too, with d(k) = 1 / (b(k) + c(k) d(k -
// 1)).
static Value sum_until_settled(Value a, Value x, Value by_series, Value skipped) {
  Value first_b = ir_offset(ir_sub(x, a), 1), first_d = ir_reciprocal(first_b);
  Value first = constant_if(skipped, 0, constant_if(by_series, 1, ir_mul(a, first_d)));
  Loop loop = ir_while(VALUES(first, first, first_d, ir_like(x, 1)));
  Value matters =
      ir_gt(ir_abs(loop.state[1]), ir_scale(loop.state[0], dtype_epsilon(ir_dtype(x)) / 16));
  ir_do(&loop, ir_and(ir_reduce(matters, axes_range(0, ir_rank(x)), &MAXIMUM),
                      below(loop.state[3], 5000)));
  Value term = loop.state[1], k = loop.state[3];
  Value carried = ir_mul(ir_mul(k, ir_sub(a, k)), loop.state[2]);
  Value d = ir_reciprocal(ir_add(ir_add(first_b, ir_add(k, k)), carried));
  Value ratio = ir_select(by_series, ir_div(x, ir_add(a, k)), ir_neg(ir_mul(carried, d)));
  term = constant_if(equals(term, 0), 0, ir_mul(term, ratio));
  ir_end_while(&loop, (Value[]){ir_add(loop.state[0], term), term, d, ir_offset(k, 1)});
  return loop.state[0];
}

// Temme's expansion for large a, with eta^2 / 2 = deviance (DLMF 8.12):
// Q = erfc(eta sqrt(a / 2)) / 2 + exp(-a eta^2 / 2) / sqrt(2 pi a) (c0(eta) + c1(eta) / a).
static Value uniform_expansion(Value a, Value x, bool upper) {
  static const double c0[] = {1.0 / 2835, 1.0 / 864, -2.0 / 135, 1.0 / 12, -1.0 / 3};
  static const double c1[] = {1.0 / 378, -1.0 / 288, -1.0 / 540};
  Value half_square = deviance(a, x), exponent = ir_mul(a, half_square), is_left = ir_lt(x, a);
  Value eta = negated_if(is_left, ir_sqrt(ir_scale(half_square, 2)));
  Value series =
      ir_add(ir_polynomial(eta, c0, COUNT_OF(c0)), ir_div(ir_polynomial(eta, c1, COUNT_OF(c1)), a));
  Value rest = ir_div(ir_mul(ir_exp(ir_neg(exponent)), series), ir_sqrt(ir_scale(a, 2 * M_PI)));
  Value z = negated_if(upper ? is_left : ir_not(is_left), ir_sqrt(exponent));
  return (upper ? ir_add : ir_sub)(ir_scale(ir_erfc(z), 0.5), rest);
}

// The sums need about sqrt(a) terms where x is near a, so the expansion takes over there.
static Value incomplete_gamma(Value a, Value x, bool upper) {
  Value is_large = ir_and(above(a, ir_dtype(a) == HLOW_FLOAT64 ? 2e4 : 200),
                          ir_lt(ir_abs(ir_sub(x, a)), ir_scale(a, 0.3)));
  Value by_series = ir_lt(x, ir_offset(a, 1));
  Value undefined = ir_or(ir_not(at_least(ir_min(a, x), 0)), ir_or(ir_is_nan(x), ir_is_nan(a)));
  Value sum = sum_until_settled(a, x, by_series, ir_or(is_large, undefined));
  Value part = ir_mul(poisson_term(a, x), sum);
  Value y = ir_select(upper ? by_series : ir_not(by_series), one_minus(part), part);
  y = ir_select(is_large, uniform_expansion(a, x, upper), y);

  // As in eager, a limit that holds for every number also holds for NaN.
  Value none = ir_or(equals(x, 0), is_infinite(a)), all = ir_or(equals(a, 0), is_infinite(x));
  y = constant_if(none, upper, constant_if(all, !upper, constant_if(undefined, NAN, y)));
  Value conflict =
      ir_or(ir_and(equals(a, 0), ir_not(above(x, 0))), ir_and(is_infinite(a), is_infinite(x)));
  return constant_if(ir_or(conflict, ir_or(below(a, 0), below(x, 0))), NAN, y);
}

Value special_igamma(Value a, Value x) { return incomplete_gamma(a, x, false); }
Value special_igammac(Value a, Value x) { return incomplete_gamma(a, x, true); }
