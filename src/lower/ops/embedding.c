// Tables of vectors, and the rows that indices pick from them.
#include "lower/ops/gather.h"

static Value table_arg(Call *c, const char *name) {
  Value table = arg_tensor(c, name);
  if (ir_rank(table) == 2) return table;
  return invalid(c, "the weight must be a matrix, not %s", ir_type_text(table));
}

static Value embedding(Call *c) {
  Value weight = table_arg(c, "weight");
  return ir_take(weight, 0, arg_index(c, "indices", ir_dim(weight, 0), false));
}

// Scales each row that is picked down to `max_norm`, if it is longer.
static Value embedding_renorm(Call *c) {
  Value weight = table_arg(c, "self");
  Value indices = ir_flatten(arg_index(c, "indices", ir_dim(weight, 0), true));
  Value rows = ir_take(weight, 0, indices);
  Value norms = widen(aten(
      c, "aten.linalg_vector_norm.default",
      ARGS(as_tensor(rows), *arg_named(c, "norm_type"), as_axes(c, AXES(1)), as_bool(c, true))));
  Value limit = arg_scalar(c, "max_norm", norms);
  Value scale = cast(ir_div(limit, ir_offset(norms, 1e-7)), c->dtype);  // PyTorch rounds it.
  Value scaled = cast(ir_mul(widen(rows), widen(scale)), c->dtype);
  return ir_scatter(weight, AXES(0), &indices, ir_select(ir_gt(norms, limit), scaled, rows), NULL);
}

// `places`, with those of the padding index moved to `end`, where a scatter drops them.
static Value without_padding(Call *c, Value indices, Value places, Size end) {
  if (!arg_given(c, "padding_idx")) return places;
  return ir_select(ir_eq(indices, arg_scalar(c, "padding_idx", indices)),
                   ir_size(c->b, HLOW_INT64, end), places);
}

static Value summed_into(Size count, Value places, Value rows) {
  Shape shape = shape_with(ir_shape(rows), 0, count);
  return ir_scatter(ir_full(rows.b, ir_dtype(rows), shape, 0), AXES(0), &places, rows, ir_add);
}

static Value occurrences(Size count, Value places) {
  return summed_into(count, places, ir_full_like(places, 1));
}

// Each row divided by its count, which is taken as at least 1.
static Value per_count(Value rows, Value counts) {
  Value divisors = cast(ir_max(counts, ir_like(counts, 1)), ir_dtype(rows));
  return cast(ir_div(widen(rows), widen(ir_unsqueeze(divisors, 1))), ir_dtype(rows));
}

static Value embedding_backward(Call *c) {
  if (arg_bool(c, "sparse")) return unsupported(c, "sparse gradients");
  Size count = arg_size(c, "num_weights");
  Value grad = arg_tensor(c, "0"), indices = ir_flatten(arg_index(c, "indices", count, false));
  grad = ir_reshape(grad, SHAPE(ir_numel(indices), ir_dim(grad, -1)));
  if (arg_bool(c, "scale_grad_by_freq"))
    grad = per_count(grad, ir_take(occurrences(count, indices), 0, indices));
  return summed_into(count, without_padding(c, indices, indices, count), grad);
}

// ---- Bags: runs of indices, which start at offsets, and whose rows are reduced to one

typedef enum { BAG_SUM, BAG_MEAN, BAG_MAX } BagMode;

static BagMode mode_arg(Call *c) {
  int64_t mode = arg_int(c, "mode");
  if (mode < BAG_SUM || mode > BAG_MAX) invalid(c, "there is no such mode");
  if (mode != BAG_SUM && arg_given(c, "per_sample_weights"))
    invalid(c, "only a sum takes per_sample_weights");
  return failed(c) ? BAG_SUM : (BagMode)mode;
}

static Value offsets_arg(Call *c, Size index_count) {
  Value offsets = arg_index_vector(c, "offsets", size_add(index_count, 1), false);
  if (ir_is_empty(offsets)) return offsets;
  Value previous = ir_pad_dim(offsets, ir_like(offsets, 0), 0, size_of(1), size_of(-1));
  check(
      c,
      ir_and(ir_eq(ir_pick(offsets, 0, size_of(0)), ir_like(offsets, 0)), ir_le(previous, offsets)),
      "the offsets must ascend from 0");
  return offsets;
}

