// Float inputs against weights that are levels, which become floats in registers.
#pragma once

#include "target/cpu/loops/levels.h"

// The level at depth k of each word.
INLINE Vector level_at(Bits words, int bits, int k) {
  int below = 8 * (k % 4) + k / 4 * bits;
  return to_floats((Bits)((Words)words << (32 - bits - below)) >> (32 - bits));
}

INLINE Vector of_group(const float *table, const LevelPanels *w, int64_t panel, int64_t group,
                       int64_t v) {
  return table ? load(table + (existing_panel(w, panel) * w->groups + group) * PANEL + v * LANES)
               : splat(0);
}

INLINE void row_times_levels_as(int bits, const float *x, const LevelPanels *w, TileRow *totals) {
  const int depth = (int)word_depth(bits);
  const char *lines[PANEL_GROUP];
  EACH(PANEL_GROUP) lines[i] = w->lines + existing_panel(w, i) * w->stride;
  for (int64_t group = 0, at = 0; group < w->groups; group++) {
    TileRow sums[PANEL_GROUP] = {0};
    const float *start = x;
    for (; x < start + w->group; x += depth, at += CACHE_LINE) {
      EACH(PANEL_GROUP) __builtin_prefetch(lines[i] + at + BYTES_AHEAD);
      EACH(depth) {
        FOR_TILE(PANEL_GROUP) {
          Vector level = level_at(load_words(lines[r] + at, v), bits, i);
          sums[r][v] = multiply_add(splat(x[i]), level, sums[r][v]);
        }
      }
    }
    FOR_TILE(PANEL_GROUP)
    totals[r][v] = multiply_add(sums[r][v], of_group(w->scales, w, r, group, v), totals[r][v]);
    if (!w->offsets) continue;
    Vector inputs = splat(0);
    for (; start < x; start += smaller(LANES, x - start)) inputs += load_some(start, x - start);
    inputs = splat(sum_of_lanes(inputs));
    FOR_TILE(PANEL_GROUP)
    totals[r][v] = multiply_add(inputs, of_group(w->offsets, w, r, group, v), totals[r][v]);
  }
}

TARGET static void row_times_levels(const float *x, const LevelPanels *w, const Destination *out) {
  TileRow totals[PANEL_GROUP] = {0};
  if (w->bits == 8)
    row_times_levels_as(8, x, w, totals);
  else
    row_times_levels_as(4, x, w, totals);
  for (int64_t i = 0; i < w->count; i++) {
    Destination panel = destination_panel(out, i * PANEL);
    write_rows(totals + i, 1, &panel, panel.offset, false);
  }
}

INLINE void dequantize_as(int bits, const LevelPanels *w, int64_t first, int64_t count,
                          float *out) {
  const int depth = (int)word_depth(bits);
  const char *line = w->lines + first / depth * CACHE_LINE;
  for (int64_t k = first, group = first / w->group; k < first + count; group++) {
    TileRow scale, offset;
    EACH(TILE_VECTORS)
    scale[i] = of_group(w->scales, w, 0, group, i),
    offset[i] = of_group(w->offsets, w, 0, group, i);
    for (int64_t end = smaller((group + 1) * w->group, first + count); k < end;
         k += depth, line += CACHE_LINE) {
      __builtin_prefetch(line + PANEL_GROUP * w->stride, 0, 2);
      FOR_TILE(depth)
      store(out + (k - first + r) * PANEL + v * LANES,
            multiply_add(level_at(load_words(line, v), bits, r), scale[v], offset[v]));
    }
  }
}

TARGET static void dequantize_panel(const LevelPanels *w, int64_t first, int64_t count,
                                    float *out) {
  if (w->bits == 8)
    dequantize_as(8, w, first, count, out);
  else
    dequantize_as(4, w, first, count, out);
}
