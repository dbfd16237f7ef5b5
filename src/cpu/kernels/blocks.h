// What products, convolutions and pooling share: cutting the work into blocks that fit the caches,
// and running the micro-kernel over them. They differ in how they find the rows of the left side.
#pragma once

#include "cpu/kernels/kernels.h"

// Sums restart after this many terms. That keeps a piece of a panel in the first-level cache, and
// keeps the rounding error of a long sum low.
enum { DEPTH_BLOCK = 384 };

// The length of the pieces when `count` is cut evenly into ones of at most `limit`.
static inline int64_t even_piece(int64_t count, int64_t limit, int64_t multiple) {
  return count ? round_up(ceil_div(count, ceil_div(count, limit)), multiple) : multiple;
}

typedef struct {
  int64_t batch, first, count;
  const float **pointers;  // To be filled in, as a Strip's rows.
  float *spare;
} RowBlock;

// For each batch and group, `rows` rows of `taps` times `depth` floats against `columns` columns.
// The result is [batch, rows, groups, columns].
typedef struct Blocked {
  Combination combination;
  int64_t batch, groups, rows, columns, taps, depth;
  int64_t group_offset;  // From one group's part of a row to the next one's.
  int64_t row_floats;    // How much new memory each row brings into the cache.

  void (*find_rows)(const struct Blocked *blocked, const RowBlock *block);
  const void *spec;
  const float *left;
  int64_t spare_floats, spare_floats_per_row;  // What find_rows needs.

  const float *right;             // NULL when pooling.
  const Matrices *right_strides;  // One matrix for each batch and group. NULL if it is packed.
  const Epilogue *epilogue;
  float *out;
} Blocked;

bool run_blocked(const Machine *machine, const Blocked *blocked);
