// Sampling an image or a volume at the points of a grid, and making affine grids.
//
// Eager rounds every step of these to the tensors' dtype, even a 16-bit one, where that moves a
// point by a visible part of a pixel. The formulas therefore keep its order of operations.
#include "ir/nn.h"
#include "lower/ops/backward.h"

enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };

typedef struct {
  int64_t mode, padding;
  bool align_corners;
  int count;  // Of spatial dimensions.
} Sampler;

// ---- Coordinates

// From [-1, 1] to pixels.
static Value to_pixels(const Sampler *s, Value coordinate, Size size) {
  Value span = ir_size(coordinate.b, ir_dtype(coordinate), size_sub(size, s->align_corners));
  Value p = ir_mul(ir_rounded(ir_offset(coordinate, 1)), ir_scale(span, 0.5));
  return ir_rounded(s->align_corners ? p : ir_offset(p, -0.5));
}

// Mirrors at the outer pixels' centres if the corners are aligned, and otherwise at their edges.
// `flipped` tells where that was done an odd number of times.
static Value reflect(const Sampler *s, Value p, Size size, Value *flipped) {
  Value period = ir_size(p.b, ir_dtype(p), size_mul(size_sub(size, s->align_corners), 2));
  Value low = ir_like(p, s->align_corners ? 0 : -0.5), distance = ir_abs(ir_sub(p, low));
  Value extra = ir_sub(distance, ir_mul(ir_floor(ir_div(distance, ir_barrier(period))), period));
  *flipped = ir_ne(ir_lt(p, low), ir_gt(extra, ir_sub(period, extra)));
  return ir_add(ir_min(extra, ir_sub(period, extra)), low);
}

// Brings a position into the image, unless the padding is zeros. NaN goes to an image's first
// pixel, but to a volume's last.
static Value confine(const Sampler *s, Value p, Size size) {
  if (s->padding == ZEROS) return p;
  if (s->padding == REFLECTION) p = reflect(s, p, size, &(Value){0});
  Value first = ir_like(p, 0), last = ir_size(p.b, ir_dtype(p), size_sub(size, 1));
  return ir_select(ir_is_nan(p), s->count == 2 ? first : last, ir_clamp(p, first, last));
}

// ---- Taps

// The pixels that each point reads along one dimension. The first dimension counts them.
typedef struct {
  Value position, weight;
} Line;

static Value counting_from(Value first, int count) {
  first = widen(first);
  Shape shape = shape_insert(ir_shape(first), 0, size_of(count));
  return ir_add(first, ir_iota(first.b, ir_dtype(first), shape, 0));
}

// Keys' kernel with a = -3/4, at distances up to 1 and from 1 to 2.
static Value cubic_near(Value x) {
  return ir_offset(ir_mul(ir_mul(ir_offset(ir_scale(x, 1.25), -2.25), x), x), 1);
}
static Value cubic_far(Value x) { return ir_polynomial(x, (double[]){-0.75, 3.75, -6, 3}, 4); }

static Line line_at(const Sampler *s, Value coordinate, Size size) {
  Value p = to_pixels(s, coordinate, size), one = ir_like(p, 1);
  if (s->mode != CUBIC) p = confine(s, p, size);
  if (s->mode == NEAREST) return (Line){counting_from(ir_round(p), 1), ir_absent(p.b)};
  Value left = ir_floor(p), t = ir_sub(p, left);
  if (s->mode == LINEAR) {
    Value rest = s->count == 2 ? ir_sub(one, t) : ir_sub(ir_add(left, one), p);
    return (Line){counting_from(left, 2), ir_stack(VALUES(rest, t), 0)};
  }
  return (Line){confine(s, counting_from(ir_offset(widen(left), -1), 4), size),
                ir_stack(VALUES(cubic_far(ir_add(t, one)), cubic_near(t),
                                cubic_near(ir_sub(one, t)), cubic_far(ir_sub(ir_like(t, 2), t))),
                         0)};
}

