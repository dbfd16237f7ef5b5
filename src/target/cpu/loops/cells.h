// What a step of a recurrent layer does after its products.
#pragma once

#include "target/cpu/loops/functions.h"

INLINE Vector sigmoid(Vector x) {
  logistic(&x, 1);
  return x;
}

// Near 0 the difference would cancel, so Taylor's series takes over.
INLINE Vector hyperbolic_tangent(Vector x) {
  static const float series[] = {62.0f / 2835, -17.0f / 315, 2.0f / 15, -1.0f / 3, 1};
  Vector small = x * x;
  polynomial(&small, 1, series, 5);
  return choose(magnitude(x) < 0.25f, x * small, 1 - 2 * sigmoid(-2 * x));
}

TARGET static void step_cell(const CellStep *step) {
  int64_t width = step->width;
  for (int64_t at = 0; at < width; at += LANES) {
    int64_t n = width - at;
    Vector input[4], hidden[4], h;
    EACH(4) if (i < 3 || step->cell) {
      input[i] = load_some(step->from_input + i * width + at, n);
      hidden[i] = load_some(step->from_hidden + i * width + at, n);
    }
    Vector first = sigmoid(input[0] + hidden[0]), second = sigmoid(input[1] + hidden[1]);
    if (step->cell) {
      Vector cell =
          second * load_some(step->cell + at, n) + first * hyperbolic_tangent(input[2] + hidden[2]);
      store_some(step->cell + at, cell, n);
      h = sigmoid(input[3] + hidden[3]) * hyperbolic_tangent(cell);
    } else {
      Vector candidate = hyperbolic_tangent(input[2] + first * hidden[2]);
      h = (load_some(step->h + at, n) - candidate) * second + candidate;
    }
    store_some(step->next_h + at, h, n);
  }
}
