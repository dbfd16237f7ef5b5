// A vector times a matrix, which is read once, where it lies and at its own width. Memory sets the
// pace, and it delivers several long streams half as fast again as it does one.
#pragma once

#include "target/cpu/loops/tile.h"

enum {
  DOT_TERMS = 256,  // A lane's sum restarts after this many, to stay accurate.
  DOT_GROUP = 8,    // How many vectors are read at once.
  // Prefetching gains a fifth for bfloat16 on Sapphire Rapids, but only slows Zen 3 down.
  LINES_AHEAD = LANES == 16 ? 16 : 0,
};

// ---- The matrix is a list of vectors

INLINE void add_dots(ElementFormat format, const float *x, const void *const *vectors, int64_t k,
                     int64_t end, float *totals, int64_t spacing) {
  Vector sums[DOT_GROUP] = {0};
  for (; k + LANES <= end; k += LANES)
    EACH(DOT_GROUP) sums[i] = multiply_add(load(x + k), load_as(format, vectors[i], k), sums[i]);
  EACH(DOT_GROUP) totals[i * spacing] += sum_of_lanes(sums[i]);
  for (int i = 0; i < DOT_GROUP && k < end; i++)
    totals[i * spacing] +=
        sum_of_lanes(load_first(x + k, end - k) * load_first_as(format, vectors[i], k, end - k));
}

TARGET static void dots(const float *x, Elements vectors, int64_t stride, int64_t count,
                        const Destination *out) {
  float totals[MOST_DOTS] = {0};
  int64_t spacing = ceil_div(out->columns, DOT_GROUP);
  for (int64_t c = 0; c < spacing; c++) {
    const void *starts[DOT_GROUP];
    EACH(DOT_GROUP)
    starts[i] = element_at(vectors.data, vectors.format,
                           smaller(c + i * spacing, out->columns - 1) * stride);
    for (int64_t k = 0; k < count; k += DOT_TERMS * LANES)
      WITH_FORMAT(vectors.format, add_dots, x, starts, k, smaller(k + DOT_TERMS * LANES, count),
                  totals + c, spacing);
  }
  for (int64_t c = 0; c < out->columns; c += PANEL) {
    Destination panel = destination_panel(out, c);
    TileRow row;
    EACH(TILE_VECTORS) row[i] = load(totals + c + i * LANES);
    write_rows(&row, 1, &panel, panel.offset, false);
  }
}

// ---- The matrix is panels

INLINE void add_panels(ElementFormat format, const float *x, const Elements *panels, int64_t stride,
                       int64_t k, int64_t end, TileRow *totals) {
  TileRow sums[PANEL_GROUP] = {0}, zero[PANEL_GROUP];
  EACH(PANEL_GROUP) load_zero_points(panels[i], zero[i]);
  const int64_t in_line = CACHE_LINE / (PANEL * format_size(format));
  for (; k < end; k++) {
    int64_t ahead = (k + LINES_AHEAD * in_line) * stride;
    if (LINES_AHEAD > 0 && k % in_line == 0) {
      EACH(PANEL_GROUP) __builtin_prefetch(element_at(panels[i].data, format, ahead));
    }
    FOR_TILE(PANEL_GROUP) {
      Vector weight = load_as(format, panels[r].data, k * stride + v * LANES);
      if (format == FORMAT_INT8) weight -= zero[r][v];
      sums[r][v] = multiply_add(splat(x[k]), weight, sums[r][v]);
    }
  }
  FOR_TILE(PANEL_GROUP) totals[r][v] += sums[r][v];
}

TARGET static void row_times_panels(const float *x, const Panels *panels, const Destination *out) {
  TileRow totals[PANEL_GROUP] = {0};
  Elements all[PANEL_GROUP];
  EACH(PANEL_GROUP) all[i] = panels->at[i < panels->count ? i : 0];
  for (int64_t k = 0; k < panels->depth; k += DOT_TERMS)
    WITH_FORMAT(all[0].format, add_panels, x, all, panels->stride, k,
                smaller(k + DOT_TERMS, panels->depth), totals);
  for (int64_t i = 0; i < panels->count; i++) {
    Destination panel = destination_panel(out, i * panels->spacing);
    write_rows(totals + i, 1, &panel, panel.offset, false);
  }
}
