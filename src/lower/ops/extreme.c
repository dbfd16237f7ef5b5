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
} Contest;

static const Contest LARGEST = {&MAXIMUM, ir_gt}, SMALLEST = {&MINIMUM, ir_lt};

// The better of two pairs of an element and its position. Among equals it is the earlier.
static void winner(const Value *a, const Value *b, Value *out, const void *context) {
  const Contest *contest = context;
  Value a_is_nan = ir_is_nan(a[0]), b_is_nan = ir_is_nan(b[0]);
  Value tie = ir_or(ir_eq(a[0], b[0]), ir_and(a_is_nan, b_is_nan));
  Value a_wins = ir_select(tie, ir_lt(a[1], b[1]), ir_or(contest->beats(a[0], b[0]), a_is_nan));
  for (int i = 0; i < 2; i++) out[i] = ir_select(a_wins, a[i], b[i]);
}

// The winning element along `dim`, and its position.
static Value compete(Value x, int dim, const Contest *contest) {
  Value pairs[] = {x, ir_iota(x.b, HLOW_INT64, ir_shape(x), dim)};
  Value past_last = ir_int(x.b, HLOW_INT64, size_range(ir_dim(x, dim)).max);
  Value loser[] = {contest->monoid->identity(x.b, ir_dtype(x)), past_last};
  return ir_reduce_many(pairs, AXES(dim), &(Reducer){2, loser, winner, contest});
}

// Without a dimension, positions count through the flattened tensor.
static Value best_and_position(Call *c) {
  Value x = arg_tensor(c, "self");
  Axes dims = arg_dims_or_all(c, "dim", ir_rank(x));
  require_elements(c, x, dims);
  Value best = dims.count == 1 ? compete(x, dims.at[0], c->op->data)
                               : compete(ir_flatten(x), 0, c->op->data);
  return ir_tuple(
      VALUES(maybe_keep(c, ir_result(best, 0), dims), maybe_keep(c, ir_result(best, 1), dims)));
}

static Value arg_extreme(Call *c) { return ir_result(best_and_position(c), 1); }

static Value extreme_with_position(Call *c) {
  Value best = best_and_position(c);
  return results(c, VALUES(ir_result(best, 0), ir_result(best, 1)));
}

// Here the latest among equals wins. Two scans, because XLA fails to compile a long one over pairs.
static Value running_extreme(Call *c) {
  const Contest *contest = c->op->data;
  Value self = arg_tensor(c, "self"), x = at_least_1d(self);
  int dim = arg_dim(c, "dim", ir_rank(x));
  if (ir_is_empty(x)) return results(c, VALUES(x, ir_convert(x, HLOW_INT64)));
  Value best = ir_scan(x, dim, contest->monoid), i = ir_iota(c->b, HLOW_INT64, ir_shape(x), dim);
  Value before = ir_pad_dim(best, ir_like(x, 0), dim, size_of(1), size_of(-1));
  Value takes_over = ir_or(ir_is_nan(x), ir_or(contest->beats(x, before), ir_eq(x, before)));
  Value position = ir_scan(ir_select(takes_over, i, ir_like(i, 0)), dim, &MAXIMUM);
  return results(c, VALUES(ir_reshape(best, ir_shape(self)), ir_reshape(position, ir_shape(self))));
}

const Op extreme_ops[] = {
    {"aten.amax.default aten.max.default", extreme, PROMOTE_NONE, ORDERED, .data = &MAXIMUM},
    {"aten.amin.default aten.min.default", extreme, PROMOTE_NONE, ORDERED, .data = &MINIMUM},
    {"aten.aminmax.default aten._aminmax.default aten._aminmax.dim", aminmax, PROMOTE_NONE,
     ORDERED},
    {"aten.argmax.default", arg_extreme, PROMOTE_NONE, REALS, .data = &LARGEST},
    {"aten.argmin.default", arg_extreme, PROMOTE_NONE, REALS, .data = &SMALLEST},
    {"aten.max.dim", extreme_with_position, PROMOTE_NONE, ORDERED, .data = &LARGEST},
    {"aten.min.dim", extreme_with_position, PROMOTE_NONE, ORDERED, .data = &SMALLEST},
    {"aten.cummax.default", running_extreme, PROMOTE_NONE, ORDERED, .data = &LARGEST},
    {"aten.cummin.default", running_extreme, PROMOTE_NONE, ORDERED, .data = &SMALLEST},
    {0},
};
