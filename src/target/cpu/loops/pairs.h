// Products of bfloat16 on vector instructions that multiply pairs, as AVX-512 BF16 does. They take
// the squares of split.h, and gain only if the left side is one part.
#pragma once

#include "target/cpu/loops/split.h"

// ---- What the instruction set supplies

static bool pairs_are_usable(void);
INLINE Vector dot_pairs(Vector sums, Vector a, Vector b);  // Each lane of a and b holds a pair.

// ---- The unit

TARGET static Parts pair_rows(const Strip *strip, uint32_t *words) {
  Parts parts = {words, part_words(strip->count, PANEL), 1};
  Survey survey = {0};
  write_parts(strip, parts, words, &survey);
  parts.count = parts_needed(survey) == 1;
  return parts;
}

INLINE void multiply_pair_tile(int panels, const Strip *strip, int64_t row, Parts left, Parts right,
                               Runs *ahead, int64_t runs_each_step) {
  TileRow tile[PANEL_GROUP * TILE_ROWS] = {0};
  const float *lines[TILE_ROWS];
  EACH(TILE_ROWS) {
    int64_t r = smaller(row + i, strip->row_count - 1);
    lines[i] = (const float *)parts_from(left, r).words + r % PANEL * PANEL;
  }
  for (int64_t square = 0; square < right.stride; square += SQUARE_WORDS) {
    fetch_runs(ahead, runs_each_step);
    for (int64_t k = square; k < square + PANEL; k++) {
      Vector terms[PANEL_GROUP];
      EACH(panels)
      terms[i] =
          load((const float *)right.words + i * right.stride + square + (k - square) * PANEL);
      FOR_TILE(TILE_ROWS) {
        Vector pair = (Vector)(((const uint32_t *)lines[r])[k] + (Words){0});
        EACH(panels)
        tile[i * TILE_ROWS + r][v] = dot_pairs(tile[i * TILE_ROWS + r][v], pair, terms[i]);
      }
    }
  }
  TileRow spilled[PANEL_GROUP * TILE_ROWS];
  FOR_TILE(TILE_ROWS) EACH(panels) spilled[i * TILE_ROWS + r][v] = tile[i * TILE_ROWS + r][v];
  for (int64_t p = 0; p < panels; p++) {
    Destination out = destination_panel(&strip->out, p * PANEL);
    write_rows(spilled + p * TILE_ROWS, smaller(TILE_ROWS, strip->row_count - row), &out,
               out.offset + row * out.row_stride, strip->first > 0);
  }
}

// The strip has up to PANEL_GROUP panels.
TARGET static void multiply_pairs(const Strip *strip, Parts left, Parts right) {
  Runs ahead = strip->ahead;
  int64_t steps = ceil_div(strip->row_count, TILE_ROWS) * ceil_div(strip->count, STEP_DEPTH);
  int64_t pace = ceil_div(ahead.count, steps), panels = ceil_div(strip->out.columns, PANEL);
  for (int64_t row = 0; row < strip->row_count; row += TILE_ROWS) {
    if (panels == 4) multiply_pair_tile(4, strip, row, left, right, &ahead, pace);
    if (panels == 3) multiply_pair_tile(3, strip, row, left, right, &ahead, pace);
    if (panels == 2) multiply_pair_tile(2, strip, row, left, right, &ahead, pace);
    if (panels == 1) multiply_pair_tile(1, strip, row, left, right, &ahead, pace);
  }
}

static const MatrixUnit PAIR_UNIT = {pairs_are_usable, pair_rows, pair_panels, multiply_pairs};
