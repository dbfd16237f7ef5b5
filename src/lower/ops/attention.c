// Scaled dot-product attention.
#include <math.h>

#include "ir/nn.h"
#include "lower/ops/dropout.h"

// Repeats each key or value head for the group of query heads that shares it.
static Value repeat_heads(Call *c, Value x, Size heads) {
  int dim = ir_rank(x) - 3;
  Size group = size_div(heads, ir_dim(x, dim));
  if (dim < 0 || size_eq(size_mul(group, ir_dim(x, dim)), heads) == NO)
    return invalid(c, "the number of key and value heads must divide the number of query heads");
  Value grouped = ir_broadcast(ir_unsqueeze(x, dim + 1), shape_insert(ir_shape(x), dim + 1, group));
  return ir_reshape(grouped, shape_with(ir_shape(x), dim, heads));
}

// The mask as something to add to scores of that rank.
static Value mask_as_bias(Call *c, Value q, int rank) {
  Value mask = arg_tensor(c, "attn_mask");
  if (!ir_present(mask)) return mask;
  if (!ir_dtype_in(mask, BOOLS | FLOATS) || ir_rank(mask) > rank)
    return invalid(c, "%s cannot mask attention over %s", ir_type_text(mask), ir_type_text(q));
  mask = ir_reshape(mask, shape_join(shape_filled(rank - ir_rank(mask), 1), ir_shape(mask)));
  return ir_dtype(mask) == HLOW_BOOL ? ir_select(mask, ir_like(q, 0), ir_like(q, -INFINITY))
                                     : ir_convert(mask, ir_dtype(q));
}

static Value default_scale(Value q) {
  Size width = ir_dim(q, -1);
  if (size_is_constant(width)) return ir_like(q, width.value ? 1 / sqrt((double)width.value) : 1);
  return ir_rsqrt(ir_size(q.b, ir_dtype(q), width));
}

static Value attention(Call *c) {
  Value qkv[] = {arg_tensor(c, "query"), arg_tensor(c, "key"), arg_tensor(c, "value")};
  Shape batch = {0};
  for (int i = 0; i < 3; i++) {
    if (i && arg_bool(c, "enable_gqa")) qkv[i] = repeat_heads(c, qkv[i], ir_dim(qkv[0], -3));
    int rank = ir_rank(qkv[i]);
    if (rank < 2 || !shape_broadcast(batch, shape_range(ir_shape(qkv[i]), 0, rank - 2), &batch))
      return invalid(c, "query, key and value must be batches of matrices that broadcast together");
  }
  for (int i = 0; i < 3; i++)
    qkv[i] = ir_broadcast(qkv[i], shape_join(batch, SHAPE(ir_dim(qkv[i], -2), ir_dim(qkv[i], -1))));

  Value q = qkv[0], bias = mask_as_bias(c, q, batch.rank + 2);
  Value scale = arg_given(c, "scale") ? arg_scalar(c, "scale", q) : default_scale(q);
  bool causal = arg_bool(c, "is_causal");
  double p = arg_float(c, "dropout_p");
  if (p == 0) return ir_attention(q, qkv[1], qkv[2], bias, scale, causal);
  return ir_matmul(drop_elements(c, ir_attention_weights(q, qkv[1], bias, scale, causal), p),
                   qkv[2]);
}

const Op attention_ops[] = {
    {"aten.scaled_dot_product_attention.default", attention, PROMOTE_SAME, FLOATS,
     "query key value"},
    {0},
};