static Value weighted(Call *c, Value rows) {
  if (!arg_given(c, "per_sample_weights")) return rows;
  Value weights = arg_tensor(c, "per_sample_weights");
  if (ir_dtype(weights) != c->dtype || size_eq(ir_numel(weights), ir_dim(rows, 0)) == NO)
    return invalid(c, "per_sample_weights needs one weight for each index, of the table's dtype");
  return ir_mul(rows, cast(ir_unsqueeze(ir_flatten(weights), 1), ir_dtype(rows)));
}

// For each bag and column, which row is the first largest, or the number of rows in an empty bag.
// As in PyTorch's loop, a NaN wins only if it opens its bag.
static Value first_largest(Value rows, Value bags, Size bag_count) {
  Builder *b = rows.b;
  Shape shape = shape_with(ir_shape(rows), 0, bag_count);
  Value position = ir_iota(b, HLOW_INT64, ir_shape(rows), 0);
  Value none = ir_size(b, HLOW_INT64, ir_dim(rows, 0)), lowest = ir_lowest(b, ir_dtype(rows));
  Value first = ir_scatter(ir_broadcast(none, shape), AXES(0), &bags, position, ir_min);
  Value numbers = ir_select(ir_is_nan(rows), lowest, rows);
  Value largest = ir_scatter(ir_broadcast(lowest, shape), AXES(0), &bags, numbers, ir_max);
  Value wins = ir_select(ir_is_nan(rows), ir_eq(position, ir_take(first, 0, bags)),
                         ir_eq(rows, ir_take(largest, 0, bags)));
  return ir_scatter(ir_broadcast(none, shape), AXES(0), &bags, ir_select(wins, position, none),
                    ir_min);
}

// PyTorch has a fast kernel for sums, which ends the last bag at the last offset. Its other kernels
// go on to the last index.
static bool is_fast_sum(Call *c, BagMode mode) {
  bool has_padding = arg_given(c, "padding_idx") && arg_int(c, "padding_idx") >= 0;
  return mode != BAG_MAX && c->dtype != HLOW_FLOAT64 && !has_padding &&
         size_is(tensor_strides(arg_alias(c, "weight")).dims[1], 1);
}

// The results are the bags, each index's bag, the bags' sizes, and where their maxima came from.
static Value embedding_bag(Call *c) {
  Value weight = table_arg(c, "weight");
  Value indices = ir_flatten(arg_index(c, "indices", ir_dim(weight, 0), false));
  Size n = ir_numel(indices);
  Value offsets = offsets_arg(c, n), rows = widen(ir_take(weight, 0, indices));
  BagMode mode = mode_arg(c);
  Size bag_count = size_sub(ir_numel(offsets), arg_bool(c, "include_last_offset"));
  REQUIRE_LE(c, 0, bag_count, "include_last_offset needs an offset");
  if (failed(c)) return weight;

  Value bags = segment_numbers(ir_narrow(offsets, 0, size_of(0), bag_count), n);
  Value members = without_padding(c, indices, bags, bag_count);
  Value sizes = mode == BAG_SUM ? ir_full(c->b, HLOW_INT64, SHAPE(bag_count), 0)
                                : occurrences(bag_count, members);
  Value reduced, sources = sizes;
  if (mode == BAG_MAX) {
    // An empty bag picks a row of zeros from past the end.
    Value winners = first_largest(rows, members, bag_count);
    Size none = size_of(0), one = size_of(1);
    reduced = ir_take_along(ir_pad_dim(rows, ir_like(rows, 0), 0, none, one), 0, winners);
    sources = ir_take(ir_pad_dim(indices, ir_like(indices, 0), 0, none, one), 0, winners);
  } else {
    if (is_fast_sum(c, mode)) members = segment_numbers(offsets, n);
    reduced = cast(summed_into(bag_count, members, weighted(c, rows)), c->dtype);
    if (mode == BAG_MEAN) reduced = per_count(reduced, sizes);
  }

  if (mode == BAG_SUM && is_fast_sum(c, mode)) bags = ir_narrow(bags, 0, size_of(0), size_of(0));
  DType index_dtype =
      promote_types(ir_dtype(arg_tensor(c, "indices")), ir_dtype(arg_tensor(c, "offsets")));
  return results(c, VALUES(cast(reduced, c->dtype), cast(bags, index_dtype),
                           cast(sizes, index_dtype), cast(sources, index_dtype)));
}

