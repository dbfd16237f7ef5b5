// Convolution in one to three dimensions, plain and transposed, and its gradients.
#include "lower/ops/backward.h"

// One size for each spatial dimension, which must be at least `least`. None gives `least`.
static Shape per_dimension(Call *c, const char *name, int count, int least) {
  Shape sizes = arg_spatial(c, name, count);
  if (!sizes.rank) return shape_filled(count, least);
  for (int d = 0; d < count; d++)
    REQUIRE_LE(c, least, sizes.dims[d], "'%s' must be at least %d", name, least);
  return sizes;
}

// How far the dilated kernel reaches beyond its first element.
static Size reach(Value weight, const Convolution *spec, int d) {
  return size_mul(size_sub(ir_dim(weight, d + 2), 1), spec->kernel_dilations.dims[d]);
}

// The call's strides, padding, dilations and groups, as a plain convolution has them.
static Convolution read_spec(Call *c, Value x, Value weight) {
  int count = ir_rank(weight) - 2;
  Convolution spec = {.strides = per_dimension(c, "stride", count, 1),
                      .kernel_dilations = per_dimension(c, "dilation", count, 1),
                      .groups = arg_int(c, "groups")};
  if (count < 1 || spec.groups < 1 || ir_rank(x) != count + 2)
    invalid(c, "%s cannot be convolved with %s in %jd group(s)", ir_type_text(x),
            ir_type_text(weight), (intmax_t)spec.groups);
  bool named = arg_named(c, "padding")->kind == ARG_STRING;
  bool same = named && arg_choice(c, "padding", "valid same");
  spec.low = spec.high = named ? shape_filled(count, 0) : per_dimension(c, "padding", count, 0);
  for (int d = 0; d < count && same; d++) {
    REQUIRE_EQ(c, spec.strides.dims[d], 1, "padding='same' needs a stride of 1");
    spec.low.dims[d] = size_div(reach(weight, &spec, d), 2);
    spec.high.dims[d] = size_sub(reach(weight, &spec, d), spec.low.dims[d]);
  }
  return spec;
}

static Value plain(Call *c, Value x, Value weight, Convolution spec) {
  for (int d = 0; d < spec.strides.rank; d++) {
    Size padded = size_add(ir_dim(x, d + 2), size_add(spec.low.dims[d], spec.high.dims[d]));
    REQUIRE_LE(c, size_add(reach(weight, &spec, d), 1), padded,
               "the kernel is larger than the padded input");
  }
  return ir_convolution(x, weight, spec);
}

// Pads or crops the far end of x so that the result has the spatial sizes of `output`.
static Value convolve_to(Shape output, Value x, Value weight, Convolution spec) {
  for (int d = 0; d < spec.strides.rank; d++) {
    Size spacing = spec.input_dilations.rank ? spec.input_dilations.dims[d] : size_of(1);
    Size have = size_add(spec.low.dims[d], size_mul(size_sub(ir_dim(x, d + 2), 1), spacing));
    Size last = size_mul(size_sub(output.dims[d + 2], 1), spec.strides.dims[d]);
    spec.high.dims[d] = size_sub(size_add(last, reach(weight, &spec, d)), have);
  }
  return ir_convolution(x, weight, spec);
}

// A plain convolution of the spread-out input with the flipped kernel, whose channels trade places
// within each group.
static Value transpose_to(Shape output, Value x, Value weight, Convolution spec) {
  int count = spec.strides.rank;
  for (int d = 0; d < count; d++)
    spec.low.dims[d] = size_sub(reach(weight, &spec, d), spec.low.dims[d]);
  spec.input_dilations = spec.strides;
  spec.strides = shape_filled(count, 1);
  Shape taps = shape_range(ir_shape(weight), 2, count + 2);
  Size groups = size_of(spec.groups), in = size_div(ir_dim(weight, 0), groups),
       out = ir_dim(weight, 1);
  weight = ir_swap_dims(ir_reshape(weight, shape_join(SHAPE(groups, in, out), taps)), 1, 2);
  weight = ir_reshape(weight, shape_join(SHAPE(size_mul(groups, out), in), taps));
  return convolve_to(output, x, ir_reverse(weight, axes_range(2, count + 2)), spec);
}

