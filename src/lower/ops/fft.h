// Discrete Fourier transforms, which the short-time transforms share.
#pragma once

#include "lower/rule.h"

// What a transform over n points is divided by, numbered as in ATen.
typedef enum { BY_ONE, BY_ROOT_N, BY_N } FftScale;

// The result is complex. `x` may be real.
Value fft_complex(Value x, Axes dims, bool forward, FftScale scale);
// The forward transform of a real `x`, without the redundant half of the last of `dims`.
Value fft_from_real(Value x, Axes dims, FftScale scale);
// The backward transform of such a half, to `length` real points along the last of `dims`.
Value fft_to_real(Value x, Axes dims, Size length, FftScale scale);
