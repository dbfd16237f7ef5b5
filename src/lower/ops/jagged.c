// Between a jagged tensor, whose sequences lie end to end at given offsets, and a padded one.
#include "lower/rule.h"

static Value offsets_arg(Call *c) {
  Values all = arg_tensors(c, "offsets");
  if (all.count != 1) return unsupported(c, "more than one jagged dimension");
  if (ir_rank(all.at[0]) != 1 || !ir_dtype_in(all.at[0], INTEGERS))
    return invalid(c, "the offsets must be a vector of integers, not %s", ir_type_text(all.at[0]));
  REQUIRE_LE(c, 1, ir_dim(all.at[0], 0), "there must be one more offset than sequences");
  return ir_convert(all.at[0], HLOW_INT64);
}

static Value starts_of(Value offsets) {
  return ir_narrow(offsets, 0, size_of(0), size_sub(ir_dim(offsets, 0), 1));
}

static Value ends_of(Value offsets) {
  return ir_narrow(offsets, 0, size_of(1), size_sub(ir_dim(offsets, 0), 1));
}

static void check_offsets(Call *c, Value offsets, Size total) {
  check(c, ir_le(starts_of(offsets), ends_of(offsets)), "the offsets must ascend");
  check(
      c,
      ir_and(ir_ge(offsets, ir_like(offsets, 0)), ir_le(offsets, ir_size(c->b, HLOW_INT64, total))),
      "an offset lies outside the jagged tensor");
}

// `keep` has the leading dimensions of `x`.
static Value filled_unless(Value keep, Value x, Value fill) {
  return ir_select(ir_broadcast_in(keep, ir_shape(x), axes_range(0, ir_rank(keep))), x, fill);
}

// A sequence that is too long is cut.
static Value to_padded(Call *c) {
  Value values = arg_tensor(c, "values"), offsets = offsets_arg(c);
  Shape lengths = arg_shape(c, "max_lengths");
  if (failed(c) || lengths.rank != 1 || !ir_rank(values))
    return invalid(c, "there must be one length, and the values need a dimension");
  check_offsets(c, offsets, ir_dim(values, 0));
  Value fill = arg_scalar(c, "padding_value", values);
  Value rows =
      ir_add(ir_unsqueeze(starts_of(offsets), 1), ir_range(c->b, HLOW_INT64, lengths.dims[0]));
  values = ir_pad_dim(values, fill, 0, size_of(0), size_of(1));  // So that it is never empty.
  return filled_unless(ir_lt(rows, ir_unsqueeze(ends_of(offsets), 1)), ir_take(values, 0, rows),
                       fill);
}

static Value to_jagged(Call *c) {
  Value dense = arg_tensor(c, "dense"), offsets = offsets_arg(c);
  if (failed(c) || ir_rank(dense) < 2) return invalid(c, "a padded tensor needs two dimensions");
  Size count = size_sub(ir_dim(offsets, 0), 1);
  REQUIRE_EQ(c, count, ir_dim(dense, 0), "there must be one more offset than sequences");
  Value last = ir_pick(offsets, 0, count);
  Size total = arg_given(c, "total_L") ? arg_size(c, "total_L") : size_from(c, last);
  check(c, ir_eq(last, ir_size(c->b, HLOW_INT64, total)), "total_L must be the last offset");
  check_offsets(c, offsets, total);
  check(c,
        ir_le(ir_sub(ends_of(offsets), starts_of(offsets)),
              ir_size(c->b, HLOW_INT64, ir_dim(dense, 1))),
        "a sequence is longer than the padded tensor");
  Value rows = ir_range(c->b, HLOW_INT64, total);
  Value sequence =
      aten(c, "aten.searchsorted.Tensor",
           ARGS(as_tensor(ends_of(offsets)), as_tensor(rows), as_bool(c, false), as_bool(c, true)));
  return ir_gather(dense, AXES(0, 1),
                   (Value[]){sequence, ir_sub(rows, ir_take(offsets, 0, sequence))});
}

const Op jagged_ops[] = {
    {"aten._jagged_to_padded_dense_forward.default", to_padded},
    {"aten._padded_dense_to_jagged_forward.default", to_jagged},
    {0},
};
