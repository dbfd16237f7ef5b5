// Depthwise convolution with the common widths of window, a line of the output at a time.
#include <string.h>

#include "cpu/kernels/window.h"

typedef struct {
  const Isa *isa;
  const WindowSpec *spec;
  const float *input, *weights;
  const Epilogue *epilogue;
  float *out;
  int64_t line_stride;
  size_t zeros, pointers;  // Offsets in scratch memory.
} Plan;

bool suits_sliding(const WindowSpec *s) {
  const WindowAxis *x = &s->x;
  bool known = x->taps == 3 || x->taps == 5 ? x->stride <= 2
                                            : x->taps == MOST_SLIDING_TAPS && x->stride == 1;
  return known && s->combination == COMBINE_DEPTHWISE && s->packed && x->dilation == 1 &&
         x->output > SLIDE / 2;
}

static void run_line(const void *context, int64_t line, Worker *worker) {
  const Plan *plan = context;
  const WindowSpec *s = plan->spec;
  float *zeros = (float *)(worker->scratch + plan->zeros);
  if (worker->held[0] < 0) memset(zeros, 0, (size_t)s->channels * sizeof(float));
  worker->held[0] = 0;
  const float **pixels = (const float **)(worker->scratch + plan->pointers);
  for (int64_t i = 0; i < window_lines(s); i++) {
    int64_t from = input_line(s, line, i);
    for (int64_t p = 0, x = -s->x.padding; p < plan->line_stride; p++, x++)
      pixels[i * plan->line_stride + p] = from >= 0 && is_inside(&s->x, x)
                                              ? plan->input + (from * s->x.input + x) * s->channels
                                              : zeros;
  }
  Target out = {plan->out,     line * s->x.output * s->channels, s->channels, 0, s->channels,
                plan->epilogue};
  plan->isa->slide(&(Slide){pixels, window_lines(s), plan->line_stride, s->x.taps, s->x.stride,
                            s->x.output, plan->weights, out});
}

bool run_sliding(const Machine *machine, const WindowSpec *s, const float *input,
                 const float *weights, const Epilogue *epilogue, float *out) {
  Plan plan = {machine->isa, s, input, weights, epilogue, out};
  plan.line_stride = (round_up(s->x.output, SLIDE) - 1) * s->x.stride + s->x.taps;
  Job job = {output_lines(s), 0, run_line, &plan};
  plan.zeros = job_reserve(&job, s->channels, sizeof(float));
  plan.pointers = job_reserve(&job, window_lines(s) * plan.line_stride, sizeof(float *));
  return parallel_run(&machine->pool, &job);
}
