// Matrix products, and the matrix-vector ones for which packing would cost more than it saves.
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

// ---- A few rows against a right side whose columns are runs of memory, as in PyTorch's weights

enum { MAX_DOT_ROWS = 6, DOT_TASK_FLOATS = 16 * 1024 };

typedef struct {
  const Isa *isa;
  const ProductSpec *spec;
  const float *left, *right;
  const Epilogue *epilogue;
  float *out;
  int64_t task_columns, matrix_tasks;
} Dots;

static void run_dots(const void *context, int64_t task, Worker *worker) {
  (void)worker;
  const Dots *d = context;
  const ProductSpec *s = d->spec;
  int64_t batch = task / d->matrix_tasks, begin = task % d->matrix_tasks * d->task_columns;
  const float *left = d->left + matrix_offset(&s->left, batch);
  const float *right = d->right + matrix_offset(&s->right, batch);
  for (int64_t c = begin; c < smaller(begin + d->task_columns, s->n); c += PANEL) {
    for (int64_t r = 0; r < s->m; r++) {
      Target out = {d->out, (batch * s->m + r) * s->n + c, s->n,
                    c,      smaller(PANEL, s->n - c),      d->epilogue};
      d->isa->dots(left + r * s->left.row_stride, right + c * s->right.column_stride,
                   s->right.column_stride, s->k, &out);
    }
  }
}

static bool suits_dots(const ProductSpec *s) {
  return !s->packed && s->m <= MAX_DOT_ROWS && s->k >= PANEL && s->left.column_stride == 1 &&
         s->right.row_stride == 1;
}

bool kernel_product(const Machine *machine, const ProductSpec *spec, const float *left,
                    const float *right, const Epilogue *epilogue, float *out) {
  if (suits_dots(spec)) {
    Dots dots = {machine->isa, spec, left, right, epilogue, out};
    dots.task_columns = round_up(ceil_div(DOT_TASK_FLOATS, spec->k), PANEL);
    dots.matrix_tasks = ceil_div(spec->n, dots.task_columns);
    return parallel_run(&machine->pool,
                        &(Job){spec->batch * dots.matrix_tasks, 0, run_dots, &dots});
  }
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
