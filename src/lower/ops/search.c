// Looking values up among sorted ones, and finding the distinct ones.
#include "lower/math/elementary.h"
#include "lower/ops/gather.h"
#include "lower/ops/reduction.h"
#include "lower/ops/sort.h"

static Value boundary_at(Value boundaries, Value index) {
  int last = ir_rank(boundaries) - 1;
  return last ? ir_take_along(boundaries, last, index) : ir_take(boundaries, 0, index);
}

// Bisects with PyTorch's own comparisons, so that NaN lands where it does there.
Value count_before(Value boundaries, Value values, bool right) {
  Value none = ir_full(values.b, HLOW_INT64, ir_shape(values), 0);
  if (ir_is_empty(values) || ir_is_empty(boundaries)) return none;
  none = ir_convert(none, ir_position_dtype(ir_dim(boundaries, -1)));
  Value all = ir_add(none, ir_size(values.b, ir_dtype(none), ir_dim(boundaries, -1)));
  Loop loop = ir_while(VALUES(none, all));
  ir_do(&loop,
        ir_reduce(ir_lt(loop.state[0], loop.state[1]), axes_range(0, ir_rank(values)), &MAXIMUM));
  Value low = loop.state[0], high = loop.state[1];
  Value middle = ir_shift_right(ir_add(low, high), ir_like(low, 1));
  Value boundary = boundary_at(boundaries, middle);
  Value is_after = right ? ir_gt(boundary, values) : ir_ge(boundary, values);
  ir_end_while(&loop, (Value[]){ir_select(is_after, low, ir_min(ir_offset(middle, 1), high)),
                                ir_select(is_after, middle, high)});
  return ir_convert(loop.state[0], HLOW_INT64);
}

static Value insertion_points(Call *c, Value boundaries, bool right) {
  Value points = count_before(boundaries, arg_tensor(c, "self"), right);
  DType dtype = arg_bool(c, "out_int32") ? HLOW_INT32 : HLOW_INT64;
  return result_alias(c, tensor_dense(ir_convert(points, dtype)));
}

static Value bucketize(Call *c) {
  Value boundaries = arg_tensor(c, "boundaries");
  if (ir_rank(boundaries) != 1)
    return invalid(c, "the boundaries must be a vector, not %s", ir_type_text(boundaries));
  return insertion_points(c, boundaries, arg_bool(c, "right"));
}

static Value searchsorted(Call *c) {
  Value sequence = arg_tensor(c, "sorted_sequence"), x = arg_tensor(c, "self");
  int last = ir_rank(sequence) - 1;
  if (last < 0 || (last && (ir_rank(x) != last + 1 ||
                            shape_eq(shape_range(ir_shape(x), 0, last),
                                     shape_range(ir_shape(sequence), 0, last)) == NO)))
    return invalid(c, "%s must be a vector, or have a row for each row of %s",
                   ir_type_text(sequence), ir_type_text(x));
  bool right = arg_given(c, "side") ? arg_choice(c, "side", "left right") : arg_bool(c, "right");
  if (arg_bool(c, "right") && !right) return invalid(c, "side='left' contradicts right=True");
  Value sorter = arg_tensor(c, "sorter");
  if (ir_present(sorter)) {
    if (ir_dtype(sorter) != HLOW_INT64 || shape_eq(ir_shape(sorter), ir_shape(sequence)) == NO)
      return invalid(c, "the sorter must be int64 and have the shape of the sequence");
    sequence = ir_take_along(sequence, last, checked_index(c, sorter, ir_dim(sequence, -1), false));
  }
  return insertion_points(c, sequence, right);
}

static Value is_among(Value x, Value set) {
  if (size_le(ir_numel(set), 32) == YES)
    return ir_reduce(ir_eq(ir_unsqueeze(x, -1), set), AXES(ir_rank(x)), &MAXIMUM);
  Value sorted = sorted_along(set, 0, false).values;
  Value comparable = ir_select(ir_is_nan(sorted), ir_highest(x.b, ir_dtype(x)), sorted);
  return ir_eq(x, ir_take(sorted, 0, count_before(comparable, x, false)));
}

static Value isin(Call *c) {
  Value found = is_among(arg_tensor(c, "0"), ir_flatten(arg_tensor(c, "1")));
  return arg_bool(c, "invert") ? ir_not(found) : found;
}

// ---- Distinct elements

