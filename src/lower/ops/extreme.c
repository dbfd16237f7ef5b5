// The largest and smallest elements, and where they are. NaN beats every number, in both
// directions.
#include "lower/ops/gather.h"
#include "lower/ops/reduction.h"

static Value extreme_of(Call *c, const Monoid *monoid) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  require_elements(c, x, dims);
  return maybe_keep(c, ir_reduce(x, dims, monoid), dims);
}

static Value extreme(Call *c) { return extreme_of(c, c->op->data); }

static Value aminmax(Call *c) {
  return results(c, VALUES(extreme_of(c, &MINIMUM), extreme_of(c, &MAXIMUM)));
}

// ---- With positions

typedef struct {
  const Monoid *monoid;
  BinaryFunction beats;
  bool last_wins;  // Among equals.
} Contest;

static const Contest FIRST_LARGEST = {&MAXIMUM, ir_gt}, LAST_LARGEST = {&MAXIMUM, ir_gt, true};
static const Contest FIRST_SMALLEST = {&MINIMUM, ir_lt}, LAST_SMALLEST = {&MINIMUM, ir_lt, true};

// The better of two pairs of an element and its position.
static void winner(const Value *a, const Value *b, Value *out, const void *context) {
  const Contest *contest = context;
  Value a_is_nan = ir_is_nan(a[0]), b_is_nan = ir_is_nan(b[0]);
  Value tie = ir_or(ir_eq(a[0], b[0]), ir_and(a_is_nan, b_is_nan));
  Value by_position = contest->last_wins ? ir_gt(a[1], b[1]) : ir_lt(a[1], b[1]);
  Value a_wins = ir_select(tie, by_position, ir_or(contest->beats(a[0], b[0]), a_is_nan));
  for (int i = 0; i < 2; i++) out[i] = ir_select(a_wins, a[i], b[i]);
}

// The winning element along `dim` and its position: of all, or with `running` of each prefix.
static Value compete(Value x, int dim, const Contest *contest, bool running) {
  Builder *b = x.b;
  Value pairs[] = {x, ir_iota(b, HLOW_INT64, ir_shape(x), dim)};
  Value loser[] = {contest->monoid->identity(b, ir_dtype(x)),
                   contest->last_wins ? ir_lowest(b, HLOW_INT64) : ir_highest(b, HLOW_INT64)};
  Reducer reducer = {2, loser, winner, contest};
  if (!running) return ir_reduce_many(pairs, AXES(dim), &reducer);
  if (size_le(ir_dim(x, dim), 1) == YES) return ir_tuple(pairs, 2);
  Window prefix = ir_unit_window(ir_rank(x));
  prefix.sizes.dims[dim] = ir_dim(x, dim);
  prefix.low.dims[dim] = size_sub(ir_dim(x, dim), 1);
  return ir_reduce_window_many(pairs, &prefix, &reducer);
}

// Without a dimension, positions count through the flattened tensor.
static Value best_and_position(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  require_elements(c, x, dims);
  Value best = dims.count == 1 ? compete(x, dims.at[0], c->op->data, false)
                               : compete(ir_flatten(x), 0, c->op->data, false);
  return ir_tuple(
      VALUES(maybe_keep(c, ir_result(best, 0), dims), maybe_keep(c, ir_result(best, 1), dims)));
}

static Value arg_extreme(Call *c) { return ir_result(best_and_position(c), 1); }

static Value extreme_with_position(Call *c) {
  Value best = best_and_position(c);
  return results(c, VALUES(ir_result(best, 0), ir_result(best, 1)));
}

static Value running_extreme(Call *c) {
  Value x = arg_tensor(c, "self");
  Value best = compete(at_least_1d(x), arg_dim(c, "dim", ir_rank(x)), c->op->data, true);
  for (int i = 0; i < 2; i++) result(c, ir_reshape(ir_result(best, i), ir_shape(x)));
  return no_result(c);
}

const Op extreme_ops[] = {
    {"aten.amax.default aten.max.default", extreme, PROMOTE_NONE, ORDERED, .data = &MAXIMUM},
    {"aten.amin.default aten.min.default", extreme, PROMOTE_NONE, ORDERED, .data = &MINIMUM},
    {"aten.aminmax.default aten._aminmax.default aten._aminmax.dim", aminmax, PROMOTE_NONE,
     ORDERED},
    {"aten.argmax.default", arg_extreme, PROMOTE_NONE, REALS, .data = &FIRST_LARGEST},
    {"aten.argmin.default", arg_extreme, PROMOTE_NONE, REALS, .data = &FIRST_SMALLEST},
    {"aten.max.dim", extreme_with_position, PROMOTE_NONE, ORDERED, .data = &FIRST_LARGEST},
    {"aten.min.dim", extreme_with_position, PROMOTE_NONE, ORDERED, .data = &FIRST_SMALLEST},
    {"aten.cummax.default", running_extreme, PROMOTE_NONE, ORDERED, .data = &LAST_LARGEST},
    {"aten.cummin.default", running_extreme, PROMOTE_NONE, ORDERED, .data = &LAST_SMALLEST},
    {0},
};
