// Convolution and pooling, to calls of the channels-last kernels. One dimension is two, with a
// height of 1.
#include "cpu/rewrite/rewrite.h"

enum {
  // Sums along a whole dimension also arrive as windows, and XLA has a faster way with those.
  MAX_POOLING_TAPS = 256,
  MIN_POOLING_CHANNELS = 8,
  MIN_WINOGRAD_CHANNELS = 32,  // With fewer, the transforms take longer than the products.
  // With fewer squares, reading the weights takes longer than multiplying by them.
  WINOGRAD_SQUARES_PER_FETCH = 12,
};

static const WindowAxis UNIT_AXIS = {
    .input = 1, .output = 1, .taps = 1, .stride = 1, .dilation = 1};

static bool has_one_or_two_dims(Value x) { return ir_rank(x) == 3 || ir_rank(x) == 4; }

// ---- Convolution

static WindowAxis convolution_axis(Value x, const Convolution *c, int i) {
  if (i < 0) return UNIT_AXIS;
  return (WindowAxis){.input = ir_dim(ir_operand(x, 0), c->input_layout.at[2 + i]).value,
                      .output = ir_dim(x, c->output_layout.at[2 + i]).value,
                      .taps = ir_dim(ir_operand(x, 1), c->kernel_layout.at[2 + i]).value,
                      .stride = c->strides.dims[i].value,
                      .dilation = c->kernel_dilations.dims[i].value,
                      .padding = c->low.dims[i].value};
}

static WindowSpec convolution_spec(Value x, const Convolution *c) {
  int last = c->strides.rank - 1;
  WindowSpec spec = {.combination = COMBINE_PRODUCT,
                     .batch = ir_dim(x, c->output_layout.at[0]).value,
                     .channels = ir_dim(ir_operand(x, 0), c->input_layout.at[1]).value,
                     .features = ir_dim(x, c->output_layout.at[1]).value,
                     .groups = c->groups,
                     .y = convolution_axis(x, c, last - 1),
                     .x = convolution_axis(x, c, last)};
  if (spec.groups > 1 && spec.groups == spec.channels && spec.groups == spec.features) {
    spec.combination = COMBINE_DEPTHWISE;
    spec.groups = 1;
  }
  return spec;
}

// A tap of an image's three channels is too short a loop. Once the lines are padded, the kernel
// reads a whole line of the window as one tap.
static Value pad_short_taps(Value input, WindowSpec *spec) {
  WindowAxis *x = &spec->x;
  if (spec->combination != COMBINE_PRODUCT || spec->groups > 1 || spec->channels >= PANEL ||
      x->dilation > 1 || x->padding < 0)
    return input;
  int64_t before = x->padding;
  int64_t after = larger((x->output - 1) * x->stride + x->taps - before - x->input, 0);
  x->input += before + after;
  x->padding = 0;
  return ir_pad_dim(input, ir_like(input, 0), ir_rank(input) - 2, size_of(before), size_of(after));
}

static bool is_plain_three(const WindowAxis *axis) {
  return axis->taps == 3 && axis->stride == 1 && axis->dilation == 1;
}

static bool winograd_pays(const WindowSpec *s) {
  if (s->combination != COMBINE_PRODUCT || s->groups > 1 || !is_plain_three(&s->y) ||
      !is_plain_three(&s->x) || smaller(s->channels, s->features) < MIN_WINOGRAD_CHANNELS)
    return false;
  int64_t squares =
      s->batch * ceil_div(s->y.output, WINOGRAD_OUTPUTS) * ceil_div(s->x.output, WINOGRAD_OUTPUTS);
  int64_t products = larger(squares, WINOGRAD_SQUARES_PER_FETCH) * WINOGRAD_POINTS;
  // The transforms add up to half as much again.
  return products * 3 / 2 < s->batch * s->y.output * s->x.output * 9;
}

static void try_winograd(KernelCall *call, Value weights, int64_t *spare_bytes) {
  const WindowSpec *spec = &call->parameters.window;
  int64_t bytes = spec->channels * spec->features * WINOGRAD_POINTS * (int64_t)sizeof(float);
  if (!winograd_pays(spec) || bytes > *spare_bytes) return;
  *spare_bytes -= bytes;
  call->parameters.kernel = KERNEL_WINOGRAD;
  call->operands[SLOT_TRANSFORMED] = winograd_weights(weights);
}

Value call_convolution(Value x, int64_t *spare_bytes) {
  if (!ir_is(x, IR_CONVOLUTION) || !has_one_or_two_dims(x)) return x;
  Value input = ir_operand(x, 0), weights = ir_operand(x, 1);
  Convolution c = ir_convolution_of(x);
  if (!suits_kernels(input) || !suits_kernels(weights) || c.batch_groups > 1 ||
      shape_numel(c.input_dilations).value > 1)
    return x;

  KernelCall call = {{KERNEL_WINDOW}};
  WindowSpec *spec = &call.parameters.window;
  *spec = convolution_spec(x, &c);
  call.operands[SLOT_INPUT] =
      pad_short_taps(to_channels_last(ir_transpose(input, c.input_layout)), spec);
  weights = to_channels_last(ir_transpose(weights, c.kernel_layout));
  spec->packed = ir_node(weights)->frozen && !ir_node(x)->frozen;
  call.operands[SLOT_WEIGHTS] = spec->packed ? packed_weights(weights, spec->groups) : weights;
  if (spec->packed) try_winograd(&call, weights, spare_bytes);

  Value out = call_emit(&call, ir_shape(to_channels_last(ir_transpose(x, c.output_layout))));
  return ir_transpose(to_channels_first(out), axes_inverse(c.output_layout));
}

// ---- Pooling

static WindowAxis pooling_axis(Value x, const Window *w, int dim) {
  return (WindowAxis){.input = ir_dim(ir_operand(x, 0), dim).value,
                      .output = ir_dim(x, dim).value,
                      .taps = w->sizes.dims[dim].value,
                      .stride = w->strides.dims[dim].value,
                      .dilation = w->dilations.dims[dim].value,
                      .padding = w->low.dims[dim].value};
}

static bool passes_through(WindowAxis axis) {
  return axis.taps == 1 && axis.stride == 1 && !axis.padding && axis.input == axis.output;
}

Value call_pooling(Value x) {
  if (!ir_is(x, IR_REDUCE_WINDOW) || !has_one_or_two_dims(x)) return x;
  const Monoid *monoid = ir_node(x)->detail;
  if ((monoid != &MAXIMUM && monoid != &SUM) || !suits_kernels(ir_operand(x, 0))) return x;
  Window w = ir_window_of(x);
  int last = ir_rank(x) - 1;
  int64_t channels = ir_dim(x, last).value;
  if (!passes_through(pooling_axis(x, &w, 0)) || !passes_through(pooling_axis(x, &w, last)) ||
      channels < MIN_POOLING_CHANNELS || shape_numel(w.sizes).value > MAX_POOLING_TAPS)
    return x;
  KernelCall call = {{KERNEL_WINDOW}, {[SLOT_INPUT] = ir_operand(x, 0)}};
  call.parameters.window = (WindowSpec){
      .combination = monoid == &SUM ? COMBINE_SUM : COMBINE_MAXIMUM,
      .batch = ir_dim(x, 0).value,
      .channels = channels,
      .features = channels,
      .groups = 1,
      .y = last == 3 ? pooling_axis(x, &w, 1) : UNIT_AXIS,
      .x = pooling_axis(x, &w, last - 1),
  };
  return call_emit(&call, ir_shape(x));
}