// The positions of a matrix's rows in dictionary order: stable sorts, from the last column back.
static Value dictionary_order(Value rows) {
  Size width = ir_dim(rows, 1);
  Loop loop = ir_for(width, VALUES(ir_range(rows.b, HLOW_INT64, ir_dim(rows, 0))));
  Value order = loop.state[0];
  Value column = ir_sub(ir_size(rows.b, HLOW_INT64, size_sub(width, 1)), loop.index);
  Value keys = ir_gather(rows, AXES(0, 1), (Value[]){order, column});
  ir_end_for(&loop, (Value[]){ir_take(order, 0, sorted_along(keys, 0, false).positions)});
  return loop.state[0];
}

typedef struct {
  Value firsts;   // For each group of equal rows, the position of its first.
  Value inverse;  // For each row, its group.
  Value counts;   // For each group, its size.
} Groups;

// Groups the equal rows that are neighbours when taken in `order`.
static Groups group_rows(Call *c, Value rows, Value order) {
  Value ordered = ir_take(rows, 0, order), i = ir_range(c->b, HLOW_INT64, ir_dim(rows, 0));
  Value previous = ir_take(ordered, 0, ir_offset(i, -1));
  Value starts = ir_or(equals(i, 0), ir_reduce(ir_ne(ordered, previous), AXES(1), &MAXIMUM));
  Value group = ir_offset(ir_scan(ir_convert(starts, HLOW_INT64), 0, &SUM), -1);
  Value firsts = ir_take(order, 0, mask_positions(c, starts).at[0]);
  return (Groups){firsts, ir_scatter(i, AXES(0), &order, group, NULL),
                  ir_scatter(ir_full_like(firsts, 0), AXES(0), &group, ir_like(i, 1), ir_add)};
}

enum { CONSECUTIVE = 1, WITHOUT_COUNTS = 2 };

// The result is sorted whatever `sorted` says, as it is in PyTorch.
static Value unique(Call *c) {
  Value self = arg_tensor(c, "self");
  bool by_slice = arg_given(c, "dim");
  if (by_slice && !ir_rank(self)) return invalid(c, "a 0-d tensor has no dimension to follow");
  int dim = by_slice ? arg_dim(c, "dim", ir_rank(self)) : 0;
  Value x = by_slice ? self : ir_flatten(self);
  Size width = shape_numel(shape_drop(ir_shape(x), AXES(dim)));
  REQUIRE_LE(c, 1, width, "the slices of %s are empty", ir_type_text(self));
  Value rows = ir_reshape(ir_move_dim(x, dim, 0), SHAPE(ir_dim(x, dim), width));
  if (failed(c)) return rows;
  Value order = c->op->variant & CONSECUTIVE || ir_is_empty(rows)
                    ? ir_range(c->b, HLOW_INT64, ir_dim(x, dim))
                    : dictionary_order(rows);
  Groups groups = group_rows(c, rows, order);

  Value omitted = ir_range(c->b, HLOW_INT64, size_of(0));
  result(c, ir_take(x, dim, groups.firsts));
  if (by_slice) return results(c, VALUES(groups.inverse, groups.counts));
  result(c, arg_bool(c, "return_inverse") ? ir_reshape(groups.inverse, ir_shape(self)) : omitted);
  if (c->op->variant & WITHOUT_COUNTS) return no_result(c);
  return arg_bool(c, "return_counts") ? groups.counts : omitted;
}

const Op search_ops[] = {
    {"aten.bucketize.Tensor aten.bucketize.Scalar", bucketize, PROMOTE_NO_OPMATH, REALS},
    {"aten.searchsorted.Tensor aten.searchsorted.Scalar", searchsorted, PROMOTE_NO_OPMATH, REALS,
     "sorted_sequence self"},
    {"aten.isin.Tensor_Tensor aten.isin.Tensor_Scalar aten.isin.Scalar_Tensor", isin,
     PROMOTE_NO_OPMATH, REALS, "element elements test_element test_elements"},
    {"aten._unique.default", unique, PROMOTE_NONE, ORDERED, .variant = WITHOUT_COUNTS},
    {"aten._unique2.default aten.unique_dim.default", unique, PROMOTE_NONE, ORDERED},
    {"aten.unique_consecutive.default aten.unique_dim_consecutive.default", unique, PROMOTE_NONE,
     ORDERED, .variant = CONSECUTIVE},
    {0},
};
