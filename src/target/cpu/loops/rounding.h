// The epilogue of a bfloat16 model, which rounds after each step as eager PyTorch does.
#pragma once

#include "target/cpu/loops/tile.h"

INLINE Vector to_bfloat16(Vector x) {
  Words bits = (Words)x;
  bits += 0x7FFF + (bits >> 16 & 1);  // Ties go to the even one.
  return choose(is_nan(x), splat(NAN), (Vector)(bits & 0xFFFF0000));
}

typedef enum { OPERAND_ADDS, OPERAND_MULTIPLIES } Operation;

// `operand` may be NULL.
INLINE void take_step(float *x, int64_t count, Operation how, const float *operand, int64_t first,
                      bool rounds) {
  for (int64_t i = 0; i < count && (operand || rounds); i += LANES) {
    Vector y = load_some(x + i, count - i);
    if (operand) {
      Vector other = load_some(operand + first + i, count - i);
      y = how == OPERAND_ADDS ? y + other : y * other;
    }
    store_some(x + i, rounds ? to_bfloat16(y) : y, count - i);
  }
}

INLINE void activate_row(float *x, int64_t count, const Epilogue *e) {
  enum { ROWS = 4 };
  for (int64_t at = 0; at < count && e->activation != ACTIVATION_NONE; at += ROWS * PANEL) {
    TileRow tile[ROWS] = {0};
    size_t bytes = (size_t)smaller(count - at, ROWS * PANEL) * sizeof(float);
    memcpy(tile, x + at, bytes);
    activate(tile, ROWS, e);
    memcpy(x + at, tile, bytes);
  }
}

TARGET static void finish_rounding(const Destination *row, int64_t after) {
  const Epilogue *e = row->epilogue;
  float *x = row->data + row->offset;
  int64_t n = row->columns;
  take_step(x, n, OPERAND_ADDS, NULL, 0, after & AFTER_SUM);
  take_step(x, n, OPERAND_ADDS, e->bias, row->column, after & AFTER_BIAS);
  take_step(x, n, OPERAND_MULTIPLIES, e->scale, row->column, after & AFTER_SCALE);
  take_step(x, n, OPERAND_ADDS, e->shift, row->column, after & AFTER_SHIFT);
  take_step(x, n, OPERAND_ADDS, e->residual, row->offset, after & AFTER_RESIDUAL);
  activate_row(x, n, e);
  take_step(x, n, OPERAND_ADDS, NULL, 0, after & AFTER_ACTIVATION);
  take_step(x, n, OPERAND_MULTIPLIES, e->gate, row->offset, after & AFTER_GATE);
}
