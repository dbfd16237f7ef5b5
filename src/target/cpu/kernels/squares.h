// Winograd's algorithm cuts a convolution's output into squares, each made from a patch of inputs.
#pragma once

#include "target/cpu/kernels/window.h"

typedef struct {
  int64_t image, y, x;
} Corner;

static inline int64_t squares_along(const WindowAxis *axis) {
  return ceil_div(axis->output, WINOGRAD_OUTPUTS);
}

static inline int64_t square_count(const WindowSpec *s) {
  return s->batch * squares_along(&s->y) * squares_along(&s->x);
}

// With few squares, reading the weights takes as long as multiplying this many by them.
static inline int64_t fetched_squares(const WindowSpec *s) { return larger(square_count(s), 12); }

// Whether it is faster if it has the work of so many squares, to which the transforms add up to
// half as much again.
static inline bool winograd_pays(const WindowSpec *s, int64_t squares) {
  return squares * WINOGRAD_POINTS * 3 / 2 < s->batch * s->y.output * s->x.output * 9;
}

static inline Corner corner_of(const WindowSpec *s, int64_t square) {
  int64_t down = squares_along(&s->y), across = squares_along(&s->x), line = square / across;
  return (Corner){line / down, line % down * WINOGRAD_OUTPUTS, square % across * WINOGRAD_OUTPUTS};
}

// Points at each pixel of a patch, or at `zeros` in the padding.
static inline void find_patch(const WindowSpec *s, const float *input, Corner corner,
                              const float *zeros, const float **pixels) {
  for (int64_t i = 0; i < WINOGRAD_INPUTS; i++) {
    for (int64_t j = 0; j < WINOGRAD_INPUTS; j++) {
      int64_t y = corner.y + i - s->y.padding, x = corner.x + j - s->x.padding;
      int64_t pixel = (corner.image * s->y.input + y) * s->x.input + x;
      *pixels++ = is_inside(&s->y, y) && is_inside(&s->x, x) ? input + pixel * s->channels : zeros;
    }
  }
}
