// Special functions of float32 and float64, with PyTorch's values at their poles and limits. Where
// there are two operands, they have one shape.
#pragma once

#include "lower/math/elementary.h"

// ---- gamma.c

Value special_lgamma(Value x);  // log |gamma(x)|
Value special_digamma(Value x);
Value special_trigamma(Value x);
Value special_zeta(Value s, Value q);  // The sum of (q + k)^-s over k = 0, 1, ...
// The regularised incomplete gamma functions P and Q = 1 - P.
Value special_igamma(Value a, Value x);
Value special_igammac(Value a, Value x);

// ---- normal.c

Value special_erfinv(Value x);
Value special_ndtri(Value p);  // The normal distribution's quantile.
Value special_log_ndtr(Value x);

// ---- bessel.c. The order n is 0 or 1.

Value bessel_j(Value x, int n);
Value bessel_y(Value x, int n);
Value bessel_i(Value x, int n);
Value bessel_i_scaled(Value x, int n);  // Times exp(-|x|).
Value bessel_k(Value x, int n);
Value bessel_k_scaled(Value x, int n);  // Times exp(x).
Value special_airy_ai(Value x);