// Each size n becomes (n - 1) * stride + reach + 1 - 2 * padding + output_padding.
static Value transposed(Call *c, Value x, Value weight, Convolution spec) {
  Shape output = ir_shape(x), extra = per_dimension(c, "output_padding", spec.strides.rank, 0);
  for (int d = 0; d < spec.strides.rank; d++) {
    Size stride = spec.strides.dims[d], *n = &output.dims[d + 2];
    REQUIRE_LE(c, size_add(extra.dims[d], 1), size_max(stride, spec.kernel_dilations.dims[d]),
               "the output padding must be smaller than the stride or the dilation");
    Size whole = size_add(size_mul(size_sub(*n, 1), stride), size_add(reach(weight, &spec, d), 1));
    *n = size_add(size_sub(whole, size_mul(spec.low.dims[d], 2)), extra.dims[d]);
    REQUIRE_LE(c, 0, *n, "the padding is larger than the output");
  }
  return transpose_to(output, x, weight, spec);
}

static Value convolution(Call *c) {
  Value x = arg_tensor(c, "input"), weight = arg_tensor(c, "weight"), bias = arg_tensor(c, "bias");
  bool unbatched = ir_rank(x) == ir_rank(weight) - 1;
  if (unbatched) x = ir_unsqueeze(x, 0);
  Convolution spec = read_spec(c, x, weight);
  if (failed(c)) return x;
  bool is_transposed = c->op->variant || arg_bool(c, "transposed");
  Value y = rounded_for_product(c, (is_transposed ? transposed : plain)(c, x, weight, spec));
  if (ir_present(bias)) {
    REQUIRE_EQ(c, ir_numel(bias), ir_dim(y, 1), "the bias needs one element for each channel");
    y = ir_add(y, ir_broadcast_in(bias, ir_shape(y), AXES(1)));
  }
  // PyTorch answers an input that has no channels with none.
  if (size_is(ir_dim(x, 1), 0)) y = ir_narrow(y, 1, size_of(0), size_of(0));
  return unbatched ? ir_squeeze(y, 0) : y;
}

// The input is [time, batch, channel] and the weight [time, input channel, output channel].
static Value conv_tbc(Call *c) {
  Shape pad = SHAPE(arg_size(c, "pad"));
  Convolution spec = {AXES(1, 2, 0), AXES(2, 1, 0), AXES(1, 2, 0), .low = pad, .high = pad};
  Value y = ir_convolution(arg_tensor(c, "self"), arg_tensor(c, "weight"), spec);
  return ir_add(rounded_for_product(c, y), arg_tensor(c, "bias"));
}

// ---- Gradients

// The output's gradient slides over x as a kernel would, and the sum runs over the batch. So batch
// and channels trade places, as do strides and dilations.
static Value weight_gradient(Shape weight, Value x, Value grad, Convolution spec) {
  Axes swapped = axes_join(AXES(1, 0), axes_range(2, weight.rank));
  return convolve_to(weight, x, grad,
                     (Convolution){swapped, swapped, swapped, .strides = spec.kernel_dilations,
                                   .low = spec.low, .high = spec.high,
                                   .kernel_dilations = spec.strides, .batch_groups = spec.groups});
}

static Value convolution_backward(Call *c) {
  Value x = arg_tensor(c, "input"), weight = arg_tensor(c, "weight");
  Value grad = arg_tensor(c, "grad_output");
  Convolution spec = read_spec(c, x, weight);
  if (failed(c)) return x;
  bool is_transposed = arg_bool(c, "transposed");
  Value y = (is_transposed ? transposed : plain)(c, x, weight, spec);
  require_gradient_shape(c, grad, ir_shape(y));
  Value dx = (is_transposed ? convolve_to : transpose_to)(ir_shape(x), grad, weight, spec);
  Value dw = is_transposed ? weight_gradient(ir_shape(weight), grad, x, spec)
                           : weight_gradient(ir_shape(weight), x, grad, spec);
  result_if_wanted(c, dx, c->dtype);
  result_if_wanted(c, dw, c->dtype);
  return result_if_wanted(c, ir_reduce(grad, axes_others(AXES(1), ir_rank(x)), &SUM), c->dtype);
}

const Op convolution_ops[] = {
    {"aten.convolution.default aten._convolution.default aten._convolution.deprecated", convolution,
     PROMOTE_SAME, REALS},
    {"aten._convolution_mode.default aten.conv1d.default aten.conv2d.default aten.conv3d.default "
     "aten.conv1d.padding aten.conv2d.padding aten.conv3d.padding",
     convolution, PROMOTE_SAME, NUMBERS},
    {"aten.conv_transpose1d.default aten.conv_transpose2d.input aten.conv_transpose3d.input",
     convolution, PROMOTE_SAME, NUMBERS, .variant = true},
    {"aten.conv_tbc.default", conv_tbc, PROMOTE_SAME, NUMBERS},
    {"aten.convolution_backward.default", convolution_backward, PROMOTE_SAME, FLOATS},
    {0},
};
