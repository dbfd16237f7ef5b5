// Softmax and normalisation of one row.
#include "cpu/avx2/avx2.h"

#ifdef __x86_64__
#include <math.h>

#include "cpu/avx2/vector.h"

// A row is summed in float32 this many elements at a time, and those sums in float64.
enum { SUM_BLOCK = 512 };

// Runs the statement for each vector of elements `begin` to `end` - 1, with `i` at its start and
// `n` elements in it. In all but the last, n is a constant, which removes the masks.
#define FOR_VECTORS(begin, end, ...)         \
  do {                                       \
    int64_t i = (begin);                     \
    for (; i + LANES <= (end); i += LANES) { \
      const int64_t n = LANES;               \
      __VA_ARGS__;                           \
    }                                        \
    if (i < (end)) {                         \
      const int64_t n = (end)-i;             \
      __VA_ARGS__;                           \
    }                                        \
  } while (0)

static int64_t block_end(int64_t begin, int64_t count) {
  return count - begin < SUM_BLOCK ? count : begin + SUM_BLOCK;
}

// Writes x * scale + bias, and returns the largest of those that are not NaN.
INLINE float write_scores(const float *x, float scale, const float *bias, int64_t count,
                          float *out) {
  Vector largest = splat(-INFINITY);
  FOR_VECTORS(0, count, {
    Vector z = load_some(x + i, n) * splat(scale);
    if (bias) z += load_some(bias + i, n);
    store_some(out + i, z, n);
    largest = at_least(largest, keep_some(z, n, -INFINITY));
  });
  float result = largest[0];
  for (int lane = 1; lane < LANES; lane++) result = largest[lane] > result ? largest[lane] : result;
  return result;
}

AVX2 float avx2_exponentiate(const float *x, float scale, const float *bias, int64_t count,
                             float *out) {
  float largest = write_scores(x, scale, bias, count, out);
  Vector shift = splat(largest == -INFINITY ? 0 : largest);
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += SUM_BLOCK) {
    Vector sum = splat(0);
    int64_t end = block_end(begin, count);
    FOR_VECTORS(begin, end, {
      Vector e = keep_some(exp_of_negative(load_some(out + i, n) - shift), n, 0);
      store_some(out + i, e, n);
      sum += e;
    });
    total += sum_of_lanes(sum);
  }
  return (float)total;
}

AVX2 void avx2_scale(float *x, float factor, int64_t count) {
  FOR_VECTORS(0, count, store_some(x + i, load_some(x + i, n) * splat(factor), n));
}

// The mean of x - center, or of its square.
INLINE float moment(const float *x, int64_t count, float center, bool squared) {
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += SUM_BLOCK) {
    Vector sum = splat(0);
    int64_t end = block_end(begin, count);
    FOR_VECTORS(begin, end, {
      Vector d = keep_some(load_some(x + i, n) - splat(center), n, 0);
      if (squared) d *= d;
      sum += d;
    });
    total += sum_of_lanes(sum);
  }
  return (float)(total / (double)count);
}

AVX2 void avx2_normalize(const RowNorm *norm, const float *x, float *out) {
  int64_t count = norm->count;
  const float *weight = norm->weight, *bias = norm->bias;
  // Measuring from the first element makes the mean of a constant row exact, and keeps the digits
  // of a row that lies far from zero.
  float mean = norm->centered ? x[0] + moment(x, count, x[0], false) : 0;
  Vector factor = splat(1 / sqrtf(moment(x, count, mean, true) + norm->epsilon));
  FOR_VECTORS(0, count, {
    Vector y = (load_some(x + i, n) - splat(mean)) * factor;
    if (weight) y *= load_some(weight + i, n);
    if (bias) y += load_some(bias + i, n);
    store_some(out + i, y, n);
  });
}
#endif
