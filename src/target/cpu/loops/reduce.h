// Sums and maxima, along a row or down columns.
#pragma once

#include "target/cpu/loops/rows.h"

enum { REDUCED_ROWS = 16 };  // Summed apart, which keeps long columns accurate.

INLINE Vector reduced(Reduction how, Vector total, Vector x) {
  return how == REDUCE_MAXIMUM ? maximum(total, x) : total + x;
}

// Vector i of the step at `at`. `how` is a constant.
INLINE Vector terms_at(Reduction how, const Terms *terms, int64_t at, int64_t other_at, int i,
                       int64_t n) {
  Vector x = get(terms->x + at, i, n);
  return how == REDUCE_PRODUCTS ? x * get(terms->other + other_at, i, n) : x;
}

INLINE float reduce_row_as(Reduction how, const Terms *terms) {
  float identity = reduction_identity(how);
  double total = identity;
  for (int64_t begin = 0; begin < terms->columns; begin += SUM_BLOCK) {
    Vector parts[CHAINS];
    EACH(CHAINS) parts[i] = splat(identity);
    FOR_STEPS(
        begin, block_end(begin, terms->columns), EACH(CHAINS) {
          Vector x = keep_some(terms_at(how, terms, at, at, i, n), n - i * LANES, identity);
          parts[i] = reduced(how, parts[i], x);
        });
    Vector all = reduced(how, reduced(how, parts[0], parts[1]), reduced(how, parts[2], parts[3]));
    if (how == REDUCE_MAXIMUM && sum_of_lanes(choose(is_nan(all), splat(1), splat(0))) > 0)
      return NAN;
    total = how == REDUCE_MAXIMUM ? fmax(total, largest_lane(all)) : total + sum_of_lanes(all);
  }
  return (float)total;
}

INLINE void reduce_columns_as(Reduction how, const Terms *terms, int64_t rows, float *totals) {
  for (int64_t first = 0; first < rows; first += REDUCED_ROWS) {
    FOR_STEPS(0, terms->columns, {
      Vector parts[CHAINS];
      EACH(CHAINS) parts[i] = splat(reduction_identity(how));
      for (int64_t r = first; r < smaller(first + REDUCED_ROWS, rows); r++) {
        int64_t x_at = r * terms->stride + at, other_at = r * terms->other_stride + at;
        EACH(CHAINS) parts[i] = reduced(how, parts[i], terms_at(how, terms, x_at, other_at, i, n));
      }
      EACH(CHAINS) put(totals + at, i, n, reduced(how, get(totals + at, i, n), parts[i]));
    });
  }
}

#define WITH_REDUCTION(how, function, ...)                           \
  ((how) == REDUCE_SUM       ? function(REDUCE_SUM, __VA_ARGS__)     \
   : (how) == REDUCE_MAXIMUM ? function(REDUCE_MAXIMUM, __VA_ARGS__) \
                             : function(REDUCE_PRODUCTS, __VA_ARGS__))

TARGET static float reduce_row(Terms terms) {
  return WITH_REDUCTION(terms.reduction, reduce_row_as, &terms);
}

TARGET static void reduce_columns(Terms terms, int64_t rows, float *totals) {
  WITH_REDUCTION(terms.reduction, reduce_columns_as, &terms, rows, totals);
}

TARGET static void keep_larger(const float *x, float position, int64_t count, float *largest,
                               float *positions) {
  FOR_STEPS(
      0, count, EACH(CHAINS) {
        Vector next = get(x + at, i, n), best = get(largest + at, i, n);
        Bits wins = (next > best) | is_nan(next);
        put(largest + at, i, n, choose(wins, next, best));
        put(positions + at, i, n, choose(wins, splat(position), get(positions + at, i, n)));
      });
}
