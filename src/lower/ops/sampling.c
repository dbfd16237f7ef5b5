// Random numbers that take a search or repeated tries: multinomial, gamma, Poisson and binomial.
#include <math.h>

#include "lower/ops/random.h"

// ---- Categories

// The first category whose cumulative weight exceeds a uniform share of the total.
static Value with_replacement(Call *c, Value weights, Size count) {
  int last = ir_rank(weights) - 1;
  // A parallel sum rounds each prefix differently, which could give a weight of 0 some width.
  Value zero = ir_like(weights, 0), sums = ir_scan(weights, last, &SUM);
  sums = ir_scan(ir_select(ir_gt(weights, zero), sums, zero), last, &MAXIMUM);
  Value u = random_uniform(c, ir_dtype(sums), shape_with(ir_shape(sums), last, count));
  Value share = ir_mul(u, ir_reduce_keep(sums, AXES(last), &MAXIMUM));
  return aten(c, "aten.searchsorted.Tensor",
              ARGS(as_tensor(sums), as_tensor(share), as_bool(c, false), as_bool(c, true)));
}

// Each category arrives after an exponential wait, with its weight as the rate. The first ones win.
static Value without_replacement(Call *c, Value weights, Size count) {
  Value wait = ir_neg(ir_log(random_open_unit(c, ir_dtype(weights), ir_shape(weights))));
  Value speed = ir_sub(ir_log(weights), ir_log(wait));
  Args top = apply(c, "aten.topk.default", ARGS(as_tensor(speed), as_size(c, count)));
  return top.count == 2 ? to_tensor(c, &top.at[1]) : ir_poison(c->b);
}

static Value multinomial(Call *c) {
  Value weights = arg_tensor(c, "self"), zero = ir_like(weights, 0);
  Size count = arg_size(c, "num_samples");
  bool replace = arg_bool(c, "replacement");
  if (ir_rank(weights) != 1 && ir_rank(weights) != 2)
    return invalid(c, "the probabilities need 1 or 2 dimensions");
  REQUIRE_LE(c, 1, count, "'num_samples' must be positive");
  REQUIRE_LE(c, replace ? size_of(1) : count, ir_dim(weights, -1),
             "there are too few categories to draw from");
  check(c, ir_and(ir_is_finite(weights), ir_ge(weights, zero)),
        "a probability is negative, infinite or NaN");
  check(c, ir_gt(ir_reduce(weights, AXES(ir_rank(weights) - 1), &MAXIMUM), zero),
        "the probabilities add up to zero");
  return (replace && !size_is(count, 1) ? with_replacement : without_replacement)(c, weights,
                                                                                  count);
}

// ---- Repeated tries

// A loop that runs until every element is done, with a generator of its own.
typedef struct {
  Loop loop;
  Value generator;
} Tries;
enum { RESULT, TIME, DONE, GENERATOR, ROUND };

// Valid parameters outlast this with a probability below 1e-40. It stops the others, such as NaN.
enum { MOST_ROUNDS = 200 };

static Tries begin_tries(Call *c, Value like, Value done) {
  Value zeros = ir_full_like(like, 0), seed = random_bits(c, HLOW_UINT64, SHAPE(size_of(2)));
  Tries t = {ir_while(VALUES(zeros, zeros, done, seed, ir_int(c->b, HLOW_INT32, 0)))};
  Value finished = ir_reduce(t.loop.state[DONE], axes_range(0, ir_rank(like)), &MINIMUM);
  Value round = t.loop.state[ROUND];
  ir_do(&t.loop, ir_and(ir_not(finished), ir_lt(round, ir_like(round, MOST_ROUNDS))));
  t.generator = t.loop.state[GENERATOR];
  return t;
}

static Value next_open_unit(Tries *t) {
  Value like = t->loop.state[RESULT];
  DType dtype = dtype_integer(dtype_bits(ir_dtype(like)), false);
  Value drawn = ir_random_bits(t->generator, dtype, SHAPE(ir_numel(like)));
  t->generator = ir_result(drawn, 0);
  return open_unit_from(ir_reshape(ir_result(drawn, 1), ir_shape(like)));
}

// Each element keeps the `candidate` of the first round in which it is `done`.
static Value end_tries(Tries *t, Value candidate, Value time, Value done) {
  const Value *state = t->loop.state;
  ir_end_while(&t->loop,
               (Value[]){ir_select(state[DONE], state[RESULT], candidate), time,
                         ir_or(state[DONE], done), t->generator, ir_offset(state[ROUND], 1)});
  return t->loop.state[RESULT];
}

