// Orthogonal polynomials, whose degree n is a tensor too. It is truncated, and a negative one gives
// 0. The steps are rounded as PyTorch's are, since the recurrences amplify any difference.
#include "ir/nn.h"
#include "lower/math/elementary.h"
#include "lower/rule.h"

// The polynomial of degree k + 1, from those of degrees k and k - 1.
typedef Value (*Recurrence)(Value x, Value k, Value current, Value previous);

// a b - c d. Only the first product may fuse with the subtraction, as it does in PyTorch.
static Value cross(Value a, Value b, Value c, Value d) {
  return ir_sub(ir_mul(a, b), ir_rounded(ir_mul(c, d)));
}

static Value degree(Call *c) {
  if (c->dtype != c->compute)
    return invalid(c, "PyTorch defines the polynomials only for float32 and float64");
  Value n = arg_tensor(c, "n");
  return ir_broadcast(cast(n, HLOW_INT64), ir_shape(ir_add(arg_tensor(c, "x"), n)));
}

// Climbs from degree 0, which is 1, and degree 1, which is `first`. NaN ends the climb early.
static Value climb(Recurrence step, Value x, Value n, Value first) {
  Value ones = ir_full(x.b, ir_dtype(x), ir_shape(n), 1);
  Loop loop = ir_while(VALUES(ir_like(n, 1), ir_broadcast(first, ir_shape(n)), ones));
  Value unfinished = ir_and(ir_lt(loop.state[0], n), ir_not(ir_is_nan(loop.state[1])));
  ir_do(&loop, ir_reduce(unfinished, axes_range(0, ir_rank(n)), &MAXIMUM));
  Value k = loop.state[0], current = loop.state[1];
  Value next = step(x, ir_convert(k, ir_dtype(x)), current, loop.state[2]);
  ir_end_while(&loop, (Value[]){ir_offset(k, 1), ir_select(ir_lt(k, n), next, current), current});
  return constant_if(below(n, 0), 0, constant_if(equals(n, 0), 1, loop.state[1]));
}

// ---- Chebyshev

typedef struct {
  char kind;  // T, U, V or W
  bool shifted;
  int last_climbed;  // Inside (-1, 1), higher degrees come from trigonometry.
} Chebyshev;

static Value chebyshev_step(Value x, Value k, Value current, Value previous) {
  return cross(ir_add(x, x), current, ir_like(k, 1), previous);
}

// With x = cos(t), they are cos(n t), sin((n + 1) t) / sin(t), cos((n + 1/2) t) / cos(t / 2) and
// sin((n + 1/2) t) / sin(t / 2).
static Value chebyshev_by_angle(char kind, Value x, Value n) {
  Value (*wave)(Value) = kind == 'T' || kind == 'V' ? ir_cos : ir_sin;
  double offset = kind == 'T' ? 0 : kind == 'U' ? 1 : 0.5;
  Value t = real_acos(x);
  return ir_div(wave(ir_mul(ir_offset(n, offset), t)), wave(ir_scale(t, offset)));
}

// The magnitude at x = 1 or -1.
static Value chebyshev_at_end(char kind, Value x, Value n) {
  if (kind == 'T' || kind == 'U') return kind == 'T' ? ir_like(n, 1) : ir_offset(n, 1);
  return constant_if(equals(x, kind == 'V' ? 1 : -1), 1, ir_offset(ir_add(n, n), 1));
}

static Value chebyshev(Call *c) {
  const Chebyshev *p = c->op->data;
  Value x = arg_tensor(c, "x"), n = degree(c), real_n = ir_convert(n, ir_dtype(x));
  if (p->shifted) x = ir_offset(ir_add(x, x), -1);
  Value first = p->kind == 'T' ? x : ir_offset(ir_add(x, x), (p->kind == 'W') - (p->kind == 'V'));
  Value by_angle = ir_and(above(n, p->last_climbed), below(ir_abs(x), 1));
  Value at_end = ir_and(at_least(n, 0), equals(ir_abs(x), 1));
  Value is_negative = ir_and(below(x, 0), equals(ir_and(n, ir_like(n, 1)), 1));
  Value y = climb(chebyshev_step, x, constant_if(ir_or(by_angle, at_end), 0, n), first);
  y = ir_select(by_angle, chebyshev_by_angle(p->kind, x, real_n), y);
  return ir_select(at_end, negated_if(is_negative, chebyshev_at_end(p->kind, x, real_n)), y);
}

