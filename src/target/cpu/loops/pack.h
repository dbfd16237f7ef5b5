// Copies that change the order or the width of elements.
#pragma once

#include "target/cpu/loops/tile.h"

// Transposes the four-by-four square that the vectors have in each quad.
INLINE void zip_quads(Vector x[4]) {
  Vector low02 = zip_low(x[0], x[2]), high02 = zip_high(x[0], x[2]);
  Vector low13 = zip_low(x[1], x[3]), high13 = zip_high(x[1], x[3]);
  x[0] = zip_low(low02, low13);
  x[1] = zip_high(low02, low13);
  x[2] = zip_low(high02, high13);
  x[3] = zip_high(high02, high13);
}

// LANES rows of four columns.
INLINE void transpose_block(const float *from, int64_t from_stride, float *to, int64_t to_stride) {
  Vector x[4];
  EACH(4) x[i] = load_quads(from + i * from_stride, 4 * from_stride);
  zip_quads(x);
  EACH(4) store(to + i * to_stride, x[i]);
}

// Up to four rows into adjacent columns, as an image's colours go. Each store of four floats spills
// into the next column, so it stops short of the last one. Returns how many columns it did.
INLINE int64_t interleave(const float *from, int64_t from_stride, int64_t rows, int64_t columns,
                          float *to) {
  int64_t c = 0;
  for (; c + LANES < columns; c += LANES) {
    Vector x[4];
    EACH(4) x[i] = load(from + smaller(i, rows - 1) * from_stride + c);
    zip_quads(x);
    EACH(LANES)
    memcpy(to + (c + i) * rows, (const float *)&x[i % 4] + i / 4 * 4, 4 * sizeof(float));
  }
  return c;
}

// A block that would overhang an edge moves back, and repeats some work.
TARGET static void transpose(const float *from, int64_t from_stride, int64_t rows, int64_t columns,
                             float *to, int64_t to_stride) {
  if (rows < LANES || columns < 4) {
    bool is_narrow = rows == to_stride && rows >= 2 && rows <= 4;
    int64_t done = is_narrow ? interleave(from, from_stride, rows, columns, to) : 0;
    for (int64_t r = 0; r < rows; r++)
      for (int64_t c = done; c < columns; c++)
        memcpy(to + c * to_stride + r, from + r * from_stride + c, sizeof(float));
    return;
  }
  for (int64_t row = 0; row < rows; row += PANEL) {
    for (int64_t column = 0; column < columns; column += 4) {
      int64_t c = smaller(column, columns - 4);
      EACH(TILE_VECTORS) {
        int64_t r = smaller(row + i * LANES, rows - LANES);
        transpose_block(from + r * from_stride + c, from_stride, to + c * to_stride + r, to_stride);
      }
    }
  }
}

// Each row of the source is read once, since they may lie a page or more apart.
INLINE void copy_runs(const float *source, int64_t k_stride, int64_t count, int64_t columns,
                      float *panels) {
  for (int64_t k = 0; k < count; k++, source += k_stride, panels += PANEL) {
    int64_t c = 0;
    for (; c + PANEL <= columns; c += PANEL)
      EACH(TILE_VECTORS) store(panels + c * count + i * LANES, load(source + c + i * LANES));
    if (c < columns) EACH(TILE_VECTORS)
    store(panels + c * count + i * LANES, load_vector(source + c, columns - c, i));
  }
}

INLINE void pack_panel(const float *source, int64_t k_stride, int64_t column_stride, int64_t count,
                       int64_t columns, float *panel) {
  if (columns < PANEL) memset(panel, 0, (size_t)count * PANEL * sizeof(float));
  if (k_stride == 1) {
    transpose(source, column_stride, columns, count, panel, PANEL);
    return;
  }
  for (int64_t k = 0; k < count; k++)
    for (int64_t c = 0; c < columns; c++)
      memcpy(panel + k * PANEL + c, source + k * k_stride + c * column_stride, sizeof(float));
}

TARGET static void pack(const float *source, int64_t k_stride, int64_t column_stride, int64_t count,
                        int64_t columns, float *panels) {
  if (column_stride == 1) {
    copy_runs(source, k_stride, count, columns, panels);
    return;
  }
  for (int64_t c = 0; c < columns; c += PANEL)
    pack_panel(source + c * column_stride, k_stride, column_stride, count,
               smaller(PANEL, columns - c), panels + c * count);
}

INLINE void finish_band(const float *from, int64_t stride, int64_t first, int rows,
                        const Destination *out) {
  for (int64_t c = 0; c < out->columns; c += PANEL) {
    Destination panel = destination_panel(out, c);
    TileRow tile[TILE_ROWS];
    const float *start = from + first * stride + c;
    if (panel.columns == PANEL)
      WALK_TILE(rows, start, stride, tile[r][v] = load(at));
    else
      WALK_TILE(rows, start, stride, tile[r][v] = load_some(at, panel.columns - v * LANES));
    finish_tile(tile, rows, &panel, panel.offset + first * panel.row_stride, false);
  }
}

TARGET static void finish(const float *from, int64_t stride, int64_t rows, const Destination *out) {
  int64_t r = 0;
  for (; r + TILE_ROWS <= rows; r += TILE_ROWS) finish_band(from, stride, r, TILE_ROWS, out);
  for (; r < rows; r++) finish_band(from, stride, r, 1, out);
}

INLINE void widen_as(ElementFormat format, Elements from, int64_t count, float *out) {
  TileRow zero;
  load_zero_points(from, zero);
  int64_t at = 0;
  for (; at + PANEL <= count; at += PANEL) {
    EACH(TILE_VECTORS) {
      Vector x = load_as(format, from.data, at + i * LANES);
      store(out + at + i * LANES, format == FORMAT_INT8 ? x - zero[i] : x);
    }
  }
  for (; at + LANES <= count; at += LANES) store(out + at, load_as(format, from.data, at));
  if (at < count)
    store_first(out + at, load_first_as(format, from.data, at, count - at), count - at);
}

TARGET static void widen(Elements from, int64_t count, float *out) {
  WITH_FORMAT(from.format, widen_as, from, count, out);
}