// Gives the taps of spatial dimension d a dimension of their own, among one for each.
static Value crossed(const Sampler *s, Value taps, int d) {
  return ir_keep_dims(taps, axes_others(AXES(d), s->count));
}

// The sum over a short dimension, from its first element to its last.
static Value sum_in_order(Value x, int dim) {
  Value sum = ir_pick(x, dim, size_of(0));
  for (int k = 1; k < ir_dim(x, dim).value; k++) sum = ir_add(sum, ir_pick(x, dim, size_of(k)));
  return sum;
}

// Each point's value from its neighbours, whose shape is [taps..., batch, points..., channel].
static Value blend(const Sampler *s, const Line *lines, Value neighbours, Value inside) {
  if (s->mode == CUBIC) {
    for (int d = s->count - 1; d >= 0; d--)
      neighbours = sum_in_order(ir_mul(neighbours, ir_unsqueeze(lines[d].weight, -1)), d);
    return neighbours;
  }
  if (s->mode == LINEAR) {
    Value weight = ir_like(neighbours, 1);
    for (int d = s->count - 1; d >= 0; d--) weight = ir_mul(weight, crossed(s, lines[d].weight, d));
    // A point at infinity has NaN for weights, which only an image's kernel multiplies by.
    if (s->count == 3) weight = ir_select(inside, weight, ir_like(weight, 0));
    neighbours = ir_mul(neighbours, ir_unsqueeze(weight, -1));
  }
  Shape shape = ir_shape(neighbours), points = shape_range(shape, s->count, shape.rank);
  Size taps = shape_numel(shape_range(shape, 0, s->count));
  return sum_in_order(ir_reshape(neighbours, shape_insert(points, 0, taps)), 0);
}

// What each point reads.
typedef struct {
  Sampler sampler;
  Value coordinates[3];  // For each spatial dimension.
  Line lines[3];
  Value indices[4];  // Into the batch and the spatial dimensions.
  Value inside, neighbours;
} GridReading;

static bool read_pixels(Call *c, GridReading *r) {
  Value x = arg_tensor(c, "input"), grid = arg_tensor(c, "grid");
  Sampler s = {arg_int(c, "interpolation_mode"), arg_int(c, "padding_mode"),
               arg_bool(c, "align_corners"), ir_rank(x) - 2};
  if (s.count < 2 || s.count > 3 || ir_rank(grid) != ir_rank(x) ||
      size_eq(ir_dim(grid, -1), s.count) == NO || size_eq(ir_dim(grid, 0), ir_dim(x, 0)) == NO)
    invalid(c, "%s cannot be sampled at the grid %s", ir_type_text(x), ir_type_text(grid));
  if (s.mode < LINEAR || s.mode > CUBIC || s.padding < ZEROS || s.padding > REFLECTION)
    invalid(c, "the interpolation mode and the padding mode must be 0, 1 or 2");
  if (failed(c)) return false;
  // Tricubic sampling is the one kernel that widens.
  if (s.mode != CUBIC || s.count == 2) x = cast(x, c->dtype), grid = cast(grid, c->dtype);

  *r = (GridReading){s, .inside = ir_int(c->b, HLOW_BOOL, true)};
  r->indices[0] = ir_iota(c->b, HLOW_INT32, shape_range(ir_shape(grid), 0, s.count + 1), 0);
  for (int d = 0; d < s.count; d++) {
    Size size = ir_dim(x, d + 2);
    REQUIRE_LE(c, 1, size, "the input's spatial dimensions must not be empty");
    // The grid lists the last dimension's coordinate first.
    r->coordinates[d] = ir_pick(grid, s.count + 1, size_of(s.count - 1 - d));
    r->lines[d] = line_at(&s, r->coordinates[d], size);
    Value p = crossed(&s, r->lines[d].position, d), limit = ir_size(c->b, ir_dtype(p), size);
    r->inside = ir_and(r->inside, ir_and(ir_ge(p, ir_like(p, 0)), ir_lt(p, limit)));
    r->indices[d + 1] = ir_convert(p, HLOW_INT32);
  }
  Value pixels = ir_gather(x, axes_others(AXES(1), ir_rank(x)), r->indices);
  r->neighbours = ir_select(ir_unsqueeze(r->inside, -1), pixels, ir_like(x, 0));
  return true;
}