static Value affine(Value x, double slope, double intercept) {
  return ir_offset(ir_scale(x, slope), intercept);
}

// ---- Gamma

// Marsaglia and Tsang (2000), for alpha >= 1. With d = alpha - 1/3 and a normal x, the candidate
// d v, where v = (1 + x / sqrt(9 d))^3, is accepted if log u < x^2 / 2 + d (1 - v + log v).
static Value large_gamma(Call *c, Value alpha) {
  Value d = ir_offset(alpha, -1.0 / 3);
  Tries t = begin_tries(c, alpha, ir_full(c->b, HLOW_BOOL, ir_shape(alpha), false));
  Value u = next_open_unit(&t), radius = next_open_unit(&t);
  Value x = normal_from(radius, next_open_unit(&t)), y = ir_mul(x, ir_rsqrt(ir_scale(d, 9)));
  Value excess = ir_polynomial(y, (double[]){1, 3, 3, 0}, 4);  // v - 1, without cancellation
  Value bound = ir_add(ir_scale(ir_square(x), 0.5), ir_mul(d, ir_sub(ir_log1p(excess), excess)));
  Value rejected = ir_or(ir_le(y, ir_like(y, -1)), ir_ge(ir_log(u), bound));
  return end_tries(&t, ir_mul(d, ir_offset(excess, 1)), t.loop.state[TIME], ir_not(rejected));
}

// A gamma variable is the result times exp(*log_factor), which easily underflows: below 1,
// Gamma(alpha) = Gamma(alpha + 1) u^(1 / alpha).
static Value gamma_parts(Call *c, Value alpha, Value *log_factor) {
  Value small = ir_lt(alpha, ir_like(alpha, 1));
  Value u = random_open_unit(c, ir_dtype(alpha), ir_shape(alpha));
  *log_factor = ir_select(small, ir_div(ir_log(u), alpha), ir_like(u, 0));
  return large_gamma(c, ir_select(small, ir_offset(alpha, 1), alpha));
}

static Value standard_gamma(Call *c) {
  Value log_factor, x = gamma_parts(c, arg_tensor(c, "self"), &log_factor);
  return ir_max(ir_mul(x, ir_exp(log_factor)), ir_like(x, dtype_smallest_normal(c->dtype)));
}

// Gamma variables divided by their sum, and kept strictly between 0 and 1.
static Value dirichlet(Call *c) {
  Value log_factor, x = gamma_parts(c, arg_tensor(c, "self"), &log_factor);
  Value logarithm = ir_max(ir_add(ir_log(x), log_factor), ir_like(x, -dtype_max(ir_dtype(x))));
  Value shares = aten(c, "aten.softmax.int", ARGS(as_tensor(logarithm), as_int(c, -1)));
  return ir_clamp(shares, ir_like(x, dtype_smallest_normal(c->dtype)),
                  ir_like(x, 1 - dtype_epsilon(c->dtype) / 2));
}

// ---- Counts

// Below this mean, events are counted one by one. From it on, Hörmann's hats (1993) are valid.
enum { SMALL_MEAN = 10 };

// How many events happen by the time `limit`, when waits are exponential with that rate. With
// `whole`, they are rounded up, which makes them geometric.
static Value count_events(Call *c, Value limit, Value rate, bool whole, Value skip) {
  Tries t = begin_tries(c, limit, skip);
  Value wait = ir_div(ir_neg(ir_log(next_open_unit(&t))), rate);
  Value time = ir_add(t.loop.state[TIME], whole ? ir_ceil(wait) : wait);
  Value count = ir_convert(t.loop.state[ROUND], ir_dtype(limit));
  return end_tries(&t, count, time, ir_not(ir_le(time, limit)));
}

// log(mean^k exp(-mean) / k!), with Stirling's series for k! arranged so that no large terms
// cancel.
static Value log_poisson(Value k, Value mean) {
  Value n = ir_offset(k, 1), gap = ir_sub(n, mean), inverse = ir_reciprocal(n);
  Value series = ir_polynomial(ir_square(inverse), (double[]){1.0 / 1260, -1.0 / 360, 1.0 / 12}, 3);
  Value rest = ir_add(affine(ir_log(n), 0.5, 0.5 * log(2 * acos(-1))), ir_mul(series, inverse));
  return ir_sub(ir_sub(gap, ir_mul(k, ir_log1p(ir_div(gap, mean)))), rest);
}

// Hörmann's transformed rejection. For a uniform u about 0 and s = 1/2 - |u|, the candidate is
// floor((2 a / s + b) u + centre), and the hat over it has the height scale / (a / s^2 + b).
typedef struct {
  Value a, b, centre, scale;
} Hat;

