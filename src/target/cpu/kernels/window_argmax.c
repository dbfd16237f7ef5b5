// Where the maximum of each window lies, as max pooling's backward pass needs.
#include "target/cpu/kernels/window.h"

enum { CHANNEL_BLOCK = 256 };

typedef struct {
  const Isa *isa;
  const WindowSpec *spec;
  const float *input;
  float *out;
} Tiling;

// Minus infinity never wins, so a window that has nothing else keeps its first position.
static void search_window(const Tiling *plan, int64_t line, int64_t x, int64_t channel) {
  const WindowSpec *s = plan->spec;
  int64_t count = smaller(CHANNEL_BLOCK, s->channels - channel), found = 0;
  float largest[CHANNEL_BLOCK];
  float *positions = plan->out + (line * s->x.output + x) * s->channels + channel;
  for (int64_t i = 0; i < window_lines(s); i++) {
    int64_t from = input_line(s, line, i);
    for (int64_t j = 0; j < s->x.taps && from >= 0; j++) {
      int64_t from_x = tap_position(&s->x, x, j), pixel = from * s->x.input + from_x;
      if (!is_inside(&s->x, from_x)) continue;
      float position = (float)(pixel % (s->z.input * s->y.input * s->x.input));
      for (int64_t c = 0; c < count && !found; c++) {
        largest[c] = -INFINITY;
        positions[c] = position;
      }
      found++;
      plan->isa->keep_larger(plan->input + pixel * s->channels + channel, position, count, largest,
                             positions);
    }
  }
}

static void search_line(const void *context, int64_t line) {
  const Tiling *plan = context;
  for (int64_t x = 0; x < plan->spec->x.output; x++)
    for (int64_t channel = 0; channel < plan->spec->channels; channel += CHANNEL_BLOCK)
      search_window(plan, line, x, channel);
}

bool kernel_window_argmax(const Machine *machine, const WindowSpec *spec, const float *input,
                          float *out) {
  int64_t floats = spec->x.output * spec->channels * window_lines(spec) * spec->x.taps;
  Tiling plan = {machine->isa, spec, input, out};
  return parallel_each(&machine->pool, output_lines(spec), floats, search_line, &plan);
}
