// Cutting an image into sliding patches, and adding patches back together: F.unfold and F.fold.
#include "lower/rule.h"

typedef struct {
  Shape padding, padded;
  Shape shape;        // [kernel height, kernel width, patches down, patches across]
  Value position[2];  // The row and the column in the padded image, for each element of `shape`.
} Patches;

static Patches patches_of(Call *c, Shape image) {
  Shape kernel = arg_spatial(c, "kernel_size", 2), stride = arg_spatial(c, "stride", 2);
  Shape dilation = arg_spatial(c, "dilation", 2);
  Patches p = {.padding = arg_spatial(c, "padding", 2), .shape = kernel};
  for (int d = 0; d < 2; d++) {
    REQUIRE_LE(c, 1, size_min(kernel.dims[d], size_min(stride.dims[d], dilation.dims[d])),
               "the kernel size, the stride and the dilation must be positive");
    REQUIRE_LE(c, 0, p.padding.dims[d], "the padding must not be negative");
    shape_push(&p.padded, size_add(image.dims[d], size_mul(p.padding.dims[d], 2)));
    Size count =
        ir_window_count(c->b, p.padded.dims[d], kernel.dims[d], stride.dims[d], dilation.dims[d]);
    REQUIRE_LE(c, 1, count, "the kernel is larger than the padded image");
    shape_push(&p.shape, count);
  }
  for (int d = 0; d < 2; d++) {
    Value tap = ir_iota(c->b, HLOW_INT64, p.shape, d);
    Value patch = ir_iota(c->b, HLOW_INT64, p.shape, d + 2);
    p.position[d] = ir_add(ir_mul(tap, ir_size(c->b, HLOW_INT64, dilation.dims[d])),
                           ir_mul(patch, ir_size(c->b, HLOW_INT64, stride.dims[d])));
  }
  return p;
}

static Value im2col(Call *c) {
  Value x = arg_tensor(c, "self");
  int row = ir_rank(x) - 2;
  if (row != 1 && row != 2) return invalid(c, "%s is not an image", ir_type_text(x));
  Patches p = patches_of(c, shape_range(ir_shape(x), row, row + 2));
  for (int d = 0; d < 2; d++)
    x = ir_pad_dim(x, ir_like(x, 0), row + d, p.padding.dims[d], p.padding.dims[d]);
  Value columns = ir_gather(x, AXES(row, row + 1), p.position);
  columns = ir_transpose(columns, axes_join(axes_range(4, 4 + row), axes_range(0, 4)));
  Size height = size_mul(ir_dim(x, row - 1), shape_numel(shape_range(p.shape, 0, 2)));
  Shape matrix = SHAPE(height, shape_numel(shape_range(p.shape, 2, 4)));
  return ir_reshape(columns, shape_join(shape_range(ir_shape(x), 0, row - 1), matrix));
}

// Overlaps add up in the tensor's own dtype and in the kernel's order, as in eager.
static Value col2im(Call *c) {
  Value x = arg_tensor(c, "self");
  Shape image = arg_spatial(c, "output_size", 2);
  Patches p = patches_of(c, image);
  int row = ir_rank(x) - 1;
  Size taps = shape_numel(shape_range(p.shape, 0, 2));
  if ((row != 1 && row != 2) || size_eq(size_mod(ir_dim(x, -2), taps), 0) == NO ||
      size_eq(ir_dim(x, -1), shape_numel(shape_range(p.shape, 2, 4))) == NO)
    return invalid(c, "%s does not hold the patches of an image of size %s", ir_type_text(x),
                   shape_text(c->b->arena, image));
  Shape planes = shape_range(ir_shape(x), 0, row - 1);
  shape_push(&planes, size_div(ir_dim(x, -2), taps));
  x = ir_reshape(x, shape_join(planes, p.shape));
  x = ir_transpose(x, axes_join(axes_range(row, row + 4), axes_range(0, row)));
  Value y = ir_scatter(ir_full(c->b, c->dtype, shape_join(planes, p.padded), 0), AXES(row, row + 1),
                       p.position, x, ir_add);
  for (int d = 0; d < 2; d++) y = ir_narrow(y, row + d, p.padding.dims[d], image.dims[d]);
  return y;
}

const Op patches_ops[] = {
    {"aten.im2col.default", im2col, PROMOTE_NONE, BOOLS | INEXACT},
    {"aten.col2im.default", col2im, PROMOTE_NONE, BOOLS | INEXACT},
    {0},
};
