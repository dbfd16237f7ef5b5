// The gradient of a 3x3 convolution's weights by Winograd's algorithm. At each of the 36 points it
// is a product: the transformed squares of the output's gradient times the transformed patches,
// summed over the squares. A task does that for some features and channels, and transforms back.
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "target/cpu/kernels/blocks.h"
#include "target/cpu/kernels/squares.h"

// A task's features and channels, and the squares that it takes at once.
enum { MAX_SIDE = WINOGRAD_SIDE, BLOCK_SQUARES = 32, TAPS = 9 };

typedef struct {
  const Isa *isa;
  const WindowSpec *spec;
  const float *input, *gradient;
  float *out;
  atomic_bool *accurate;
  int64_t height, width, down, across;  // A task's features and channels, and the tasks of a part.
  int64_t patch_stride, square_stride, sum_stride;  // From one point to the next.
  size_t patches, squares, sums;                    // Offsets in scratch memory.
} Tiling;

typedef struct {
  int64_t feature, features, channel, channels;
  float *patches;  // [points, panels, BLOCK_SQUARES, PANEL]
  float *squares;  // [points, BLOCK_SQUARES, height]
  float *sums;     // [points, height, width]
} Task;

static const float ZEROS[MAX_SIDE];

static void transform_patch(const Tiling *plan, const Task *task, Corner corner, int64_t index) {
  const float *pixels[WINOGRAD_POINTS];
  find_patch(plan->spec, plan->input + task->channel, corner, ZEROS, pixels);
  for (int64_t c = 0; c < task->channels; c += PANEL) {
    for (int p = 0; c && p < WINOGRAD_POINTS; p++) pixels[p] += PANEL;
    plan->isa->winograd_input(pixels, smaller(PANEL, task->channels - c),
                              task->patches + c * BLOCK_SQUARES + index * PANEL,
                              plan->patch_stride);
  }
}

static void transform_square(const Tiling *plan, const Task *task, Corner corner, int64_t index) {
  const WindowSpec *s = plan->spec;
  const float *pixels[WINOGRAD_OUTPUTS * WINOGRAD_OUTPUTS], **next = pixels;
  for (int64_t y = corner.y; y < corner.y + WINOGRAD_OUTPUTS; y++) {
    for (int64_t x = corner.x; x < corner.x + WINOGRAD_OUTPUTS; x++) {
      int64_t at = ((corner.image * s->y.output + y) * s->x.output + x) * s->features;
      *next++ = y < s->y.output && x < s->x.output ? plan->gradient + at + task->feature : ZEROS;
    }
  }
  plan->isa->winograd_spread(pixels, task->features, task->squares + index * plan->height,
                             plan->square_stride);
}

// Adds `count` squares to the sums, which already hold `done` of them.
static void multiply_points(const Tiling *plan, const Task *task, int64_t done, int64_t count) {
  float left[MAX_SIDE * BLOCK_SQUARES];
  const float *rows[MAX_SIDE];
  for (int64_t r = 0; r < task->features; r++) rows[r] = left + r * BLOCK_SQUARES;
  Strip strip = {.rows = rows,
                 .row_count = task->features,
                 .row_offset = -done,
                 .depth = done + count,
                 .first = done,
                 .count = count,
                 .panel_stride = (int64_t)BLOCK_SQUARES * PANEL,
                 .out = {task->sums, .row_stride = plan->width}};
  for (int64_t point = 0; point < WINOGRAD_POINTS; point++) {
    plan->isa->transpose(task->squares + point * plan->square_stride, plan->height, count,
                         task->features, left, BLOCK_SQUARES);
    for (int64_t c = 0; c < task->channels; c += strip.out.columns) {
      strip.panel = task->patches + point * plan->patch_stride + c * BLOCK_SQUARES;
      strip.upcoming = strip.panel;
      strip.out.offset = point * plan->sum_stride + c;
      strip.out.columns = smaller(plan->isa->band * PANEL, task->channels - c);
      plan->isa->combine(&strip);
    }
  }
}

// The largest magnitudes of each feature, or of each channel: those of its taps, and of its points.
typedef struct {
  float taps[TAPS][MAX_SIDE], points[MAX_SIDE];
} Magnitudes;

// Whether one of `count` is far larger than is typical, and has a tap that is lost in its rounding.
// A sparse one often has a tap of zeros, which alone is no sign of an outlier.
static bool has_outlier(const Magnitudes *m, int64_t count, float to_panel) {
  int exponents = 0, nonzero = 0;
  for (int64_t i = 0; i < count; i++) {
    if (!isnormal(m->points[i])) continue;
    exponents += ilogbf(m->points[i]);
    nonzero++;
  }
  float huge = nonzero ? ldexpf(32, exponents / nonzero) : INFINITY;
  for (int64_t i = 0; i < count; i++)
    for (int t = 0; m->points[i] > huge && t < TAPS; t++)
      if (m->taps[t][i] < winograd_least_result(m->points[i] * to_panel)) return true;
  return false;
}