static Value grid_sampler(Call *c) {
  GridReading r;
  if (!read_pixels(c, &r)) return no_result(c);
  return ir_move_dim(blend(&r.sampler, r.lines, r.neighbours, r.inside), -1, 1);
}

// ---- Gradients

// The derivative of `confine`. A point on the border counts as outside.
static Value confined_slope(const Sampler *s, Value p, Size size) {
  Value one = ir_like(p, 1), flipped = ir_int(p.b, HLOW_BOOL, false);
  if (s->padding == ZEROS) return one;
  if (s->padding == REFLECTION) p = reflect(s, p, size, &flipped);
  Value last = ir_size(p.b, ir_dtype(p), size_sub(size, 1));
  return ir_select(ir_and(ir_gt(p, ir_like(p, 0)), ir_lt(p, last)),
                   ir_select(flipped, ir_neg(one), one), ir_like(p, 0));
}

static Value cubic_near_slope(Value x) { return ir_polynomial(x, (double[]){3.75, -4.5, 0}, 3); }
static Value cubic_far_slope(Value x) { return ir_polynomial(x, (double[]){-2.25, 7.5, -6}, 3); }

// The derivatives of a line's weights by its coordinate.
static Value weight_slopes(const Sampler *s, Value coordinate, Size size) {
  Value p = to_pixels(s, coordinate, size), t = widen(ir_sub(p, ir_floor(p))), slopes;
  if (s->mode == LINEAR) {
    Value slope = ir_broadcast(widen(confined_slope(s, p, size)), ir_shape(p));
    slopes = ir_stack(VALUES(ir_neg(slope), slope), 0);
  } else {
    slopes = ir_stack(VALUES(cubic_far_slope(ir_offset(t, 1)), cubic_near_slope(t),
                             ir_neg(cubic_near_slope(ir_sub(ir_like(t, 1), t))),
                             ir_neg(cubic_far_slope(ir_sub(ir_like(t, 2), t)))),
                      0);
  }
  return ir_mul(slopes, ir_scale(ir_size(p.b, ir_dtype(t), size_sub(size, s->align_corners)), 0.5));
}

// x times the weights of all lines but the one `skipped`.
static Value weighted(const GridReading *r, Value x, int skipped) {
  for (int d = 0; d < r->sampler.count && r->sampler.mode != NEAREST; d++)
    if (d != skipped) x = ir_mul(x, crossed(&r->sampler, widen(r->lines[d].weight), d));
  return x;
}

static Value grid_gradient(const GridReading *r, Value grad, Shape image) {
  const Sampler *s = &r->sampler;
  Value pulls = ir_mul(widen(r->neighbours), grad), parts[3];
  pulls = ir_reduce(pulls, AXES(ir_rank(pulls) - 1), &SUM);
  for (int d = 0; d < s->count; d++) {
    Value slopes = crossed(s, weight_slopes(s, r->coordinates[d], image.dims[d + 2]), d);
    parts[s->count - 1 - d] =
        ir_reduce(weighted(r, ir_mul(pulls, slopes), d), axes_range(0, s->count), &SUM);
  }
  return ir_stack(parts, s->count, s->count + 1);
}

