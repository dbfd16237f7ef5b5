// Matrix products, and the matrix-vector ones for which packing would cost more than it saves.
#include <string.h>

#include "target/cpu/kernels/blocks.h"

// ---- Blocks

enum { MIN_COPIED_DEPTH = 1024, MIN_COPIED_ROWS = 72, MIN_COLUMNS_FOR_COPY = 256 };

// The micro-kernel reads a row as adjacent floats, so those of a transposed matrix are copied. So
// are long ones that meet panels made during the call, since a tall block of them does not fit the
// cache where it lies.
static bool needs_copy(const ProductSpec *s, ElementFormat format) {
  if (s->left.column_stride != 1) return s->k > 1;
  return (!s->packed || format != FORMAT_FLOAT32) && s->k > MIN_COPIED_DEPTH &&
         s->m > MIN_COPIED_ROWS && s->n >= MIN_COLUMNS_FOR_COPY;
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

// ---- A few rows, against a right side that is read where it lies

enum { MAX_THIN_ROWS = 6, MAX_THIN_ROWS_IF_READY = 3, TASKS_PER_THREAD = 2 };
// One thread reads fewer weights than this in the time that it takes to share them out.
enum { MIN_SHARED_WEIGHTS = 64 * 1024 };

typedef struct {
  const Isa *isa;
  const Blocked *blocked;
  int64_t items;    // For each matrix.
  int64_t columns;  // For each item.
} Thin;

static const float *left_row(const Blocked *b, int64_t batch, int64_t r) {
  const ProductSpec *s = b->spec;
  return b->left + matrix_offset(&s->left, batch) + r * s->left.row_stride;
}

static Destination out_row(const Blocked *b, int64_t batch, int64_t r, int64_t column,
                           int64_t columns) {
  return (Destination){b->out, (batch * b->rows + r) * b->columns + column, b->columns,
                       column, smaller(columns, b->columns - column),       b->epilogue};
}

static void run_dots(const void *context, int64_t item) {
  const Thin *t = context;
  const Blocked *b = t->blocked;
  Piece piece = {item / t->items, .column = item % t->items * t->columns};
  for (int64_t r = 0; r < b->rows; r++) {
    Destination out = out_row(b, piece.matrix, r, piece.column, t->columns);
    t->isa->dots(left_row(b, piece.matrix, r), piece_start(b, &piece),
                 b->right_strides->column_stride, b->depth, &out);
  }
}

// Packed panels are taken from far apart, so that the next item goes on with the same streams.
static void run_panels(const void *context, int64_t item) {
  const Thin *t = context;
  const Blocked *b = t->blocked;
  const Matrices *strides = b->right_strides;
  Panels panels = {.depth = b->depth,
                   .stride = strides ? strides->row_stride : PANEL,
                   .spacing = strides ? PANEL : t->items * PANEL};
  int64_t first = item % t->items * (strides ? PANEL_GROUP * PANEL : PANEL);
  Piece piece = {item / t->items, .column = first};
  for (; panels.count < PANEL_GROUP && piece.column < b->columns; piece.column += panels.spacing)
    panels.at[panels.count++] = piece_start(b, &piece);
  for (int64_t r = 0; r < b->rows; r++) {
    Destination out = out_row(b, piece.matrix, r, first, b->columns);
    t->isa->row_times_panels(left_row(b, piece.matrix, r), &panels, &out);
  }
}

// By the first row's first elements. It is only a guess at what is faster.
static bool looks_like_bfloat16(const ProductSpec *s, const float *left) {
  uint32_t bits = 0, each;
  for (int64_t k = 0; s->batch && s->m && k < smaller(s->k, STEP_DEPTH); k++, bits |= each)
    memcpy(&each, left + s->left.offset + k * s->left.column_stride, sizeof each);
  return !(bits & 0xFFFF);
}

bool kernel_product(const Machine *machine, const ProductSpec *s, const float *left, Elements right,
                    const Epilogue *epilogue, float *out) {
  Blocked blocked = blocked_product(s, left, right, epilogue, out);
  bool is_left_bfloat16 = right.format != FORMAT_FLOAT32 && looks_like_bfloat16(s, left);
  const MatrixUnit *unit = matrix_unit_for(machine->isa, &blocked, is_left_bfloat16);
  if (unit) {
    blocked.copies_rows = s->left.column_stride != 1;  // Splitting copies the others.
    return run_split(machine, unit, &blocked);
  }
  bool thin = s->m <= (is_ready(&blocked) ? MAX_THIN_ROWS_IF_READY : MAX_THIN_ROWS) &&
              s->k >= PANEL && s->left.column_stride == 1;
  bool has_panels = s->packed || (s->right.column_stride == 1 && s->n % PANEL == 0);
  if (!thin || (!has_panels && s->right.row_stride != 1)) return run_blocked(machine, &blocked);
  int64_t share = ceil_div(s->batch * s->n, (int64_t)machine->pool.threads * TASKS_PER_THREAD);
  int64_t columns = has_panels ? PANEL_GROUP * PANEL
                               : even_piece(s->n, smaller(larger(share, PANEL), MOST_DOTS), PANEL);
  Thin plan = {machine->isa, &blocked, ceil_div(s->n, columns), columns};
  const Pool *pool = s->batch * s->k * s->n < MIN_SHARED_WEIGHTS ? &(Pool){1} : &machine->pool;
  // Memory sets the pace here, and would stand idle until the next product. Packed weights lie in
  // the order of their use.
  if (s->packed)
    parallel_expect(element_at(right.data, right.format, round_up(s->n, PANEL) * s->k));
  return parallel_each(pool, s->batch * plan.items, s->k * columns / 2,
                       has_panels ? run_panels : run_dots, &plan);
}
