// Float inputs against weights that are levels, which become floats in registers.
#pragma once

#include "target/cpu/loops/levels.h"

// The level at depth k of each word.
INLINE Vector level_at(Bits words, int bits, int k) {
  int below = 8 * (k % 4) + k / 4 * bits;
  return to_floats((Bits)((Words)words << (32 - bits - below)) >> (32 - bits));
}

// One vector of columns' parameters for one group.
typedef struct {
  Vector scale, zero, offset;
} GroupParameters;

INLINE GroupParameters group_parameters(const LevelPanels *w, int64_t panel, int64_t group,
                                        int64_t v) {
  int64_t at = (existing_panel(w, panel) * w->groups + group) * PANEL + v * LANES;
  return (GroupParameters){load(w->scales + at), w->zeros ? load(w->zeros + at) : splat(0),
                           w->offsets ? load(w->offsets + at) : splat(0)};
}

INLINE Vector dequantized(Vector level, GroupParameters p) {
  return multiply_add(level - p.zero, p.scale, p.offset);
}

// Unless the weights are shifted, a group's scale waits for its sum.
INLINE void row_times_levels_as(int bits, bool is_shifted, const float *x, const LevelPanels *w,
                                TileRow *totals) {
  const int depth = (int)word_depth(bits);
  const char *lines[PANEL_GROUP];
  EACH(PANEL_GROUP) lines[i] = w->lines + existing_panel(w, i) * w->stride;
  for (int64_t group = 0, at = 0; group < w->groups; group++) {
    TileRow sums[PANEL_GROUP] = {0};
    GroupParameters parameters[PANEL_GROUP][TILE_VECTORS];
    FOR_TILE(PANEL_GROUP) parameters[r][v] = group_parameters(w, r, group, v);
    for (const float *end = x + w->group; x < end; x += depth, at += CACHE_LINE) {
      EACH(PANEL_GROUP) __builtin_prefetch(lines[i] + at + BYTES_AHEAD);
      EACH(depth) {
        FOR_TILE(PANEL_GROUP) {
          Vector weight = level_at(load_words(lines[r] + at, v), bits, i);
          if (is_shifted) weight = dequantized(weight, parameters[r][v]);
          sums[r][v] = multiply_add(splat(x[i]), weight, sums[r][v]);
        }
      }
    }
    FOR_TILE(PANEL_GROUP) {
      totals[r][v] =
          multiply_add(sums[r][v], is_shifted ? splat(1) : parameters[r][v].scale, totals[r][v]);
    }
  }
}

TARGET static void row_times_levels(const float *x, const LevelPanels *w, const Destination *out) {
  TileRow totals[PANEL_GROUP] = {0};
  bool is_shifted = w->zeros || w->offsets;
  if (w->bits == 8 && is_shifted) row_times_levels_as(8, true, x, w, totals);
  if (w->bits == 8 && !is_shifted) row_times_levels_as(8, false, x, w, totals);
  if (w->bits == 4 && is_shifted) row_times_levels_as(4, true, x, w, totals);
  if (w->bits == 4 && !is_shifted) row_times_levels_as(4, false, x, w, totals);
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
    GroupParameters parameters[TILE_VECTORS];
    EACH(TILE_VECTORS) parameters[i] = group_parameters(w, 0, group, i);
    for (int64_t end = smaller((group + 1) * w->group, first + count); k < end;
         k += depth, line += CACHE_LINE) {
      __builtin_prefetch(line + PANEL_GROUP * w->stride, 0, 2);
      FOR_TILE(depth) {
        Vector weight = dequantized(level_at(load_words(line, v), bits, r), parameters[v]);
        store(out + (k - first + r) * PANEL + v * LANES, weight);
      }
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
