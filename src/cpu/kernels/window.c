// Channels-last convolution and pooling. Each output pixel is a row, whose taps point at the input
// pixels under its window, or at a pixel of padding.
#include <math.h>

#include "cpu/kernels/blocks.h"

static int64_t position(const WindowAxis *axis, int64_t output, int64_t tap) {
  return output * axis->stride + tap * axis->dilation - axis->padding;
}

// Whether each line of a window is one run of memory, and so can be one long tap.
static bool has_whole_lines(const WindowSpec *spec) {
  const WindowAxis *x = &spec->x;
  return spec->combination == COMBINE_PRODUCT && spec->groups == 1 && x->dilation == 1 &&
         x->padding <= 0 && position(x, x->output - 1, x->taps - 1) < x->input;
}

static int64_t taps_in_line(const WindowSpec *spec) {
  return has_whole_lines(spec) ? 1 : spec->x.taps;
}

// Fills in the pointers of `count` pixels that lie side by side in line `y` of the output.
static void find_line(const Blocked *blocked, const RowBlock *block, const float *image, int64_t y,
                      int64_t x, int64_t count, const float **pointers) {
  const WindowSpec *spec = blocked->spec;
  const WindowAxis across = spec->x;
  int64_t line_taps = taps_in_line(spec), channels = spec->channels;
  for (int64_t i = 0; i < spec->y.taps; i++) {
    int64_t from_y = position(&spec->y, y, i);
    bool line_inside = from_y >= 0 && from_y < spec->y.input;
    for (int64_t j = 0; j < line_taps; j++, pointers += block->count) {
      for (int64_t r = 0; r < count; r++) {
        int64_t from_x = position(&across, x + r, j);
        bool inside = line_inside && from_x >= 0 && from_x < across.input;
        pointers[r] = inside ? image + (from_y * across.input + from_x) * channels : block->spare;
      }
    }
  }
}

static void find_rows(const Blocked *blocked, const RowBlock *block) {
  const WindowSpec *spec = blocked->spec;
  float padding = spec->combination == COMBINE_MAXIMUM ? -INFINITY : 0;
  for (int64_t i = 0; i < blocked->spare_floats; i++) block->spare[i] = padding;
  int64_t image_floats = spec->y.input * spec->x.input * spec->channels;
  for (int64_t r = 0, count; r < block->count; r += count) {
    int64_t line = (block->first + r) / spec->x.output, x = (block->first + r) % spec->x.output;
    count = smaller(spec->x.output - x, block->count - r);
    find_line(blocked, block, blocked->left + line / spec->y.output * image_floats,
              line % spec->y.output, x, count, block->pointers + r);
  }
}

bool kernel_window(const Machine *machine, const WindowSpec *spec, const float *input,
                   const float *weights, const Epilogue *epilogue, float *out) {
  int64_t group_channels = spec->combination == COMBINE_PRODUCT ? spec->channels / spec->groups : 1;
  int64_t group_features = spec->features / spec->groups;
  int64_t pixels_in_tap = has_whole_lines(spec) ? spec->x.taps : 1;
  int64_t k = spec->y.taps * spec->x.taps * group_channels;
  Matrices strides = {
      .batch = {{spec->groups, group_features * k}}, .row_stride = 1, .column_stride = k};
  Blocked blocked = {
      .combination = (Combination)spec->combination,
      .batch = 1,
      .groups = spec->groups,
      .rows = spec->batch * spec->y.output * spec->x.output,
      .columns = group_features,
      .taps = spec->y.taps * taps_in_line(spec),
      .depth = pixels_in_tap * group_channels,
      .group_offset = group_channels,
      // Neighbouring windows overlap along a line.
      .row_floats = spec->y.taps * smaller(spec->x.taps, spec->x.stride) * spec->channels,
      .find_rows = find_rows,
      .spec = spec,
      .left = input,
      .spare_floats = pixels_in_tap * spec->channels,
      .right = weights,
      .right_strides = spec->packed || !weights ? NULL : &strides,
      .epilogue = epilogue,
      .out = out,
  };
  return run_blocked(machine, &blocked);
}
