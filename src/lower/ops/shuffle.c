// Copies with the same elements in another order.
#include "lower/rule.h"

static Value flip(Call *c) {
  Value x = arg_tensor(c, "0");
  return ir_reverse(x, arg_dims(c, "dims", ir_rank(x)));
}

static Value flip_one(Call *c) {
  Value x = arg_tensor(c, "self");
  int dim = c->op->variant;
  if (ir_rank(x) <= dim) return invalid(c, "%s has no dimension %d to flip", ir_type_text(x), dim);
  return ir_reverse(x, AXES(dim));
}

static Value rolled(Value x, int dim, Size shift) {
  Size n = ir_dim(x, dim), tail = size_mod(shift, size_max(n, 1)), head = size_sub(n, tail);
  return ir_concat(VALUES(ir_narrow(x, dim, head, tail), ir_narrow(x, dim, size_of(0), head)), dim);
}

static Value roll(Call *c) {
  Value x = arg_tensor(c, "self");
  Args shifts = arg_list(c, "shifts"), dims = arg_list(c, "dims");
  if (shifts.count != (dims.count ? dims.count : 1))
    return invalid(c, "roll needs one shift for each dimension");
  if (!dims.count) return ir_reshape(rolled(ir_flatten(x), 0, to_size(c, shifts.at)), ir_shape(x));
  for (int i = 0; i < dims.count; i++)
    x = rolled(x, wrap_dim(c, to_int(c, &dims.at[i]), ir_rank(x)), to_size(c, &shifts.at[i]));
  return x;
}

static Value rot90(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes plane = arg_dims(c, "dims", ir_rank(x));
  if (plane.count != 2) return invalid(c, "a rotation needs two dimensions");
  int from = plane.at[0], to = plane.at[1], turns = (int)(arg_int(c, "k") & 3);
  if (turns % 2 == 0) return turns ? ir_reverse(x, plane) : x;
  return ir_swap_dims(ir_reverse(x, AXES(turns == 1 ? to : from)), from, to);
}

// Splits the last three dimensions into `parts`, reorders those and merges them into `merged`.
static Value regrouped(Value x, Shape parts, Axes order, Shape merged) {
  Shape batch = shape_range(ir_shape(x), 0, ir_rank(x) - 3);
  for (int i = 0; i < order.count; i++) order.at[i] += batch.rank;
  x = ir_reshape(x, shape_join(batch, parts));
  x = ir_transpose(x, axes_join(axes_range(0, batch.rank), order));
  return ir_reshape(x, shape_join(batch, merged));
}

static Size divided(Call *c, Size size, Size factor, const char *what) {
  Arena *arena = c->b->arena;
  REQUIRE_EQ(c, size_mod(size, factor), 0, "the %s, %s, must be divisible by %s", what,
             size_text(arena, size), size_text(arena, factor));
  return size_div(size, factor);
}

static Size factor_arg(Call *c, Value x) {
  if (ir_rank(x) < 3) invalid(c, "%s must have at least 3 dimensions", ir_type_text(x));
  Size factor = arg_size(c, "1");
  REQUIRE_LE(c, 1, factor, "the factor must be positive");
  return factor;
}

// [C r r, H, W] to [C, H r, W r]
static Value pixel_shuffle(Call *c) {
  Value x = arg_tensor(c, "self");
  Size r = factor_arg(c, x), h = ir_dim(x, -2), w = ir_dim(x, -1);
  Size channels = divided(c, ir_dim(x, -3), size_mul(r, r), "number of channels");
  if (failed(c)) return x;
  return regrouped(x, SHAPE(channels, r, r, h, w), AXES(0, 3, 1, 4, 2),
                   SHAPE(channels, size_mul(h, r), size_mul(w, r)));
}

// [C, H r, W r] to [C r r, H, W]
static Value pixel_unshuffle(Call *c) {
  Value x = arg_tensor(c, "self");
  Size r = factor_arg(c, x), channels = ir_dim(x, -3);
  Size h = divided(c, ir_dim(x, -2), r, "height"), w = divided(c, ir_dim(x, -1), r, "width");
  if (failed(c)) return x;
  return regrouped(x, SHAPE(channels, h, r, w, r), AXES(0, 2, 4, 1, 3),
                   SHAPE(size_mul(channels, size_mul(r, r)), h, w));
}

static Value channel_shuffle(Call *c) {
  Value x = arg_tensor(c, "self");
  Size groups = factor_arg(c, x), members = divided(c, ir_dim(x, 1), groups, "number of channels");
  Shape grouped = shape_insert(shape_with(ir_shape(x), 1, members), 1, groups);
  return ir_reshape(ir_swap_dims(ir_reshape(x, grouped), 1, 2), ir_shape(x));
}

const Op shuffle_ops[] = {
    {"aten.flip.default prims.rev.default", flip},
    {"aten.flipud.default", flip_one, .variant = 0},
    {"aten.fliplr.default", flip_one, .variant = 1},
    {"aten.roll.default", roll},
    {"aten.rot90.default", rot90},
    {"aten.pixel_shuffle.default", pixel_shuffle},
    {"aten.pixel_unshuffle.default", pixel_unshuffle},
    {"aten.channel_shuffle.default aten.native_channel_shuffle.default", channel_shuffle},
    {0},
};
