// Means and variances.
#include "lower/math/moments.h"

#include "lower/math/double_word.h"
#include "lower/math/elementary.h"

static Size count_of(Value x, Axes dims) { return shape_numel(shape_pick(ir_shape(x), dims)); }

static Value dropped(Value kept, Axes dims) {
  return ir_reshape(kept, shape_drop(ir_shape(kept), dims));
}

static Value not_negative(Value x) { return constant_if(below(x, 0), 0, x); }

// XLA writes the terms of a long sum to memory and then adds them one at a time. Adding slices to
// each other first is vector code, which fuses with what computes the terms.
static Value quick_sum(Value terms, Axes dims) {
  enum { SLICES = 8, MIN_TERMS = 1 << 14 };
  if (!shape_is_constant(ir_shape(terms)) || ir_numel(terms).value < MIN_TERMS)
    return ir_reduce(terms, dims, &SUM);
  for (int k = 0; k < dims.count; k++) {
    int64_t n = ir_dim(terms, dims.at[k]).value, length = n / SLICES;
    if (n % SLICES) continue;
    Value sum = ir_narrow(terms, dims.at[k], size_of(0), size_of(length));
    for (int64_t start = length; start < n; start += length)
      sum = ir_add(sum, ir_narrow(terms, dims.at[k], size_of(start), size_of(length)));
    return ir_reduce(sum, dims, &SUM);
  }
  return ir_reduce(terms, dims, &SUM);
}

static Moments from_deviations(Value mean, Value deviations, Axes dims, Value correction) {
  Value count = ir_size(mean.b, ir_dtype(mean), count_of(deviations, dims));
  Value squares = quick_sum(ir_square(deviations), dims);
  Value variance = ir_div(squares, not_negative(ir_sub(count, correction)));
  return (Moments){dropped(mean, dims), variance, ir_sqrt(variance)};
}

Moments moments_of_widened(Value x, Axes dims, Value correction) {
  Value count = ir_size(x.b, ir_dtype(x), count_of(x, dims));
  Value mean = ir_keep_dims(ir_div(quick_sum(x, dims), count), dims);
  return from_deviations(mean, ir_sub(x, mean), dims, correction);
}

static DoubleWord word_not_negative(DoubleWord a) {
  return (DoubleWord){not_negative(a.high), constant_if(below(a.high, 0), 0, a.low)};
}

// With d = x - centre, the sum of squares about the mean is sum(d^2) - sum(d) mean(d).
static Moments in_double_words(Value x, Value centre, Axes dims, Value correction) {
  DoubleWord count = word_of_size(x.b, count_of(x, dims)), d = two_sum(x, ir_neg(centre));
  DoubleWord sum = word_sum(d, dims), offset = word_div(sum, count);
  DoubleWord squares = word_sub(word_sum(word_mul(d, d), dims), word_mul(sum, offset));
  DoubleWord freedom = word_not_negative(word_sub(count, word_of(correction)));
  DoubleWord variance = word_div(word_not_negative(squares), freedom);
  return (Moments){word_add(word_of(dropped(centre, dims)), offset).high, variance.high,
                   word_sqrt(variance)};
}

// The exponent of the largest element, within the range where its power of two has a reciprocal.
static Value common_exponent(Value x, Axes dims) {
  Value exponent;
  real_frexp(ir_reduce(ir_abs(x), dims, &MAXIMUM), &exponent);
  int most = ilogb(dtype_max(ir_dtype(x))) - 1;
  return ir_clamp(exponent, ir_like(exponent, -most), ir_like(exponent, most));
}

Moments moments_of(Value x, Axes dims, Value correction) {
  Value exponent = common_exponent(x, dims);
  x = ir_mul(x, ir_keep_dims(real_ldexp(ir_like(x, 1), ir_neg(exponent)), dims));
  // Centring again removes the mean's rounding error, which matters for data far from zero.
  Value rough = ir_mean_keep(x, dims), centred = ir_sub(x, rough);
  Value error = ir_mean_keep(centred, dims), centre = ir_add(rough, error);
  Moments m = ir_dtype(x) == HLOW_FLOAT32
                  ? in_double_words(x, centre, dims, correction)
                  : from_deviations(centre, ir_sub(centred, error), dims, correction);
  Value mean = ir_select(ir_is_finite(m.mean), m.mean, dropped(rough, dims));
  return (Moments){real_ldexp(mean, exponent), real_ldexp(m.variance, ir_add(exponent, exponent)),
                   real_ldexp(m.deviation, exponent)};
}