// In this overload, a negative padding index counts from the end.
static Value embedding_bag_with_padding(Call *c) {
  Arg args[9];
  for (int i = 0; i < COUNT_OF(args); i++) args[i] = c->args.at[i];
  int count = COUNT_OF(args) - !arg_given(c, "padding_idx");
  if (arg_given(c, "padding_idx")) {
    Size rows = ir_dim(table_arg(c, "weight"), 0);
    args[count - 1] = as_number(checked_index(c, arg_number(c, "padding_idx"), rows, true));
  }
  c->results = apply(c, "aten._embedding_bag.default", args, count);
  return no_result(c);
}

// Each index's bag. The fast kernel leaves offset2bag empty.
static Value bags_arg(Call *c, Size index_count) {
  Size bag_count = ir_dim(arg_tensor(c, "grad"), 0);
  if (!arg_given(c, "offsets")) return arg_index_vector(c, "offset2bag", bag_count, false);
  return segment_numbers(ir_narrow(offsets_arg(c, index_count), 0, size_of(0), bag_count),
                         index_count);
}

static Value embedding_bag_backward(Call *c) {
  if (arg_bool(c, "sparse")) return unsupported(c, "sparse gradients");
  BagMode mode = mode_arg(c);
  Size count = arg_size(c, "num_weights");
  Value grad = arg_tensor(c, "grad"), sizes = arg_tensor(c, "bag_size");
  if (mode == BAG_MAX) {
    Value used = ir_unsqueeze(ir_gt(sizes, ir_like(sizes, 0)), 1);
    return ir_put_along(ir_full(c->b, c->dtype, shape_with(ir_shape(grad), 0, count), 0), 0,
                        arg_index(c, "maximum_indices", count, false),
                        ir_select(used, grad, ir_like(grad, 0)), ir_add);
  }
  // PyTorch's CPU kernel looks up the frequency of another row than the one that it scales.
  if (arg_bool(c, "scale_grad_by_freq")) return unsupported(c, "scale_grad_by_freq for bags");
  Value indices = ir_flatten(arg_index(c, "indices", count, false));
  Value rows = ir_take(mode == BAG_MEAN ? per_count(widen(grad), sizes) : widen(grad), 0,
                       bags_arg(c, ir_numel(indices)));
  return cast(summed_into(count, without_padding(c, indices, indices, count), weighted(c, rows)),
              c->dtype);
}

static Value sample_weights_backward(Call *c) {
  Value weight = table_arg(c, "weight");
  Value indices = arg_index_vector(c, "indices", ir_dim(weight, 0), false);
  Value grad = ir_take(arg_tensor(c, "grad"), 0, bags_arg(c, ir_numel(indices)));
  Value dots = ir_reduce(ir_mul(grad, ir_take(weight, 0, indices)), AXES(1), &SUM);
  return ir_select(ir_eq(indices, arg_scalar(c, "padding_idx", indices)), ir_like(dots, 0), dots);
}

const Op embedding_ops[] = {
    {"aten.embedding.default", embedding},
    {"aten.embedding_renorm.default", embedding_renorm, .accepts = INEXACT},
    {"aten.embedding_backward.default aten.embedding_dense_backward.default", embedding_backward},
    {"aten.embedding_bag.default aten._embedding_bag.default "
     "aten._embedding_bag_forward_only.default",
     embedding_bag, .accepts = FLOATS},
    {"aten.embedding_bag.padding_idx", embedding_bag_with_padding},
    {"aten._embedding_bag_backward.default aten._embedding_bag_dense_backward.default",
     embedding_bag_backward, .accepts = FLOATS},
    {"aten._embedding_bag_per_sample_weights_backward.default", sample_weights_backward,
     PROMOTE_SAME, FLOATS, "grad weight"},
    {0},
};
