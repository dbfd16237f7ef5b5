// Matrix products, and the matrix-vector ones for which packing would cost more than it saves.
#include <string.h>

#include "cpu/kernels/blocks.h"

// ---- Blocks

enum { MIN_PANELS_FOR_COPY = 16 };

// The micro-kernel reads a row as adjacent floats, so those of a transposed matrix are copied. So
// are long ones that meet panels made during the call, since a tall block of them does not fit the
// cache where it lies.
static bool needs_copy(const ProductSpec *s, Format format) {
  if (s->left.column_stride != 1) return s->k > 1;
  return (!s->packed || format != FORMAT_FLOAT32) && s->k > DEPTH_BLOCK && s->m > 8L * TILE_ROWS &&
         s->n >= MIN_PANELS_FOR_COPY * PANEL;
}

static void copy_rows(const Isa *isa, const Matrices *left, const float *from,
                      const RowBlock *block, int64_t stride) {
  if (left->row_stride == 1) {
    isa->transpose(from, left->column_stride, block->k_count, block->count, block->spare, stride);
    return;
  }
  for (int64_t r = 0; r < block->count; r++) {
    const float *row = from + r * left->row_stride;
    float *to = block->spare + r * stride;
    if (left->column_stride == 1)
      memcpy(to, row, (size_t)block->k_count * sizeof(float));
    else
      for (int64_t k = 0; k < block->k_count; k++) to[k] = row[k * left->column_stride];
  }
}

static void find_rows(const Isa *isa, const Blocked *blocked, const RowBlock *block) {
  const Matrices *left = &((const ProductSpec *)blocked->spec)->left;
  int64_t stride = left->row_stride;
  const float *rows = blocked->left + matrix_offset(left, block->batch) + block->first * stride;
  if (blocked->copies_rows) {
    stride = odd_lines(block->k_count);
    copy_rows(isa, left, rows + block->first_k * left->column_stride, block, stride);
    rows = block->spare;
  }
  for (int64_t r = 0; r < block->count; r++) block->pointers[r] = rows + r * stride;
}

Blocked blocked_product(const ProductSpec *spec, const float *left, Elements right,
                        const Epilogue *epilogue, float *out) {
  return (Blocked){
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
      .copies_rows = needs_copy(spec, right.format),
      .right = right,
      .right_strides = spec->packed ? NULL : &spec->right,
      .epilogue = epilogue,
      .out = out,
  };
}

// ---- A few rows, against panels or a right side whose columns are runs of memory

enum { MAX_DOT_ROWS = 6, MAX_PANEL_ROWS = 2 };

typedef struct {
  const Isa *isa;
  const Blocked *blocked;
} Dots;

static void run_dots(const void *context, int64_t panel) {
  const Isa *isa = ((const Dots *)context)->isa;
  const Blocked *b = ((const Dots *)context)->blocked;
  const ProductSpec *s = b->spec;
  int64_t batch = panel / ceil_div(s->n, PANEL), c = panel % ceil_div(s->n, PANEL) * PANEL;
  Piece piece = {batch, 0, s->k, c, smaller(PANEL, s->n - c)};
  for (int64_t r = 0; r < s->m; r++) {
    const float *row = b->left + matrix_offset(&s->left, batch) + r * s->left.row_stride;
    Target out = {b->out, (batch * s->m + r) * s->n + c, s->n, c, piece.columns, b->epilogue};
    if (s->packed)
      isa->row_times_panel(row, piece_start(b, &piece), PANEL, s->k, &out);
    else
      isa->dots(row, piece_start(b, &piece), s->right.column_stride, s->k, &out);
  }
}

static bool suits_dots(const ProductSpec *s) {
  if (s->k < PANEL || s->left.column_stride != 1) return false;
  return s->packed ? s->m <= MAX_PANEL_ROWS : s->m <= MAX_DOT_ROWS && s->right.row_stride == 1;
}

bool kernel_product(const Machine *machine, const ProductSpec *spec, const float *left,
                    Elements right, const Epilogue *epilogue, float *out) {
  Blocked blocked = blocked_product(spec, left, right, epilogue, out);
  if (!suits_dots(spec)) return run_blocked(machine, &blocked);
  return parallel_each(&machine->pool, spec->batch * ceil_div(spec->n, PANEL), spec->k * PANEL / 2,
                       run_dots, &(Dots){machine->isa, &blocked});
}
