// The micro-kernel for levels: exact sums of products of bytes, held in registers.
#pragma once

#include "target/cpu/loops/levels.h"

enum { MOST_SUMS = TILE_HEIGHT * BAND > 2 * THIN_BAND ? TILE_HEIGHT *BAND : 2 * THIN_BAND };

INLINE Bits splat_quad(const uint8_t *from) {
  int32_t quad;
  memcpy(&quad, from, sizeof quad);
  return quad + (Bits){0};
}

// One line of each panel. `tile` has the panels of each row in turn.
INLINE void multiply_line(LevelRow *tile, int rows, int panels, int bits,
                          const uint8_t *const *inputs, int64_t k, const char *const *lines,
                          int64_t at) {
  UNROLLED for (int half = 0; half < 8 / bits; half++) {
    LevelRow weights[PANEL_GROUP];
    FOR_TILE(panels) {
      Bits word = load_words(lines[r] + at, v);
      weights[r][v] = bits == 8 ? word : nibbles(word, half);
    }
    EACH(rows) {
      Bits quad = splat_quad(inputs[i] + k + 4L * half);
      FOR_TILE(panels) {
        Bits *sum = &tile[i * panels + r][v];
        *sum = bits == 8 ? dot_bytes(*sum, quad, weights[r][v])
                         : dot_nibbles(*sum, quad, weights[r][v]);
      }
    }
  }
}

INLINE float *sums_at(const LevelStrip *s, int64_t row, int64_t panel, int64_t v) {
  return (float *)s->sums + row * BAND_COLUMNS + panel * PANEL + v * LANES;
}

// Adds a group's sums, times its scales, to those of the groups before it.
INLINE void add_group(LevelRow *tile, int rows, int panels, int bits, const LevelStrip *s,
                      float *sums, int64_t panel, int64_t group) {
  const LevelPanels *w = &s->weights;
  FOR_TILE(panels) {
    Vector scale =
        load(w->scales + (existing_panel(w, panel + r) * w->groups + group) * PANEL + v * LANES);
    if (bits == 4) scale *= splat(1.0F / NIBBLE_FACTOR);
    EACH(rows) {
      float *sum = sums + i * BAND_COLUMNS + r * PANEL + v * LANES;
      store(sum, multiply_add(to_floats(tile[i * panels + r][v]), scale, load(sum)));
      tile[i * panels + r][v] = (Bits){0};
    }
  }
}

// Weights mostly come from main memory. A thin tile fetches further along its own panels, and a
// tall one fetches one panel of the next band.
INLINE void multiply_tile(int rows, int panels, int bits, bool has_groups, const LevelStrip *s,
                          int64_t row, int64_t panel) {
  const LevelPanels *w = &s->weights;
  LevelRow tile[MOST_SUMS] = {0};
  const char *lines[PANEL_GROUP];
  EACH(panels) lines[i] = w->lines + existing_panel(w, panel + i) * w->stride;
  const char *upcoming = s->upcoming + (panel + row / TILE_HEIGHT % panels) * w->stride;
  float *sums = sums_at(s, row, panel, 0);
  if (has_groups)
    FOR_TILE(rows) EACH(panels) store(sums + r * BAND_COLUMNS + i * PANEL + v * LANES, splat(0));
  int64_t at = 0, run = has_groups ? w->group : s->depth;
  for (int64_t tap = 0; tap < (has_groups ? 1 : s->taps); tap++) {
    const uint8_t *inputs[TILE_HEIGHT];
    EACH(rows)
    inputs[i] = s->rows[tap * s->row_count + smaller(row + i, s->row_count - 1)] + s->row_offset;
    for (int64_t k = 0, group = 0; k < s->depth; group++) {
      for (int64_t end = k + run; k < end; k += word_depth(bits), at += CACHE_LINE) {
        if (rows == TILE_HEIGHT) __builtin_prefetch(upcoming + at, 0, 2);
        if (rows < TILE_HEIGHT) EACH(panels) __builtin_prefetch(lines[i] + at + BYTES_AHEAD);
        multiply_line(tile, rows, panels, bits, inputs, k, lines, at);
      }
      if (has_groups) add_group(tile, rows, panels, bits, s, sums, panel, group);
    }
  }
  if (has_groups) return;
  FOR_TILE(rows) EACH(panels) {
    Bits sum = tile[r * panels + i][v];
    store(sums + r * BAND_COLUMNS + i * PANEL + v * LANES,
          (Vector)(bits == 4 && NIBBLE_FACTOR == 16 ? sum >> 4 : sum));
  }
}

