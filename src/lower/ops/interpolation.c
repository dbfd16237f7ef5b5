// Resizing images, one dimension at a time from the last. A row's variant is its Filter.
#include <math.h>

#include "lower/math/taps.h"
#include "lower/ops/backward.h"
#include "size/layout.h"

// The scale that the caller gave for dimension `dim` of `rank`, or else 0.
static double given_scale(Call *c, int dim, int rank) {
  Args factors = arg_list(c, "scale_factors");
  if (factors.count == rank - 2) return to_float(c, &factors.at[dim - 2]);
  const char *names[] = {"scales_w", "scales_h", "scales_d"};
  const char *name = rank == 3 ? "scales" : names[rank - 1 - dim];
  return arg_given(c, name) ? fmax(arg_float(c, name), 0) : 0;
}

// floor(size * scale)
static Size scaled_size(Call *c, Size size, double scale) {
  if (!(scale > 0 && scale < INT32_MAX)) return size_of(0);
  if (scale == floor(scale)) return size_mul(size, (int64_t)scale);
  if (size_is_constant(size)) return size_of((int64_t)fmin((double)size.value * scale, 0x1p62));
  enum { EXACT = 1024 };  // A product with so few binary digits is not rounded.
  if (scale * EXACT == floor(scale * EXACT))
    return size_div(size_mul(size, (int64_t)(scale * EXACT)), EXACT);
  Value scaled = ir_floor(ir_scale(ir_size(c->b, HLOW_FLOAT64, size), scale));
  return size_up_to(c, ir_convert(scaled, HLOW_INT64),
                    size_ceil_div(size_mul(size, (int64_t)ceil(scale * EXACT)), EXACT));
}

static Shape resized_shape(Call *c, Shape from) {
  Shape sizes = arg_shape(c, "output_size");
  int factors = arg_list(c, "scale_factors").count;
  if (from.rank < 3 || from.rank > 5 || (sizes.rank && factors) ||
      sizes.rank + factors != from.rank - 2)
    invalid(c, "resizing %s needs either a size or a scale for each spatial dimension",
            shape_text(c->b->arena, from));
  for (int d = 2; d < from.rank && !failed(c); d++) {
    if (factors) shape_push(&sizes, scaled_size(c, from.dims[d], given_scale(c, d, from.rank)));
    REQUIRE_LE(c, 1, size_min(from.dims[d], sizes.dims[d - 2]),
               "the input's and the output's sizes must be positive");
  }
  return shape_join(shape_range(from, 0, 2), sizes);
}

static bool varies_along(Shape from, Shape to, int dim) {
  return !shape_is_constant(SHAPE(from.dims[dim], to.dims[dim]));
}

static Resize resize_along(Call *c, Shape from, Shape to, int dim) {
  Resize r = {c->op->variant, from.dims[dim].value, to.dims[dim].value,
              given_scale(c, dim, from.rank), arg_bool(c, "align_corners")};
  bool fixed_point = c->dtype == HLOW_UINT8 && r.filter >= FILTER_LINEAR;
  if (fixed_point || r.filter > FILTER_CUBIC) {
    constant_from(c, from.dims[dim]);
    constant_from(c, to.dims[dim]);
  }
  bool precise = c->dtype == HLOW_FLOAT64 || fixed_point || r.filter == FILTER_AREA;
  r.coordinates = r.weights = precise ? HLOW_FLOAT64 : HLOW_FLOAT32;
  if (r.filter == FILTER_AREA && !fixed_point) r.weights = HLOW_FLOAT32;  // Even for float64.
  for (int d = 2; d < from.rank && r.filter == FILTER_AREA; d++)
    if (size_lt(from.dims[d], to.dims[d]) == YES || given_scale(c, d, from.rank) > 1)
      r.filter = FILTER_AREA_GROWING;
  return r;
}

static TapTables tables_for(Call *c, Resize r, Shape from, Shape to, int dim, DType dtype) {
  if (failed(c)) return taps_constant(c->b, &(Taps){0}, dtype);
  if (varies_along(from, to, dim))
    return taps_computed(c->b, &r, from.dims[dim], to.dims[dim], dtype);
  Taps taps = taps_for(c->b, &r);
  return taps_constant(c->b, &taps, dtype);
}

// Eager has a second kernel for nearest and linear resizing, which it takes for small outputs and
// for channels-last inputs.
enum { SMALL_SIDES = 128 };
static Truth is_small_image(Shape to) {
  return to.rank == 4 ? size_le(size_add(to.dims[2], to.dims[3]), SMALL_SIDES) : NO;
}

static bool has_many_channels(Shape to) { return to.rank > 3 && size_le(to.dims[1], 3) != YES; }

