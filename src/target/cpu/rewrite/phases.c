// Transposed convolution, which is also the gradient of a strided one's input, spreads its input
// out with zeros. Along a dimension with spacing s, every s-th output meets the same few taps at
// real elements. So each such phase is a plain convolution, and the phases are then interleaved.
#include "target/cpu/rewrite/rewrite.h"

enum { MAX_PHASES = 64 };

// The taps `first`, `first + step` and so on.
typedef struct {
  int64_t first, step;
} PhaseTaps;

static PhaseTaps taps_of_phase(int64_t phase, int64_t spacing, int64_t dilation, int64_t low) {
  PhaseTaps taps = {0, 1};
  while (taps.step * dilation % spacing) taps.step++;
  while (taps.first < taps.step && (phase + taps.first * dilation - low) % spacing) taps.first++;
  if (taps.first == taps.step) taps.first = INT64_MAX;
  return taps;
}

// Gives `shape`, which is channels-last. The dimensions before `d` are already plain.
static Value convolve(Value input, Value weights, Convolution c, Shape shape, int d);

static Value phase_of(Value input, Value weights, Convolution c, Shape shape, int d,
                      int64_t phase) {
  int64_t spacing = c.input_dilations.dims[d].value, dilation = c.kernel_dilations.dims[d].value;
  PhaseTaps taps = taps_of_phase(phase, spacing, dilation, c.low.dims[d].value);
  if (taps.first >= ir_dim(weights, 2 + d).value) return ir_full(input.b, HLOW_FLOAT32, shape, 0);
  weights =
      ir_slice_dim(weights, 2 + d, size_of(taps.first), ir_dim(weights, 2 + d), size_of(taps.step));
  int64_t low = (c.low.dims[d].value - phase - taps.first * dilation) / spacing;
  dilation = taps.step * dilation / spacing;
  Size needed = size_add(shape.dims[1 + d], (ir_dim(weights, 2 + d).value - 1) * dilation);
  c.input_dilations.dims[d] = size_of(1);
  c.kernel_dilations.dims[d] = size_of(dilation);
  c.low.dims[d] = size_of(low);
  c.high.dims[d] = size_sub(size_sub(needed, low), ir_dim(input, 2 + d));
  return convolve(input, weights, c, shape, d + 1);
}

static Value convolve(Value input, Value weights, Convolution c, Shape shape, int d) {
  if (d == c.strides.rank) return to_channels_last(ir_convolution(input, weights, c));
  int spacing = (int)c.input_dilations.dims[d].value;
  if (spacing == 1) return convolve(input, weights, c, shape, d + 1);
  Size length = shape.dims[1 + d], each = size_ceil_div(length, spacing);
  Value phases[MAX_PHASES];
  for (int phase = 0; phase < spacing; phase++)
    phases[phase] = phase_of(input, weights, c, shape_with(shape, 1 + d, each), d, phase);
  Value all = ir_reshape(ir_stack(phases, spacing, 2 + d),
                         shape_with(shape, 1 + d, size_mul(each, spacing)));
  return ir_narrow(all, 1 + d, size_of(0), length);
}

Value split_into_phases(Value x) {
  if (!suits_convolution_kernels(x) || !shape_is_constant(ir_shape(ir_operand(x, 1)))) return x;
  Convolution c = ir_convolution_of(x), plain = c;
  int64_t count = shape_numel(c.input_dilations).value;
  if (count == 1 || count > MAX_PHASES || shape_numel(c.strides).value > 1 || c.batch_groups > 1)
    return x;
  plain.input_layout = plain.kernel_layout = plain.output_layout = (Axes){0};
  Value y = convolve(ir_transpose(ir_operand(x, 0), c.input_layout),
                     ir_transpose(ir_operand(x, 1), c.kernel_layout), plain,
                     ir_shape(to_channels_last(ir_transpose(x, c.output_layout))), 0);
  return ir_transpose(to_channels_first(y), axes_inverse(c.output_layout));
}