// All of the strip's panels, for the rows from `begin` to `end`.
INLINE void multiply_rows(int rows, int band, int bits, bool has_groups, const LevelStrip *s,
                          int64_t begin, int64_t end) {
  bool is_narrow = band > 2 && s->weights.count <= 2;
  for (int64_t panel = 0; panel < s->weights.count; panel += band) {
    for (int64_t row = begin; row < end; row += rows) {
      if (is_narrow)
        multiply_tile(rows, 2, bits, has_groups, s, row, panel);
      else
        multiply_tile(rows, band, bits, has_groups, s, row, panel);
    }
  }
}

INLINE void multiply_as(int bits, bool has_groups, const LevelStrip *s) {
  int64_t tall = (s->row_count + 1) / TILE_HEIGHT * TILE_HEIGHT;
  multiply_rows(TILE_HEIGHT, BAND, bits, has_groups, s, 0, tall);
  multiply_rows(2, THIN_BAND, bits, has_groups, s, tall, s->row_count);
}

OUT_OF_LINE void multiply_bytes(const LevelStrip *s) { multiply_as(8, false, s); }
OUT_OF_LINE void multiply_nibbles(const LevelStrip *s) { multiply_as(4, false, s); }
OUT_OF_LINE void multiply_grouped_bytes(const LevelStrip *s) { multiply_as(8, true, s); }
OUT_OF_LINE void multiply_grouped_nibbles(const LevelStrip *s) { multiply_as(4, true, s); }

TARGET static void multiply_levels(const LevelStrip *s) {
  if (s->weights.group)
    (s->weights.bits == 8 ? multiply_grouped_bytes : multiply_grouped_nibbles)(s);
  else
    (s->weights.bits == 8 ? multiply_bytes : multiply_nibbles)(s);
}

// ---- Depthwise

INLINE void depthwise_tile(const LevelStrip *s, int64_t row, int64_t panels, int64_t columns) {
  LevelRow tile[2 * PANEL_GROUP] = {0};
  const char *line = s->weights.lines;
  for (int64_t tap = 0; tap < s->taps; tap++, line += CACHE_LINE) {
    const uint8_t *const *rows = s->rows + tap * s->row_count;
    const uint8_t *inputs[] = {rows[row] + s->row_offset,
                               rows[smaller(row + 1, s->row_count - 1)] + s->row_offset};
    FOR_TILE(PANEL_GROUP) {
      if (r >= panels) continue;
      int64_t column = r * PANEL + v * LANES;
      Bits weights = load_words(line + r * s->weights.stride, v);
      EACH(2)
      tile[2 * r + i][v] = dot_bytes(
          tile[2 * r + i][v], load_some_bytes(inputs[i] + column, columns - column), weights);
    }
  }
  FOR_TILE(PANEL_GROUP) EACH(2) store(sums_at(s, row + i, r, v), (Vector)tile[2 * r + i][v]);
}

TARGET static void multiply_depthwise(const LevelStrip *s) {
  for (int64_t row = 0; row < s->row_count; row += 2) {
    if (s->depth == BAND_COLUMNS)
      depthwise_tile(s, row, PANEL_GROUP, BAND_COLUMNS);
    else
      depthwise_tile(s, row, s->weights.count, s->depth);
  }
}
