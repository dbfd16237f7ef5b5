// A vector times a matrix, which is read once, where it lies and at its own width. Memory sets the
// pace here, so these loops only have to keep it busy.
#pragma once

#include "cpu/loops/tile.h"

enum {
  DOT_TERMS = 256,      // A lane's sum restarts after this many, to stay accurate.
  DOT_GROUP = 8,        // How many independent sums hide the latency of a multiply-add.
  STREAM_AHEAD = 2048,  // In bytes.
};

// ---- The matrix is a list of vectors

INLINE void add_dots(Format format, const float *x, const void *const *vectors, int64_t k,
                     int64_t end, float *totals) {
  Vector sums[DOT_GROUP] = {0};
  for (; k + LANES <= end; k += LANES)
    EACH(DOT_GROUP) sums[i] = multiply_add(load(x + k), load_as(format, vectors[i], k), sums[i]);
  EACH(DOT_GROUP) totals[i] += sum_of_lanes(sums[i]);
  for (int i = 0; i < DOT_GROUP && k < end; i++)
    totals[i] +=
        sum_of_lanes(load_first(x + k, end - k) * load_first_as(format, vectors[i], k, end - k));
}

TARGET static void dots(const float *x, Elements vectors, int64_t stride, int64_t count,
                        const Target *out) {
  const void *starts[PANEL];
  for (int c = 0; c < PANEL; c++)
    starts[c] = element_at(vectors.data, vectors.format, c < out->columns ? c * stride : 0);
  float totals[PANEL] = {0};
  for (int64_t c = 0; c < out->columns; c += DOT_GROUP)
    for (int64_t k = 0; k < count; k += DOT_TERMS * LANES)
      WITH_FORMAT(vectors.format, add_dots, x, starts + c, k, smaller(k + DOT_TERMS * LANES, count),
                  totals + c);
  TileRow row;
  EACH(TILE_VECTORS) row[i] = load(totals + i * LANES);
  write_rows(&row, 1, out, out->offset, false);
}

// ---- The matrix is a panel

enum { PANEL_STEP = DOT_GROUP / TILE_VECTORS };  // How many k have sums of their own.

INLINE void add_panel_step(Format format, float x, const void *panel, int64_t at,
                           const TileRow zero, TileRow sum) {
  EACH(TILE_VECTORS) {
    Vector weight = load_as(format, panel, at + i * LANES);
    sum[i] = multiply_add(splat(x), format == FORMAT_INT8 ? weight - zero[i] : weight, sum[i]);
  }
}

INLINE void add_panel(Format format, const float *x, Elements panel, int64_t stride, int64_t k,
                      int64_t end, TileRow total) {
  TileRow sums[PANEL_STEP] = {0}, zero;
  load_zero_points(panel, zero);
  for (; k + PANEL_STEP <= end; k += PANEL_STEP) {
    const char *ahead = (const char *)element_at(panel.data, format, k * stride) + STREAM_AHEAD;
    UNROLLED for (int at = 0; at < PANEL_STEP * PANEL * format_size(format); at += CACHE_LINE)
        __builtin_prefetch(ahead + at);
    EACH(PANEL_STEP) add_panel_step(format, x[k + i], panel.data, (k + i) * stride, zero, sums[i]);
  }
  for (; k < end; k++) add_panel_step(format, x[k], panel.data, k * stride, zero, sums[0]);
  FOR_TILE(PANEL_STEP) total[v] += sums[r][v];
}

TARGET static void row_times_panel(const float *x, Elements panel, int64_t stride, int64_t count,
                                   const Target *out) {
  TileRow total = {0};
  for (int64_t k = 0; k < count; k += DOT_TERMS * PANEL_STEP)
    WITH_FORMAT(panel.format, add_panel, x, panel, stride, k,
                smaller(k + DOT_TERMS * PANEL_STEP, count), total);
  write_rows(&total, 1, out, out->offset, false);
}
