// Matrix products.
#include "cpu/kernels/blocks.h"

// The micro-kernel reads a row as adjacent floats, so those of a transposed matrix are copied.
static bool needs_copy(const ProductSpec *spec) {
  return spec->left.column_stride != 1 && spec->k > 1;
}

static void copy_rows(const ProductSpec *spec, const float *from, int64_t rows, float *to) {
  const Matrices *left = &spec->left;
  for (int64_t begin = 0; begin < spec->k; begin += PANEL) {
    int64_t end = smaller(begin + PANEL, spec->k);
    for (int64_t r = 0; r < rows; r++)
      for (int64_t k = begin; k < end; k++)
        to[r * spec->k + k] = from[r * left->row_stride + k * left->column_stride];
  }
}

static void find_rows(const Blocked *blocked, const RowBlock *block) {
  const ProductSpec *spec = blocked->spec;
  int64_t stride = spec->left.row_stride;
  const float *rows =
      blocked->left + matrix_offset(&spec->left, block->batch) + block->first * stride;
  if (needs_copy(spec)) {
    copy_rows(spec, rows, block->count, block->spare);
    rows = block->spare;
    stride = spec->k;
  }
  for (int64_t r = 0; r < block->count; r++) block->pointers[r] = rows + r * stride;
}

bool kernel_product(const Machine *machine, const ProductSpec *spec, const float *left,
                    const float *right, const Epilogue *epilogue, float *out) {
  Blocked blocked = {
      .combination = COMBINE_PRODUCT,
      .batch = spec->batch,
      .groups = 1,
      .rows = spec->m,
      .columns = spec->n,
      .taps = 1,
      .depth = spec->k,
      .row_floats = spec->k,
      .find_rows = find_rows,
      .spec = spec,
      .left = left,
      .spare_floats_per_row = needs_copy(spec) ? spec->k : 0,
      .right = right,
      .right_strides = spec->packed ? NULL : &spec->right,
      .epilogue = epilogue,
      .out = out,
  };
  return run_blocked(machine, &blocked);
}
