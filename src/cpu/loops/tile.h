// A tile is a few rows of one panel's columns, held in registers. This writes one to its target.
#pragma once

#include "cpu/loops/functions.h"

enum { TILE_VECTORS = PANEL / LANES };
typedef Vector TileRow[TILE_VECTORS];

// A statement for each vector v of each row r.
#define FOR_TILE(rows) \
  UNROLLED for (int r = 0; r < (rows); r++) UNROLLED for (int v = 0; v < TILE_VECTORS; v++)

// Where a tile lies in the output, or in anything that is laid out like it.
typedef struct {
  int64_t offset, stride, columns;
} Place;

INLINE Vector load_at(const float *data, Place place, int64_t r, int64_t v) {
  return load_some(data + place.offset + r * place.stride + v * LANES, place.columns - v * LANES);
}

INLINE void load_zero_points(Elements panel, TileRow zero) {
  EACH(TILE_VECTORS) zero[i] = panel.zero_points ? load(panel.zero_points + i * LANES) : splat(0);
}

INLINE Vector hardswish(Vector x) {
  return x * at_most(at_least(x + splat(3), splat(0)), splat(6)) * splat(1.0f / 6);
}

INLINE void activate(TileRow *tile, int rows, const Epilogue *e) {
  if (e->activation == ACTIVATION_NONE) return;
  if (e->activation == ACTIVATION_CLAMP) {
    FOR_TILE(rows) tile[r][v] = at_most(at_least(tile[r][v], splat(e->low)), splat(e->high));
    return;
  }
  if (e->activation == ACTIVATION_LEAKY) {
    FOR_TILE(rows) tile[r][v] = choose(tile[r][v] > 0, tile[r][v], tile[r][v] * splat(e->low));
    return;
  }
  if (e->activation == ACTIVATION_HARDSWISH) {
    FOR_TILE(rows) tile[r][v] = hardswish(tile[r][v]);
    return;
  }
  UNROLLED for (int v = 0; v < TILE_VECTORS; v++) {
    Vector x[MAX_CHAINS];
    EACH(rows) x[i] = tile[i][v];
    if (e->activation == ACTIVATION_GELU)
      gelu(x, rows);
    else if (e->activation == ACTIVATION_GELU_TANH)
      gelu_tanh(x, rows);
    else
      times_sigmoid(x, x, rows);
    EACH(rows) tile[i][v] = x[i];
  }
}

INLINE void apply_epilogue(TileRow *tile, int rows, const Target *out, Place place) {
  const Epilogue *e = out->epilogue;
  Place columns = {out->column, 0, place.columns};
  if (e->bias) FOR_TILE(rows) tile[r][v] += load_at(e->bias, columns, 0, v);
  if (e->scale) FOR_TILE(rows) tile[r][v] *= load_at(e->scale, columns, 0, v);
  if (e->shift) FOR_TILE(rows) tile[r][v] += load_at(e->shift, columns, 0, v);
  if (e->residual) FOR_TILE(rows) tile[r][v] += load_at(e->residual, place, r, v);
  activate(tile, rows, e);
  if (e->gate) FOR_TILE(rows) tile[r][v] *= load_at(e->gate, place, r, v);
}

// With `resume`, the output holds the sum so far.
INLINE void write_tile(TileRow *tile, int rows, const Target *out, Place place, bool resume) {
  float *data = out->data;
  if (resume) FOR_TILE(rows) tile[r][v] += load_at(data, place, r, v);
  if (out->epilogue) apply_epilogue(tile, rows, out, place);
  FOR_TILE(rows) {
    float *to = data + place.offset + r * place.stride + (int64_t)v * LANES;
    store_some(to, tile[r][v], place.columns - (int64_t)v * LANES);
  }
}

// The same for any number of columns, a row at a time and out of line.
TARGET __attribute__((noinline)) static void write_rows(TileRow *tile, int64_t rows,
                                                        const Target *out, int64_t offset,
                                                        bool resume) {
  for (int64_t r = 0; r < rows; r++)
    write_tile(tile + r, 1, out, (Place){offset + r * out->row_stride, 0, out->columns}, resume);
}

// Writes a tile at `offset`. `rows` is a constant.
INLINE void finish_tile(TileRow *tile, int rows, const Target *out, int64_t offset, bool resume) {
  if (out->columns == PANEL) {
    write_tile(tile, rows, out, (Place){offset, out->row_stride, PANEL}, resume);
    return;
  }
  TileRow spilled[TILE_HEIGHT];  // Passing `tile` itself would keep it out of registers.
  FOR_TILE(rows) spilled[r][v] = tile[r][v];
  write_rows(spilled, rows, out, offset, resume);
}

// The panel that begins at `column` of a wider target.
INLINE Target target_panel(const Target *out, int64_t column) {
  return (Target){out->data,
                  out->offset + column,
                  out->row_stride,
                  out->column + column,
                  smaller(PANEL, out->columns - column),
                  out->epilogue};
}

// Starts fetching the lines that finishing a tile will touch.
INLINE void prefetch_tile(int rows, const Target *out, int64_t offset) {
  const float *residual = out->epilogue ? out->epilogue->residual : NULL;
  UNROLLED for (int r = 0; r < rows; r++) {
    __builtin_prefetch(out->data + offset + r * out->row_stride);
    if (residual) __builtin_prefetch(residual + offset + r * out->row_stride);
  }
}