// ---- Hermite, Laguerre and Legendre

static Value hermite_h_step(Value x, Value k, Value current, Value previous) {
  return cross(ir_add(x, x), current, ir_add(k, k), previous);
}

static Value hermite_he_step(Value x, Value k, Value current, Value previous) {
  return cross(x, current, k, previous);
}

enum { PHYSICISTS, PROBABILISTS };

static Value hermite(Call *c) {
  Value x = arg_tensor(c, "x"), n = degree(c);
  Value too_high = above(n, c->dtype == HLOW_FLOAT64 ? 512 : 128);  // PyTorch's limits.
  n = constant_if(too_high, 0, n);
  return constant_if(too_high, NAN,
                     c->op->variant == PHYSICISTS ? climb(hermite_h_step, x, n, ir_add(x, x))
                                                  : climb(hermite_he_step, x, n, x));
}

static Value laguerre_step(Value x, Value k, Value current, Value previous) {
  return ir_div(cross(ir_add(ir_add(k, k), one_minus(x)), current, k, previous), ir_offset(k, 1));
}

static Value laguerre(Call *c) {
  Value x = arg_tensor(c, "x"), n = degree(c);
  return climb(laguerre_step, x, constant_if(ir_and(equals(x, 0), above(n, 0)), 0, n),
               one_minus(x));
}

static Value legendre_step(Value x, Value k, Value current, Value previous) {
  return ir_div(cross(ir_mul(ir_offset(ir_add(k, k), 1), x), current, k, previous),
                ir_offset(k, 1));
}

// At 1 and -1 only the degree's parity matters.
static Value legendre(Call *c) {
  Value x = arg_tensor(c, "x"), n = degree(c);
  return climb(legendre_step, x,
               ir_select(ir_and(equals(ir_abs(x), 1), above(n, 0)), ir_and(n, ir_like(n, 1)), n),
               x);
}

#define POLYNOMIAL(name, rule, ...)                                                                \
  {                                                                                                \
    "aten.special_" name ".default aten.special_" name ".x_scalar aten.special_" name ".n_scalar", \
        rule, PROMOTE_INT_TO_FLOAT, ORDERED, "x n", __VA_ARGS__                                    \
  }
#define CHEBYSHEV(name, ...) POLYNOMIAL(name, chebyshev, .data = &(const Chebyshev){__VA_ARGS__})

const Op polynomial_ops[] = {
    CHEBYSHEV("chebyshev_polynomial_t", 'T', false, 6),
    CHEBYSHEV("chebyshev_polynomial_u", 'U', false, 8),
    CHEBYSHEV("chebyshev_polynomial_v", 'V', false, 8),
    CHEBYSHEV("chebyshev_polynomial_w", 'W', false, 8),
    CHEBYSHEV("shifted_chebyshev_polynomial_t", 'T', true, 6),
    CHEBYSHEV("shifted_chebyshev_polynomial_u", 'U', true, 6),
    CHEBYSHEV("shifted_chebyshev_polynomial_v", 'V', true, 6),
    CHEBYSHEV("shifted_chebyshev_polynomial_w", 'W', true, 4),
    POLYNOMIAL("hermite_polynomial_h", hermite, .variant = PHYSICISTS),
    POLYNOMIAL("hermite_polynomial_he", hermite, .variant = PROBABILISTS),
    POLYNOMIAL("laguerre_polynomial_l", laguerre),
    POLYNOMIAL("legendre_polynomial_p", legendre),
    {0},
};