// A bool, which is a constant unless the sizes leave it open.
static Value takes_second_kernel(Call *c, Shape to) {
  const Tensor *t = arg_alias(c, "0");
  bool by_layout = has_many_channels(to) && layout_matches(tensor_shape(t), tensor_strides(t),
                                                           layout_channels_last(to.rank));
  if (by_layout || is_small_image(to) != UNKNOWN)
    return ir_int(c->b, HLOW_BOOL, by_layout || is_small_image(to) == YES);
  Value sides = ir_size(c->b, HLOW_INT64, size_add(to.dims[2], to.dims[3]));
  return ir_le(sides, ir_like(sides, SMALL_SIDES));
}

// ---- Nearest neighbours

// How often each input appears if that is one power of two, whose reciprocal is exact. Else 0.
static int64_t repeats(Size inputs, Size outputs, double scale) {
  for (int64_t times = 1; times <= 64; times *= 2)
    if (size_is(outputs, size_mul(inputs, times)) && (scale == 0 || scale == (double)times))
      return times;
  return 0;
}

// The second kernel finds positions in float32, and ignores the scale if the size stays or doubles.
static TapTables in_second_kernel(Call *c, Resize r, Shape from, Shape to, int dim, DType dtype) {
  r.coordinates = HLOW_FLOAT32;
  TapTables scaled = tables_for(c, r, from, to, dim, dtype);
  if (r.filter != FILTER_NEAREST || r.scale == 0) return scaled;
  Value inputs = ir_size(c->b, HLOW_INT64, from.dims[dim]),
        outputs = ir_size(c->b, HLOW_INT64, to.dims[dim]);
  Value ignores_scale = ir_or(ir_eq(outputs, inputs), ir_eq(outputs, ir_add(inputs, inputs)));
  r.scale = 0;
  scaled.index =
      ir_select(ignores_scale, tables_for(c, r, from, to, dim, dtype).index, scaled.index);
  return scaled;
}

// Where the two kernels take different pixels, whatever chooses between them decides the answer.
static Value nearest_pixels(Call *c, Shape from, Shape to, int dim) {
  Resize r = resize_along(c, from, to, dim);
  Value first = tables_for(c, r, from, to, dim, HLOW_FLOAT32).index;
  Value second = in_second_kernel(c, r, from, to, dim, HLOW_FLOAT32).index;
  if (!ir_same(first, second) && is_small_image(to) != YES && has_many_channels(to))
    depend_on_layout(c, arg_alias(c, "0"));
  return ir_flatten(ir_select(takes_second_kernel(c, to), second, first));
}

static Value nearest_along(Call *c, Value x, Shape to, int dim) {
  Shape from = ir_shape(x);
  int64_t times = repeats(from.dims[dim], to.dims[dim], given_scale(c, dim, from.rank));
  if (times) {
    Value copies = ir_broadcast(ir_unsqueeze(x, dim + 1), shape_insert(from, dim + 1, SIZE(times)));
    return ir_reshape(copies, shape_with(from, dim, to.dims[dim]));
  }
  return ir_take(x, dim, nearest_pixels(c, from, to, dim));
}

static Value nearest(Call *c) {
  Value x = arg_tensor(c, "0");
  Shape to = resized_shape(c, ir_shape(x));
  for (int d = to.rank - 1; d >= 2 && !failed(c); d--) x = nearest_along(c, x, to, d);
  return x;
}

// ---- Weighted sums

// Bytes are multiplied by integer weights, and rounded back to bytes after each dimension.
static Value resize_bytes(Value x, int dim, Taps taps) {
  int bits = taps_to_fixed_point(&taps);
  Value sum = taps_apply(ir_convert(x, HLOW_INT32), dim, taps_constant(x.b, &taps, HLOW_INT32));
  Value y =
      ir_shift_right_signed(ir_add(sum, ir_int_like(sum, (1 << bits) / 2)), ir_like(sum, bits));
  return ir_convert(ir_clamp(y, ir_like(y, 0), ir_like(y, UINT8_MAX)), HLOW_UINT8);
}

static Value interpolate(Call *c) {
  Value x = arg_tensor(c, "0");
  Shape from = ir_shape(x), to = resized_shape(c, from);
  bool bytes = c->dtype == HLOW_UINT8;
  if (dtype_in(c->dtype, INTEGERS) && !(bytes && from.rank == 4))
    return invalid(c, "PyTorch does not define this operator for %s", hlow_dtype_name(c->dtype));
  for (int d = to.rank - 1; d >= 2 && !failed(c); d--) {
    Resize r = resize_along(c, from, to, d);
    // Eager's separable kernels pass over a dimension that keeps its size, whatever the scale.
    bool separable = bytes || r.filter > FILTER_CUBIC;
    if (separable && r.inputs == r.outputs && r.filter != FILTER_AREA_GROWING) continue;
    if (bytes) {
      x = resize_bytes(x, d, taps_for(c->b, &r));
      continue;
    }
    TapTables taps = tables_for(c, r, from, to, d, ir_dtype(x));
    if (!separable) {  // Only the second kernel keeps its weights wider than the image.
      r.weights = c->dtype;
      Value keeps =
          r.filter == FILTER_LINEAR ? takes_second_kernel(c, to) : ir_int(c->b, HLOW_BOOL, false);
      taps.weight =
          ir_select(keeps, taps.weight, tables_for(c, r, from, to, d, ir_dtype(x)).weight);
    }
    x = taps_apply(x, d, taps);
  }
  return x;
}