static Value grid_sampler_backward(Call *c) {
  GridReading r;
  if (!read_pixels(c, &r)) return no_result(c);
  Value x = arg_tensor(c, "input"), grid = arg_tensor(c, "grid"), grad = arg_tensor(c, "0");
  Shape points = shape_range(ir_shape(grid), 0, ir_rank(grid) - 1);
  require_gradient_shape(c, grad, shape_insert(points, 1, ir_dim(x, 1)));
  grad = ir_move_dim(grad, 1, -1);
  // A scatter drops what is sent to no image of the batch.
  r.indices[0] = ir_select(r.inside, r.indices[0], ir_like(r.indices[0], -1));
  Value shares = ir_mul(ir_unsqueeze(weighted(&r, ir_like(x, 1), -1), -1), grad);
  Axes located = axes_others(AXES(1), ir_rank(x));
  result_if_wanted(c, ir_scatter(ir_full_like(x, 0), located, r.indices, shares, ir_add), c->dtype);
  return result(
      c, r.sampler.mode == NEAREST ? ir_full_like(grid, 0) : grid_gradient(&r, grad, ir_shape(x)));
}

// ---- Affine grids

// The coordinates of the pixels' centres.
static Value centres(Call *c, Size count) {
  if (size_le(count, 1) == YES) return ir_full(c->b, c->dtype, SHAPE(count), 0);
  Value line = aten(c, "aten.linspace.default",
                    ARGS(as_int(c, -1), as_int(c, 1), as_size(c, count), as_dtype(c->dtype)));
  if (arg_bool(c, "align_corners")) return line;
  line = aten(c, "aten.mul.Scalar", ARGS(as_tensor(line), as_size(c, size_sub(count, 1))));
  return aten(c, "aten.div.Scalar", ARGS(as_tensor(line), as_size(c, count)));
}

// (x, y, 1) or (x, y, z, 1) for each pixel, along a last dimension.
static Value homogeneous_grid(Call *c) {
  Shape size = arg_shape(c, "size"), pixels = shape_range(size, 2, size.rank);
  if (size.rank != 4 && size.rank != 5) return invalid(c, "'size' needs 4 or 5 items");
  Value columns[4];
  for (int i = 0, d = pixels.rank - 1; d >= 0; i++, d--)
    columns[i] = ir_broadcast_in(centres(c, pixels.dims[d]), pixels, AXES(d));
  columns[pixels.rank] = ir_full(c->b, c->dtype, pixels, 1);
  return widen(ir_stack(columns, pixels.rank + 1, pixels.rank));
}

static Value affine_grid(Call *c) {
  Value theta = arg_tensor(c, "theta"), base = homogeneous_grid(c);
  int count = ir_rank(base) - 1;
  Shape expected = SHAPE(arg_shape(c, "size").dims[0], size_of(count), size_of(count + 1));
  if (shape_eq(ir_shape(theta), expected) == NO)
    return invalid(c, "'theta' must have the shape %s", shape_text(c->b->arena, expected));
  Value grid = ir_dot(base, theta, (DotDims){.lhs_contract = AXES(count), .rhs_contract = AXES(2)});
  return ir_move_dim(grid, count, 0);
}

static Value affine_grid_backward(Call *c) {
  Value base = homogeneous_grid(c);
  int count = ir_rank(base) - 1;
  DotDims pixels = {.lhs_contract = axes_range(1, count + 1), .rhs_contract = axes_range(0, count)};
  return ir_dot(arg_tensor(c, "grad"), base, pixels);
}

const Op grid_sampling_ops[] = {
    {"aten.grid_sampler.default aten.grid_sampler_2d.default aten.grid_sampler_3d.default "
     "aten._grid_sampler_2d_cpu_fallback.default",
     grid_sampler, PROMOTE_SAME, FLOATS},
    {"aten.grid_sampler_2d_backward.default aten.grid_sampler_3d_backward.default "
     "aten._grid_sampler_2d_cpu_fallback_backward.default",
     grid_sampler_backward, PROMOTE_SAME, FLOATS},
    {"aten.affine_grid_generator.default", affine_grid, PROMOTE_SAME, NUMBERS},
    {"aten.affine_grid_generator_backward.default", affine_grid_backward, PROMOTE_SAME, INEXACT},
    {0},
};
