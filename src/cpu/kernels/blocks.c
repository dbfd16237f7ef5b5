// A task is a block of rows against a few panels. The rows stay in the second-level cache from task
// to task, while panels stream past them, each one prefetched during the one before.
#include "cpu/kernels/blocks.h"

enum {
  BLOCK_FLOATS = 48 * 1024,  // Of the left side.
  MIN_BLOCK_ROWS = 66,       // With fewer, panels cannot be fetched as fast as they are used.
  MAX_BLOCK_ROWS = 288,
  TASK_WORK = 256 * 1024,  // In multiply-adds: enough to hide the cost of taking a task.
  TASKS_PER_THREAD = 8,
};

typedef struct {
  const Isa *isa;
  const Blocked *blocked;
  int64_t k, k_block;
  int64_t block_rows, row_blocks;
  int64_t group_panels, panels;    // In one group, and in all.
  int64_t task_panels, row_tasks;  // Panels in a task, and tasks for a block of rows.
  size_t pointers, spare, panel;   // Offsets in scratch memory.
} Plan;

static const float *packed_panel(const Plan *plan, int64_t panel, int64_t k) {
  return plan->blocked->right + (panel * plan->k + k) * PANEL;
}

// Points the strip at its piece of the right side, which is packed now if it was not before.
static void find_panel(const Plan *plan, int64_t batch, int64_t panel, Strip *strip, float *spare) {
  const Blocked *b = plan->blocked;
  const Matrices *strides = b->right_strides;
  if (!strides) {
    strip->panel = packed_panel(plan, panel, strip->first);
    return;
  }
  int64_t offset = matrix_offset(strides, batch * b->groups + panel / plan->group_panels) +
                   strip->first * strides->row_stride +
                   panel % plan->group_panels * PANEL * strides->column_stride;
  plan->isa->pack(b->right + offset, strides->row_stride, strides->column_stride, strip->count,
                  strip->out.columns, spare);
  strip->panel = strip->upcoming = spare;
}

// The piece of packed weights that this thread will most likely need after this one.
static const float *upcoming_panel(const Plan *plan, int64_t panel, int64_t k, int64_t begin,
                                   int64_t end) {
  if (panel + 1 < end) return packed_panel(plan, panel + 1, k);
  if (k + plan->k_block < plan->k) return packed_panel(plan, begin, k + plan->k_block);
  return packed_panel(plan, end < plan->panels ? end : 0, 0);
}

static Strip strip_at(const Plan *plan, const RowBlock *block, int64_t panel, int64_t k) {
  const Blocked *b = plan->blocked;
  int64_t group = panel / plan->group_panels, column = panel % plan->group_panels * PANEL;
  int64_t width = b->groups * b->columns, out_column = group * b->columns + column;
  return (Strip){
      .combination = b->combination,
      .rows = block->pointers,
      .row_count = block->count,
      .row_offset = b->combination == COMBINE_PRODUCT ? group * b->group_offset : column,
      .depth = b->depth,
      .first = k,
      .count = smaller(plan->k_block, plan->k - k),
      .out = {.data = b->out,
              .offset = (block->batch * b->rows + block->first) * width + out_column,
              .row_stride = width,
              .column = out_column,
              .columns = smaller(PANEL, b->columns - column),
              .epilogue = k + plan->k_block >= plan->k ? b->epilogue : NULL},
  };
}

static void run_task(const void *context, int64_t task, Worker *worker) {
  const Plan *plan = context;
  const Blocked *b = plan->blocked;
  int64_t index = task / plan->row_tasks, first = index % plan->row_blocks * plan->block_rows;
  RowBlock block = {index / plan->row_blocks, first, smaller(plan->block_rows, b->rows - first),
                    (const float **)(worker->scratch + plan->pointers),
                    (float *)(worker->scratch + plan->spare)};
  if (worker->held[0] != index) b->find_rows(b, &block);
  worker->held[0] = index;

  int64_t begin = task % plan->row_tasks * plan->task_panels;
  int64_t end = smaller(begin + plan->task_panels, plan->panels);
  // An empty sum still takes one pass, for its epilogue.
  for (int64_t k = 0; k == 0 || k < plan->k; k += plan->k_block) {
    for (int64_t panel = begin; panel < end; panel++) {
      Strip strip = strip_at(plan, &block, panel, k);
      if (b->right && !b->right_strides)
        strip.upcoming = upcoming_panel(plan, panel, k, begin, end);
      if (b->right)
        find_panel(plan, block.batch, panel, &strip, (float *)(worker->scratch + plan->panel));
      plan->isa->combine(&strip);
    }
  }
}

static int64_t choose_block_rows(const Blocked *b, int64_t tasks_wanted, int64_t panels) {
  int64_t rows = larger(BLOCK_FLOATS / larger(b->row_floats, 1), MIN_BLOCK_ROWS);
  if (b->right_strides) rows = MAX_BLOCK_ROWS;  // Each block of rows packs the right side again.
  int64_t blocks_wanted = ceil_div(tasks_wanted, b->batch * panels);
  rows = smaller(rows, larger(b->rows / blocks_wanted, 4L * TILE_ROWS));
  return even_piece(b->rows, smaller(rows, MAX_BLOCK_ROWS), TILE_ROWS);
}

static int64_t choose_task_panels(const Plan *plan, int64_t tasks_wanted) {
  const Blocked *b = plan->blocked;
  int64_t panel_work = smaller(plan->block_rows, b->rows) * PANEL * larger(plan->k, 1);
  int64_t panels = ceil_div(TASK_WORK, panel_work);
  // Rows that overflow the cache are fetched once for each task, so it should use them for longer.
  if (plan->block_rows * b->row_floats > 2L * BLOCK_FLOATS) {
    int64_t affordable = b->batch * plan->row_blocks * plan->panels / tasks_wanted;
    panels = larger(panels, smaller(affordable, 4));
  }
  return even_piece(plan->panels, panels, 1);
}

bool run_blocked(const Machine *machine, const Blocked *b) {
  if (!b->batch || !b->rows || !b->columns) return true;
  int64_t tasks_wanted = (int64_t)machine->pool.threads * TASKS_PER_THREAD;
  Plan plan = {machine->isa, b, .k = b->taps * b->depth};
  // Pieces are added together, so a maximum takes all of its taps at once.
  plan.k_block = b->combination == COMBINE_MAXIMUM ? larger(plan.k, 1)
                                                   : even_piece(plan.k, DEPTH_BLOCK, PANEL);
  plan.group_panels = ceil_div(b->columns, PANEL);
  plan.panels = b->groups * plan.group_panels;
  plan.block_rows = choose_block_rows(b, tasks_wanted, plan.panels);
  plan.row_blocks = ceil_div(b->rows, plan.block_rows);
  plan.task_panels = choose_task_panels(&plan, tasks_wanted);
  plan.row_tasks = ceil_div(plan.panels, plan.task_panels);

  Job job = {b->batch * plan.row_blocks * plan.row_tasks, 0, run_task, &plan};
  plan.pointers = job_reserve(&job, plan.block_rows * b->taps, sizeof(float *));
  plan.spare =
      job_reserve(&job, b->spare_floats + plan.block_rows * b->spare_floats_per_row, sizeof(float));
  plan.panel = job_reserve(&job, b->right_strides ? plan.k_block * PANEL : 0, sizeof(float));
  return parallel_run(&machine->pool, &job);
}
