// Group norm of a channels-last tensor. One pass finds each channel's mean and variance in each
// block of pixels, while the block is in the cache. Those merge, and a second pass normalises.
#include <stdlib.h>

#include "target/cpu/kernels/blocks.h"

enum { BLOCK_FLOATS = 16 * 1024, MIN_BLOCK_PIXELS = 16 };

// The mean of a quarter of a block is within two deviations of the block's, which is near enough.
enum { SAMPLED_SHARE = 4 };

typedef struct {
  const Isa *isa;
  const GroupNormSpec *spec;
  const float *x;
  const Epilogue *epilogue;
  float *out;
  int64_t block_pixels, blocks;
  // [batch, blocks, channels]: minus an estimate of the mean, and the sums of the distances from
  // it and of their squares. One float32 for the mean would be too coarse where it is far from
  // zero.
  float *offsets, *sums, *squares;
  float *bias, *scale;  // [batch, channels]
} Tiling;

static int64_t pixels_in(const Tiling *plan, int64_t block) {
  return smaller(plan->block_pixels,
                 plan->spec->pixels - block % plan->blocks * plan->block_pixels);
}

static int64_t start_of(const Tiling *plan, int64_t block) {
  const GroupNormSpec *s = plan->spec;
  return (block / plan->blocks * s->pixels + block % plan->blocks * plan->block_pixels) *
         s->channels;
}

static void measure_block(const void *context, int64_t block, Worker *worker) {
  const Tiling *plan = context;
  int64_t channels = plan->spec->channels, count = pixels_in(plan, block);
  const float *x = plan->x + start_of(plan, block);
  float *offsets = plan->offsets + block * channels, *centred = (float *)worker->scratch;
  int64_t sampled = ceil_div(count, SAMPLED_SHARE);
  plan->isa->reduce_columns((Terms){REDUCE_SUM, x, NULL, channels, channels}, sampled, offsets);
  for (int64_t c = 0; c < channels; c++) offsets[c] /= (float)-sampled;
  plan->isa->finish(
      x, channels, count,
      &(Destination){centred, 0, channels, 0, channels, &(Epilogue){.bias = offsets}});
  plan->isa->reduce_columns((Terms){REDUCE_SUM, centred, NULL, channels, channels}, count,
                            plan->sums + block * channels);
  plan->isa->reduce_columns(
      (Terms){REDUCE_PRODUCTS, centred, centred, channels, channels, channels}, count,
      plan->squares + block * channels);
}

static void merge_group(const Tiling *plan, int64_t image, int64_t first, float epsilon) {
  const GroupNormSpec *s = plan->spec;
  int64_t end = first + s->channels / s->groups;
  double count = (double)(s->pixels * (end - first)), offset = 0, squares = 0;
  for (int64_t block = image * plan->blocks; block < (image + 1) * plan->blocks; block++) {
    double pixels = (double)pixels_in(plan, block);
    for (int64_t at = block * s->channels + first; at < block * s->channels + end; at++)
      offset += pixels * plan->offsets[at] - plan->sums[at];
  }
  offset /= count;
  for (int64_t block = image * plan->blocks; block < (image + 1) * plan->blocks; block++) {
    double pixels = (double)pixels_in(plan, block);
    for (int64_t at = block * s->channels + first; at < block * s->channels + end; at++) {
      double distance = plan->offsets[at] - offset;
      squares += plan->squares[at] + distance * (pixels * distance - 2.0 * plan->sums[at]);
    }
  }
  if (squares < 0) squares = 0;  // By rounding.
  double inverse = 1 / sqrt(squares / count + epsilon);
  const float *weights = plan->epilogue->scale;
  for (int64_t c = first; c < end; c++) {
    plan->bias[image * s->channels + c] = (float)offset;
    plan->scale[image * s->channels + c] = (float)(weights ? inverse * weights[c] : inverse);
  }
}

static void normalize_block(const void *context, int64_t block) {
  const Tiling *plan = context;
  int64_t channels = plan->spec->channels, start = start_of(plan, block);
  Epilogue steps = *plan->epilogue;
  steps.bias = plan->bias + block / plan->blocks * channels;
  steps.scale = plan->scale + block / plan->blocks * channels;
  plan->isa->finish(plan->x + start, channels, pixels_in(plan, block),
                    &(Destination){plan->out, start, channels, 0, channels, &steps});
}

bool kernel_group_norm(const Machine *machine, const GroupNormSpec *s, const float *x,
                       float epsilon, const Epilogue *epilogue, float *out) {
  if (!s->batch || !s->pixels || !s->channels) return true;
  Tiling plan = {machine->isa, s, x, epilogue, out};
  plan.block_pixels =
      even_piece(s->pixels, larger(BLOCK_FLOATS / s->channels, MIN_BLOCK_PIXELS), TILE_ROWS);
  plan.blocks = ceil_div(s->pixels, plan.block_pixels);
  int64_t all = s->batch * s->channels, floats = plan.block_pixels * s->channels;
  plan.offsets = calloc((size_t)((3 * plan.blocks + 2) * all), sizeof(float));
  if (!plan.offsets) return false;
  plan.sums = plan.offsets + plan.blocks * all;
  plan.squares = plan.sums + plan.blocks * all;
  plan.bias = plan.squares + plan.blocks * all;
  plan.scale = plan.bias + all;

  Job job = {s->batch * plan.blocks, 0, measure_block, &plan};
  job_reserve(&job, floats, sizeof(float));
  bool done = parallel_run(&machine->pool, &job);
  for (int64_t at = 0; done && at < all; at += s->channels / s->groups)
    merge_group(&plan, at / s->channels, at % s->channels, epsilon);
  done = done && parallel_each(&machine->pool, job.task_count, floats, normalize_block, &plan);
  free(plan.offsets);
  return done;
}