// False unless each feature reaches winograd_least_result in some tap, and each tap in some
// feature, and no feature or channel is an outlier.
static bool transform_taps(const Tiling *plan, const Task *task, float *out) {
  int64_t stride = plan->spec->channels;
  Magnitudes features, channels = {0};
  float tap_maxima[TAPS] = {0}, least_for_taps = 0;
  for (int64_t r = 0; r < task->features; r++, out += TAPS * stride) {
    if (r + 1 < task->features) fetch_rows(out + TAPS * stride, stride, TAPS, task->channels);
    float largest[TAPS];
    features.points[r] =
        plan->isa->winograd_taps(task->sums + r * plan->width, plan->sum_stride, task->channels,
                                 out, stride, largest, (float *)&channels);
    float least = winograd_least_result(features.points[r]);
    bool reaches = false;
    for (int t = 0; t < TAPS; t++) {
      features.taps[t][r] = largest[t];
      reaches |= largest[t] >= least;
      if (largest[t] > tap_maxima[t]) tap_maxima[t] = largest[t];
    }
    if (!reaches) return false;
    if (least > least_for_taps) least_for_taps = least;
  }
  for (int t = 0; t < TAPS; t++)
    if (tap_maxima[t] < least_for_taps) return false;
  return !has_outlier(&features, task->features, 1) &&
         !has_outlier(&channels, task->channels, PANEL);
}

static void run_task(const void *context, int64_t number, Worker *worker) {
  const Tiling *plan = context;
  const WindowSpec *s = plan->spec;
  int64_t part = number / plan->across / plan->down;
  int64_t feature = number / plan->across % plan->down * plan->height;
  int64_t channel = number % plan->across * plan->width;
  Task task = {feature,
               smaller(plan->height, s->features - feature),
               channel,
               smaller(plan->width, s->channels - channel),
               (float *)(worker->scratch + plan->patches),
               (float *)(worker->scratch + plan->squares),
               (float *)(worker->scratch + plan->sums)};
  // The last panel's spare columns are multiplied too, and stale denormals there would be slow.
  if (task.channels % PANEL)
    memset(task.patches, 0, (size_t)(WINOGRAD_POINTS * plan->patch_stride) * sizeof(float));
  int64_t first = square_count(s) * part / s->parts;
  int64_t total = square_count(s) * (part + 1) / s->parts - first;
  int64_t block = even_piece(total, BLOCK_SQUARES, 1);
  for (int64_t done = 0; done == 0 || done < total; done += block) {
    int64_t count = smaller(block, total - done);
    for (int64_t i = 0; i < count; i++) {
      Corner corner = corner_of(s, first + done + i);
      transform_patch(plan, &task, corner, i);
      transform_square(plan, &task, corner, i);
    }
    multiply_points(plan, &task, done, count);
  }
  float *out = plan->out + (part * s->features + feature) * TAPS * s->channels + channel;
  if (!transform_taps(plan, &task, out)) *plan->accurate = false;
}

bool kernel_winograd_gradient(const Machine *machine, const WindowSpec *spec, const float *input,
                              const float *gradient, float *out) {
  atomic_bool accurate = true;
  Tiling plan = {machine->isa, spec, input, gradient, out, &accurate};
  plan.height = even_piece(spec->features, MAX_SIDE, PANEL);
  plan.width = even_piece(spec->channels, MAX_SIDE, PANEL);
  plan.down = ceil_div(spec->features, plan.height);
  plan.across = ceil_div(spec->channels, plan.width);
  plan.patch_stride = odd_lines(BLOCK_SQUARES * plan.width);
  plan.square_stride = odd_lines(BLOCK_SQUARES * plan.height);
  plan.sum_stride = odd_lines(plan.height * plan.width);

  Job job = {spec->parts * plan.down * plan.across, 0, run_task, &plan};
  plan.patches = job_reserve(&job, WINOGRAD_POINTS * plan.patch_stride, sizeof(float));
  plan.squares = job_reserve(&job, WINOGRAD_POINTS * plan.square_stride, sizeof(float));
  plan.sums = job_reserve(&job, WINOGRAD_POINTS * plan.sum_stride, sizeof(float));
  if (!parallel_run(&machine->pool, &job)) return false;
  return accurate || kernel_window_gradient(machine, spec, input, gradient, out);
}
