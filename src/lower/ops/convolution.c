// Convolution in one to three dimensions, plain and transposed.
#include "lower/rule.h"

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

static Value plain(Call *c, Value x, Value weight, Convolution spec) {
  int count = spec.strides.rank;
  bool named = arg_named(c, "padding")->kind == ARG_STRING;
  bool same = named && arg_choice(c, "padding", "valid same");
  spec.low = spec.high = named ? shape_filled(count, 0) : per_dimension(c, "padding", count, 0);
  for (int d = 0; d < count; d++) {
    Size span = reach(weight, &spec, d);
    if (same) {
      REQUIRE_EQ(c, spec.strides.dims[d], 1, "padding='same' needs a stride of 1");
      spec.low.dims[d] = size_div(span, 2);
      spec.high.dims[d] = size_sub(span, spec.low.dims[d]);
    }
    Size padded = size_add(ir_dim(x, d + 2), size_add(spec.low.dims[d], spec.high.dims[d]));
    REQUIRE_LE(c, size_add(span, 1), padded, "the kernel is larger than the padded input");
  }
  return ir_convolution(x, weight, spec);
}

// A plain convolution of the spread-out input with the flipped kernel, whose channels trade places
// within each group.
static Value transposed(Call *c, Value x, Value weight, Convolution spec) {
  int count = spec.strides.rank;
  Shape padding = per_dimension(c, "padding", count, 0);
  Shape extra = per_dimension(c, "output_padding", count, 0);
  spec.low = spec.high = padding;
  for (int d = 0; d < count; d++) {
    spec.low.dims[d] = size_sub(reach(weight, &spec, d), padding.dims[d]);
    spec.high.dims[d] = size_add(spec.low.dims[d], extra.dims[d]);
  }
  spec.input_dilations = spec.strides;
  spec.strides = (Shape){0};
  Shape taps = shape_range(ir_shape(weight), 2, count + 2);
  Size groups = size_of(spec.groups), in = size_div(ir_dim(weight, 0), groups),
       out = ir_dim(weight, 1);
  weight = ir_swap_dims(ir_reshape(weight, shape_join(SHAPE(groups, in, out), taps)), 1, 2);
  weight = ir_reshape(weight, shape_join(SHAPE(size_mul(groups, out), in), taps));
  return ir_convolution(x, ir_reverse(weight, axes_range(2, count + 2)), spec);
}

static Value convolution(Call *c) {
  Value x = arg_tensor(c, "input"), weight = arg_tensor(c, "weight"), bias = arg_tensor(c, "bias");
  int count = ir_rank(weight) - 2;
  bool unbatched = ir_rank(x) == count + 1;
  Convolution spec = {.strides = per_dimension(c, "stride", count, 1),
                      .kernel_dilations = per_dimension(c, "dilation", count, 1),
                      .groups = arg_int(c, "groups")};
  if (count < 1 || spec.groups < 1 || (!unbatched && ir_rank(x) != count + 2))
    return invalid(c, "%s cannot be convolved with %s in %jd group(s)", ir_type_text(x),
                   ir_type_text(weight), (intmax_t)spec.groups);
  if (unbatched) x = ir_unsqueeze(x, 0);
  bool is_transposed = c->op->variant || arg_bool(c, "transposed");
  Value y = (is_transposed ? transposed : plain)(c, x, weight, spec);
  if (ir_present(bias)) y = ir_add(y, ir_broadcast_in(bias, ir_shape(y), AXES(1)));
  return unbatched ? ir_squeeze(y, 0) : y;
}

const Op convolution_ops[] = {
    {"aten.convolution.default aten._convolution.default aten.conv1d.default aten.conv2d.default "
     "aten.conv3d.default aten.conv1d.padding aten.conv2d.padding aten.conv3d.padding",
     convolution, PROMOTE_SAME, NUMBERS},
    {"aten.conv_transpose1d.default aten.conv_transpose2d.input aten.conv_transpose3d.input",
     convolution, PROMOTE_SAME, NUMBERS, .variant = true},
    {0},
};
