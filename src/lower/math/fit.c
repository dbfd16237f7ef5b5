// Sums Chebyshev series, by Clenshaw's recurrence.
#include "lower/math/fit.h"

#include <math.h>

#define FIT(name, low, high, ...)                     \
  static const double name##_terms[] = {__VA_ARGS__}; \
  const Fit FIT_##name = {low, high, name##_terms, COUNT_OF(name##_terms)};
#include "lower/math/fits.inc"

Value fitted(const Fit *fit, Value x) {
  double negligible = fabs(fit->terms[0]) * dtype_epsilon(ir_dtype(x)) / 16;
  int last = fit->count - 1;
  while (last > 1 && fabs(fit->terms[last]) < negligible) last--;

  double width = fit->high - fit->low;
  Value t = ir_offset(ir_scale(x, 2 / width), -(fit->high + fit->low) / width),
        twice = ir_add(t, t);
  Value sum = ir_like(x, fit->terms[last]), before = ir_like(x, 0);
  for (int k = last - 1; k >= 0; k--) {
    Value next = ir_offset(ir_sub(ir_mul(k ? twice : t, sum), before), fit->terms[k]);
    before = sum, sum = next;
  }
  return sum;
}