static Value resize_backward(Call *c) {
  Value grad = arg_tensor(c, "grad_output");
  Shape from = arg_shape(c, "input_size"), to = resized_shape(c, from);
  require_gradient_shape(c, grad, to);
  for (int d = 2; d < to.rank && !failed(c); d++) {
    Resize r = resize_along(c, from, to, d);
    TapTables taps = (r.filter <= FILTER_NEAREST_EXACT ? in_second_kernel : tables_for)(
        c, r, from, to, d, ir_dtype(grad));
    grad = taps_spread(grad, d, taps, from.dims[d]);
  }
  return grad;
}

const Op interpolation_ops[] = {
    {"aten.upsample_nearest1d.default aten.upsample_nearest1d.vec aten.upsample_nearest2d.default "
     "aten.upsample_nearest2d.vec aten.upsample_nearest3d.default aten.upsample_nearest3d.vec",
     nearest, PROMOTE_NONE, FLOATS | UNSIGNED, .variant = FILTER_NEAREST},
    {"aten._upsample_nearest_exact1d.default aten._upsample_nearest_exact1d.vec "
     "aten._upsample_nearest_exact2d.default aten._upsample_nearest_exact2d.vec "
     "aten._upsample_nearest_exact3d.default aten._upsample_nearest_exact3d.vec",
     nearest, PROMOTE_NONE, FLOATS | UNSIGNED, .variant = FILTER_NEAREST_EXACT},
    {"aten.upsample_linear1d.default aten.upsample_linear1d.vec aten.upsample_bilinear2d.default "
     "aten.upsample_bilinear2d.vec aten.upsample_trilinear3d.default aten.upsample_trilinear3d.vec",
     interpolate, PROMOTE_SAME, REALS, .variant = FILTER_LINEAR},
    {"aten.upsample_bicubic2d.default aten.upsample_bicubic2d.vec", interpolate, PROMOTE_SAME,
     REALS, .variant = FILTER_CUBIC},
    {"aten._upsample_bilinear2d_aa.default aten._upsample_bilinear2d_aa.vec", interpolate,
     PROMOTE_SAME, REALS, .variant = FILTER_SMOOTH_LINEAR},
    {"aten._upsample_bicubic2d_aa.default aten._upsample_bicubic2d_aa.vec", interpolate,
     PROMOTE_SAME, REALS, .variant = FILTER_SMOOTH_CUBIC},
    {"aten._upsample_lanczos2d_aa.default aten._upsample_lanczos2d_aa.vec", interpolate,
     PROMOTE_SAME, REALS, .variant = FILTER_LANCZOS},
    {"aten._upsample_inter_area2d.default aten._upsample_inter_area2d.vec", interpolate,
     PROMOTE_SAME, REALS, .variant = FILTER_AREA},

    {"aten.upsample_nearest1d_backward.default aten.upsample_nearest2d_backward.default "
     "aten.upsample_nearest3d_backward.default",
     resize_backward, PROMOTE_SAME, FLOATS, .variant = FILTER_NEAREST},
    {"aten._upsample_nearest_exact1d_backward.default "
     "aten._upsample_nearest_exact2d_backward.default "
     "aten._upsample_nearest_exact3d_backward.default",
     resize_backward, PROMOTE_SAME, FLOATS, .variant = FILTER_NEAREST_EXACT},
    {"aten.upsample_linear1d_backward.default aten.upsample_bilinear2d_backward.default "
     "aten.upsample_trilinear3d_backward.default",
     resize_backward, PROMOTE_SAME, FLOATS, .variant = FILTER_LINEAR},
    {"aten.upsample_bicubic2d_backward.default", resize_backward, PROMOTE_SAME, FLOATS,
     .variant = FILTER_CUBIC},
    {"aten._upsample_bilinear2d_aa_backward.default", resize_backward, PROMOTE_SAME, FLOATS,
     .variant = FILTER_SMOOTH_LINEAR},
    {"aten._upsample_bicubic2d_aa_backward.default", resize_backward, PROMOTE_SAME, FLOATS,
     .variant = FILTER_SMOOTH_CUBIC},
    {"aten._upsample_lanczos2d_aa_backward.default", resize_backward, PROMOTE_SAME, FLOATS,
     .variant = FILTER_LANCZOS},
    {0},
};
