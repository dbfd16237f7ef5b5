// Padding. The amounts come in pairs, the last dimension's first, and negative ones crop.
#include "lower/rule.h"

typedef enum { REFLECT, REPLICATE, CIRCULAR, CONSTANT } Mode;  // As _pad_enum numbers them.

typedef struct {
  int first;        // The first dimension that has a pair.
  Shape low, high;  // For every dimension.
} Amounts;

static Amounts amounts_arg(Call *c, const char *name, Value x) {
  Shape pairs = arg_shape(c, name), none = shape_filled(ir_rank(x), 0);
  Amounts a = {ir_rank(x), none, none};
  if (pairs.rank % 2 || pairs.rank > 2 * ir_rank(x))
    invalid(c, "%s cannot be padded by %s: the amounts come in pairs, at most one for a dimension",
            ir_type_text(x), shape_text(c->b->arena, pairs));
  for (int i = 0; i < pairs.rank && !failed(c); i += 2) {
    a.low.dims[--a.first] = pairs.dims[i];
    a.high.dims[a.first] = pairs.dims[i + 1];
  }
  return a;
}

// Applies the amounts that are negative.
static Value cropped(Call *c, Value x, int dim, Size low, Size high) {
  Size start = size_max(size_sub(0, low), 0), end = size_add(ir_dim(x, dim), size_min(high, 0));
  REQUIRE_LE(c, start, end, "the padding crops more than dimension %d holds", dim);
  return ir_slice_dim(x, dim, start, end, size_of(1));
}

static Value pad_with_constant(Call *c, Value x) {
  Amounts a = amounts_arg(c, "1", x);
  Value fill = arg_given(c, "value") ? arg_element(c, "value", ir_dtype(x)) : ir_like(x, 0);
  for (int d = a.first; d < ir_rank(x); d++) {
    x = cropped(c, x, d, a.low.dims[d], a.high.dims[d]);
    a.low.dims[d] = size_max(a.low.dims[d], 0);
    a.high.dims[d] = size_max(a.high.dims[d], 0);
  }
  return ir_pad(x, fill, a.low, a.high, shape_filled(ir_rank(x), 0));
}

// ---- Padding with the tensor's own elements

// The `width` elements that go before `x`, or else after it.
static Value margin(Value x, int dim, Mode mode, Size width, bool before) {
  Size last = size_sub(ir_dim(x, dim), 1);
  if (mode == REFLECT)
    return ir_reverse(ir_narrow(x, dim, before ? size_of(1) : size_sub(last, width), width),
                      AXES(dim));
  if (mode == REPLICATE)
    return ir_broadcast(ir_narrow(x, dim, before ? size_of(0) : last, size_of(1)),
                        shape_with(ir_shape(x), dim, width));
  return ir_narrow(x, dim, before ? size_sub(ir_dim(x, dim), width) : size_of(0), width);
}

static Value extended(Value x, int dim, Mode mode, Size low, Size high) {
  return ir_concat(VALUES(margin(x, dim, mode, size_max(low, 0), true), x,
                          margin(x, dim, mode, size_max(high, 0), false)),
                   dim);
}

// A circle closes over what cropping leaves. The other modes also draw on what is cropped.
static Value pad_dim(Call *c, Value x, int dim, Mode mode, Size low, Size high) {
  Size widest = size_max(low, high);
  if (mode == CIRCULAR) {
    x = cropped(c, x, dim, low, high);
    REQUIRE_LE(c, widest, ir_dim(x, dim), "the padding wraps around dimension %d twice", dim);
    return extended(x, dim, mode, low, high);
  }
  if (mode == REFLECT)
    REQUIRE_LE(c, size_add(widest, 1), ir_dim(x, dim),
               "the padding must be smaller than dimension %d", dim);
  return cropped(c, extended(x, dim, mode, low, high), dim, low, high);
}

static void check_image(Call *c, Value x, Amounts a, Mode mode) {
  int padded = ir_rank(x) - a.first;
  if (padded < 1 || padded > 3 || a.first < 1 || a.first > 2)
    invalid(c, "this mode pads 1 to 3 dimensions that follow 1 or 2 others, not %d of %s", padded,
            ir_type_text(x));
  if (mode == CIRCULAR || failed(c)) return;
  if (ir_dtype_in(x, BOOLS)) invalid(c, "PyTorch does not define this operator for bool");
  if (shape_is_empty(shape_range(ir_shape(x), a.first - 1, ir_rank(x))))
    invalid(c, "only the batch of %s may be empty", ir_type_text(x));
}

static Value pad_in_mode(Call *c, Mode mode) {
  Value x = arg_tensor(c, "self");
  if (mode == CONSTANT) return pad_with_constant(c, x);
  if (arg_bool(c, "value")) return invalid(c, "only constant padding takes a value");
  Amounts a = amounts_arg(c, "1", x);
  check_image(c, x, a, mode);
  for (int d = a.first; d < ir_rank(x); d++)
    x = pad_dim(c, x, d, mode, a.low.dims[d], a.high.dims[d]);
  return x;
}

static Value pad_fixed_mode(Call *c) { return pad_in_mode(c, c->op->variant); }

static Value pad(Call *c) {
  return pad_in_mode(c, arg_choice(c, "mode", "reflect replicate circular constant"));
}

static Value pad_enum(Call *c) {
  int64_t mode = arg_int(c, "mode");
  if (mode < REFLECT || mode > CONSTANT) return invalid(c, "there is no such mode of padding");
  return pad_in_mode(c, (Mode)mode);
}

// Padding the positions themselves tells where each gradient came from.
static Value pad_backward(Call *c) {
  Value x = arg_tensor(c, "self"), grad = arg_tensor(c, "grad_output");
  Amounts a = amounts_arg(c, "padding", x);
  check_image(c, x, a, c->op->variant);
  for (int d = a.first; d < ir_rank(x); d++) {
    Value sources = pad_dim(c, ir_range(c->b, HLOW_INT64, ir_dim(x, d)), 0, c->op->variant,
                            a.low.dims[d], a.high.dims[d]);
    REQUIRE_EQ(c, ir_dim(grad, d), ir_numel(sources), "the gradient has the wrong size");
    Value zeros = ir_full(c->b, c->compute, shape_with(ir_shape(grad), d, ir_dim(x, d)), 0);
    grad = ir_scatter(zeros, AXES(d), &sources, ir_move_dim(grad, d, 0), ir_add);
  }
  return ir_broadcast(grad, ir_shape(x));
}

const Op padding_ops[] = {
    {"aten.pad.default", pad},
    {"aten._pad_enum.default", pad_enum},
    {"aten.constant_pad_nd.default", pad_fixed_mode, .variant = CONSTANT},
    {"aten._pad_circular.default", pad_fixed_mode, .variant = CIRCULAR},
    {"aten.reflection_pad1d.default aten.reflection_pad2d.default aten.reflection_pad3d.default",
     pad_fixed_mode, .variant = REFLECT},
    {"aten.replication_pad1d.default aten.replication_pad2d.default aten.replication_pad3d.default",
     pad_fixed_mode, .variant = REPLICATE},
    {"aten.reflection_pad1d_backward.default aten.reflection_pad2d_backward.default "
     "aten.reflection_pad3d_backward.default",
     pad_backward, PROMOTE_SAME, INEXACT, .variant = REFLECT},
    {"aten.replication_pad1d_backward.default aten.replication_pad2d_backward.default "
     "aten.replication_pad3d_backward.default",
     pad_backward, PROMOTE_SAME, INEXACT, .variant = REPLICATE},
    {0},
};
