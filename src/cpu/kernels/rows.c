// Layer norm, RMS norm and softmax over dense rows.
#include "cpu/kernels/kernels.h"

enum { TASK_FLOATS = 8 * 1024 };

typedef struct Plan {
  const Isa *isa;
  void (*run_row)(const struct Plan *plan, const float *x, float *out);
  int64_t rows, columns;
  const float *x;
  float *out;
  const RowNorm *norm;
  bool safe;
  int64_t task_rows;
} Plan;

static void run_task(const void *context, int64_t task, Worker *worker) {
  (void)worker;
  const Plan *plan = context;
  int64_t end = smaller((task + 1) * plan->task_rows, plan->rows);
  for (int64_t r = task * plan->task_rows; r < end; r++)
    plan->run_row(plan, plan->x + r * plan->columns, plan->out + r * plan->columns);
}

static bool run_rows(const Machine *machine, Plan plan) {
  if (!plan.columns) return true;
  plan.task_rows = ceil_div(TASK_FLOATS, plan.columns);
  return parallel_run(&machine->pool,
                      &(Job){ceil_div(plan.rows, plan.task_rows), 0, run_task, &plan});
}

static void norm_row(const Plan *plan, const float *x, float *out) {
  plan->isa->normalize(plan->norm, x, out);
}

bool kernel_norm(const Machine *machine, const RowNorm *norm, int64_t rows, const float *x,
                 float *out) {
  return run_rows(machine, (Plan){machine->isa, norm_row, rows, norm->count, x, out, .norm = norm});
}

static void softmax_row(const Plan *plan, const float *x, float *out) {
  float sum = plan->isa->exponentiate(x, 1, NULL, plan->columns, out);
  plan->isa->scale(out, sum == 0 && plan->safe ? 0 : 1 / sum, plan->columns);
}

bool kernel_softmax(const Machine *machine, int64_t rows, int64_t columns, bool safe,
                    const float *x, float *out) {
  return run_rows(machine, (Plan){machine->isa, softmax_row, rows, columns, x, out, .safe = safe});
}
