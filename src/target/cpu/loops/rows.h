// Softmax, normalisation, rotation and blending of rows.
#pragma once

#include "target/cpu/loops/rounding.h"

enum {
  CHAINS = 4,  // Independent sums or maxima, which hide each other's latency.
  STEP = CHAINS * LANES,
  SUM_BLOCK = 32 * STEP,  // A row is summed in float32 this far at a time, and then in float64.
};

// Runs the statement for each STEP of elements `begin` to `end` - 1, with `at` its start and `n`
// elements in it. In all but the last, n is a constant, which removes the masks.
#define FOR_STEPS(begin, end, ...)           \
  do {                                       \
    int64_t at = (begin);                    \
    for (; at + STEP <= (end); at += STEP) { \
      const int64_t n = STEP;                \
      __VA_ARGS__;                           \
    }                                        \
    if (at < (end)) {                        \
      const int64_t n = (end)-at;            \
      __VA_ARGS__;                           \
    }                                        \
  } while (0)

// Vector i of a step that has n elements.
INLINE Vector get(const float *step, int i, int64_t n) {
  return load_some(step + i * LANES, n - i * LANES);
}

INLINE void put(float *step, int i, int64_t n, Vector x) {
  store_some(step + i * LANES, x, n - i * LANES);
}

static int64_t block_end(int64_t begin, int64_t count) {
  return count - begin < SUM_BLOCK ? count : begin + SUM_BLOCK;
}

INLINE float total_of(const Vector sums[CHAINS]) {
  return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// Writes x * scale + bias, and returns the largest of those that are not NaN.
INLINE float write_scores(const float *x, float scale, const float *bias, int64_t count,
                          float *out) {
  Vector largest[CHAINS];
  EACH(CHAINS) largest[i] = splat(-INFINITY);
  FOR_STEPS(
      0, count, EACH(CHAINS) {
        Vector z = get(x + at, i, n) * splat(scale);
        if (bias) z += get(bias + at, i, n);
        put(out + at, i, n, z);
        largest[i] = at_least(largest[i], keep_some(z, n - i * LANES, -INFINITY));
      });
  return largest_lane(at_least(at_least(largest[0], largest[1]), at_least(largest[2], largest[3])));
}

TARGET static float exponentiate(const float *x, float scale, const float *bias, int64_t count,
                                 float lift, float *out) {
  float largest = write_scores(x, scale, bias, count, out);
  Vector shift = splat(largest == -INFINITY ? 0 : largest);
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += SUM_BLOCK) {
    Vector sums[CHAINS] = {0}, e[CHAINS];
    int64_t end = block_end(begin, count);
    FOR_STEPS(begin, end, {
      EACH(CHAINS) e[i] = get(out + at, i, n) - shift;
      exp_of_negative(e, CHAINS, lift);
      EACH(CHAINS) put(out + at, i, n, e[i]);
      EACH(CHAINS) sums[i] += keep_some(e[i], n - i * LANES, 0);
    });
    total += total_of(sums);
  }
  return (float)total;
}

TARGET static void scale_row(float *x, float factor, int64_t count) {
  FOR_STEPS(0, count, EACH(CHAINS) put(x + at, i, n, get(x + at, i, n) * splat(factor)));
}

// The mean of x - center, or of its square.
INLINE float moment(const float *x, int64_t count, float center, bool squared) {
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += SUM_BLOCK) {
    Vector sums[CHAINS] = {0};
    int64_t end = block_end(begin, count);
    FOR_STEPS(
        begin, end, EACH(CHAINS) {
          Vector d = keep_some(get(x + at, i, n) - splat(center), n - i * LANES, 0);
          sums[i] = squared ? multiply_add(d, d, sums[i]) : sums[i] + d;
        });
    total += total_of(sums);
  }
  return (float)(total / (double)count);
}

TARGET static void normalize(const RowNorm *norm, const float *x, float *out) {
  int64_t count = norm->count;
  const float *weight = norm->weight, *bias = norm->bias;
  // Measuring from the first element makes the mean of a constant row exact, and keeps the digits
  // of a row that lies far from zero.
  float mean = norm->centered ? x[0] + moment(x, count, x[0], false) : 0;
  Vector factor = splat(1 / sqrtf(moment(x, count, mean, true) + norm->epsilon));
  FOR_STEPS(
      0, count, EACH(CHAINS) {
        Vector y = (get(x + at, i, n) - splat(mean)) * factor;
        if (weight) y *= get(weight + at, i, n);
        if (bias) y += get(bias + at, i, n);
        put(out + at, i, n, y);
      });
}

INLINE Vector term(Vector x, const float *factors, int64_t count, bool rounds) {
  x *= load_some(factors, count);
  return rounds ? to_bfloat16(x) : x;
}

TARGET static void rotate(const float *x, const float *cos, const float *sin, int64_t half,
                          bool rounds, float *out) {
  for (int64_t i = 0, j = half; i < half; i += LANES, j += LANES) {
    int64_t n = half - i;
    Vector first = load_some(x + i, n), second = load_some(x + j, n);
    store_some(out + i, term(first, cos + i, n, rounds) - term(second, sin + i, n, rounds), n);
    store_some(out + j, term(second, cos + j, n, rounds) + term(first, sin + j, n, rounds), n);
  }
}

TARGET static void blend(const float *x, int64_t count, const int32_t *index, const float *weights,
                         int64_t width, float *out) {
  FOR_STEPS(0, count, {
    Vector sums[CHAINS];
    EACH(CHAINS) sums[i] = splat(-0.0f);
    for (int64_t tap = 0; tap < width; tap++) {
      if (index[tap] < 0) continue;
      const float *row = x + index[tap] * count + at;
      EACH(CHAINS) sums[i] = multiply_add(splat(weights[tap]), get(row, i, n), sums[i]);
    }
    EACH(CHAINS) put(out + at, i, n, sums[i]);
  });
}