// Also gives the logarithm of a uniform height under the hat.
static Value propose(Tries *t, Hat hat, Value *log_height) {
  Value u = ir_offset(next_open_unit(t), -0.5), s = affine(ir_abs(u), -1, 0.5);
  Value height = ir_div(hat.scale, ir_add(ir_div(hat.a, ir_square(s)), hat.b));
  *log_height = ir_log(ir_mul(next_open_unit(t), height));
  return ir_floor(ir_add(ir_mul(ir_add(ir_div(ir_scale(hat.a, 2), s), hat.b), u), hat.centre));
}

static Value large_poisson(Call *c, Value mean, Value skip) {
  Value b = affine(ir_sqrt(mean), 2.53, 0.931);
  Hat hat = {affine(b, 0.02483, -0.059), b, ir_offset(mean, 0.43),
             affine(ir_reciprocal(ir_offset(b, -3.4)), 1.1328, 1.1239)};
  Tries t = begin_tries(c, mean, skip);
  Value log_height, k = propose(&t, hat, &log_height);
  Value accepted = ir_and(ir_ge(k, ir_like(k, 0)), ir_le(log_height, log_poisson(k, mean)));
  return end_tries(&t, k, t.loop.state[TIME], accepted);
}

static Value poisson(Call *c) {
  Value mean = arg_tensor(c, "self"), small = ir_lt(mean, ir_like(mean, SMALL_MEAN));
  check(c, ir_ge(mean, ir_like(mean, 0)), "a Poisson rate must not be negative or NaN");
  Value few = count_events(c, mean, ir_like(mean, 1), false, ir_not(small));
  Value many = large_poisson(c, mean, small);
  return ir_select(small, few, ir_select(ir_is_finite(mean), many, mean));
}

// Up to a constant: successes and failures are two Poisson counts that add up to n.
static Value log_binomial(Value k, Value n, Value mean) {
  return ir_add(log_poisson(k, mean), log_poisson(ir_sub(n, k), ir_sub(n, mean)));
}

// For p <= 1/2. This hat is over probabilities relative to that of the mode.
static Value large_binomial(Call *c, Value n, Value p, Value skip) {
  Value mean = ir_mul(n, p), spread = ir_sqrt(ir_mul(mean, affine(p, -1, 1)));
  Value b = affine(spread, 2.53, 1.15), mode = ir_floor(ir_add(mean, p));
  Hat hat = {ir_add(affine(b, 0.0248, -0.0873), ir_scale(p, 0.01)), b, ir_offset(mean, 0.5),
             ir_mul(affine(ir_reciprocal(b), 5.1, 2.83), spread)};
  Value peak = log_binomial(mode, n, mean);
  Tries t = begin_tries(c, mean, skip);
  Value log_height, k = propose(&t, hat, &log_height);
  Value possible = ir_and(ir_ge(k, ir_like(k, 0)), ir_le(k, n));
  Value accepted = ir_and(possible, ir_le(log_height, ir_sub(log_binomial(k, n, mean), peak)));
  return end_tries(&t, k, t.loop.state[TIME], accepted);
}

// Counts whichever of success and failure is rarer. PyTorch clamps parameters that are out of
// range.
static Value binomial(Call *c) {
  Value n = arg_tensor(c, "count"), p = arg_tensor(c, "prob"), zero = ir_like(p, 0);
  Value rare = ir_abs(ir_max(ir_min(p, affine(p, -1, 1)), zero));
  Value mean = ir_mul(ir_max(n, zero), rare), large = ir_ge(mean, ir_like(mean, SMALL_MEAN));
  n = ir_broadcast(ir_max(n, zero), ir_shape(mean));
  Value few = count_events(c, n, ir_abs(ir_log1p(ir_neg(rare))), true, large);
  Value k = ir_select(large, large_binomial(c, n, rare, ir_not(large)), few);
  k = ir_select(ir_gt(p, ir_like(p, 0.5)), ir_sub(n, k), k);
  return ir_select(ir_is_nan(mean), mean, k);
}

const Op sampling_ops[] = {
    {"aten.multinomial.default", multinomial, PROMOTE_SAME, FLOATS},
    {"aten._standard_gamma.default", standard_gamma, PROMOTE_SAME, FLOATS},
    {"aten._sample_dirichlet.default", dirichlet, PROMOTE_SAME, FLOATS},
    {"aten.poisson.default", poisson, PROMOTE_SAME, FLOATS},
    {"aten.binomial.default", binomial, PROMOTE_SAME, FLOATS},
    {0},
};
