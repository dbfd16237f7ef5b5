// Fused operators of transformers, such as the fast paths of nn.MultiheadAttention and
// nn.TransformerEncoderLayer.
#include <math.h>

#include "ir/attention.h"
#include "ir/nn.h"
#include "lower/ops/stepwise.h"

// Whatever is not zero in `mask` is hidden. Among [batch, heads, queries, keys], a 2-d mask of type
// 1 is [batch, keys], and one of type 0 is [queries, keys].
static Value hidden_scores(Call *c, int rank) {
  Value mask = ir_convert(arg_tensor(c, "mask"), HLOW_BOOL);
  if (!arg_given(c, "mask_type")) return invalid(c, "a mask needs a 'mask_type'");
  int64_t type = arg_int(c, "mask_type");
  if (type < 0 || type > 2) return invalid(c, "'mask_type' must be 0, 1 or 2");
  if (rank == 4 && ir_rank(mask) == 2 && type != 2)
    return ir_keep_dims(mask, type == 1 ? AXES(1, 2) : AXES(0, 1));
  return ir_rank(mask) == rank ? mask : invalid(c, "the mask must have the shape of the scores");
}

// A row that is all hidden gives NaN.
static Value softmax_of_visible(Call *c, Value x, int dim) {
  if (arg_given(c, "mask"))
    x = ir_select(ir_broadcast(hidden_scores(c, ir_rank(x)), ir_shape(x)), ir_like(x, -INFINITY),
                  x);
  return ir_rank(x) ? ir_softmax(x, dim, false) : ir_exp(ir_sub(x, x));
}

static Value masked_softmax(Call *c) {
  Value x = arg_tensor(c, "self");
  if (tensor_dtype(arg_alias(c, "mask")) != HLOW_BOOL) return invalid(c, "the mask must be bool");
  int dim = wrap_dim(c, arg_given(c, "dim") ? arg_int(c, "dim") : -1, ir_rank(x));
  return softmax_of_visible(c, x, dim);
}

static Value named_linear(Call *c, Value x, const char *weight, const char *bias) {
  return step_linear(c, x, arg_tensor(c, weight), arg_tensor(c, bias));
}

// Projects with one third of the packed weights, to [batch, heads, length, width of a head].
static Value project(Call *c, Value x, int third, Size heads) {
  Size width = arg_size(c, "embed_dim"), start = size_mul(width, third);
  if (ir_rank(x) != 3) return invalid(c, "attention needs 3 dimensions, not %s", ir_type_text(x));
  REQUIRE_EQ(c, size_mul(size_div(width, heads), heads), width,
             "the heads must divide 'embed_dim'");
  x = step_linear(c, x, ir_narrow(arg_tensor(c, "qkv_weight"), 0, start, width),
                  ir_narrow(arg_tensor(c, "qkv_bias"), 0, start, width));
  x = ir_reshape(x, SHAPE(ir_dim(x, 0), ir_dim(x, 1), heads, size_div(width, heads)));
  return widen(ir_swap_dims(x, 1, 2));
}

// Also gives the weights, which are [batch, heads, queries, keys].
static Value attend(Call *c, const Value inputs[3], Size heads, Value *weights) {
  Value q = project(c, inputs[0], 0, heads), k = project(c, inputs[1], 1, heads);
  Value v = project(c, inputs[2], 2, heads), none = ir_absent(c->b);
  Value scale = ir_rsqrt(ir_size(c->b, ir_dtype(q), ir_dim(q, -1)));
  Attention a = {q, k, v, none, scale};
  if (has_narrow_products(c) && c->dtype != c->compute) a.rounded = c->dtype;
  *weights = softmax_of_visible(c, attention_scores(&a), 3);
  Value y =
      arg_given(c, "mask") ? ir_matmul(rounded_for_product(c, *weights), v) : ir_attention(&a);
  y = ir_reshape(ir_swap_dims(y, 1, 2), ir_shape(inputs[0]));
  return named_linear(c, cast(y, c->dtype), "proj_weight", "proj_bias");
}

static Value multi_head_attention(Call *c) {
  Value inputs[] = {arg_tensor(c, "query"), arg_tensor(c, "key"), arg_tensor(c, "value")}, weights;
  result(c, attend(c, inputs, arg_size(c, "num_head"), &weights));
  if (!arg_bool(c, "need_weights")) return result(c, ir_full(c->b, c->dtype, SHAPE(size_of(0)), 0));
  if (arg_bool(c, "average_attn_weights")) weights = ir_squeeze(ir_mean_keep(weights, AXES(1)), 1);
  return result_as(c, weights, c->dtype);
}

static Value normalized(Call *c, Value x, const char *weight, const char *bias) {
  return aten(c, "aten.layer_norm.default",
              ARGS(as_tensor(x), as_shape(c, SHAPE(ir_dim(x, -1))), *arg_named(c, weight),
                   *arg_named(c, bias), *arg_named(c, "eps")));
}

static Value self_attention(Call *c, Value x) {
  Value weights;
  return attend(c, (Value[]){x, x, x}, arg_size(c, "num_heads"), &weights);
}

static Value feed_forward(Call *c, Value x) {
  x = named_linear(c, x, "ffn_weight_1", "ffn_bias_1");
  x = aten(c, arg_bool(c, "use_gelu") ? "aten.gelu.default" : "aten.relu.default",
           ARGS(as_tensor(x)));
  return named_linear(c, x, "ffn_weight_2", "ffn_bias_2");
}

// x + block(norm(x)), or norm(x + block(x))
static Value residual(Call *c, Value x, Value (*block)(Call *c, Value x), const char *weight,
                      const char *bias) {
  if (arg_bool(c, "norm_first")) return ir_add(x, block(c, normalized(c, x, weight, bias)));
  return normalized(c, ir_add(x, block(c, x)), weight, bias);
}

static Value encoder_layer(Call *c) {
  Value x = residual(c, arg_tensor(c, "src"), self_attention, "norm_weight_1", "norm_bias_1");
  return residual(c, x, feed_forward, "norm_weight_2", "norm_bias_2");
}

// (input, weight, offsets). Hugging Face's mixtures of experts export as this operator of their
// own.
static Value experts_product(Call *c) {
  Value offsets = ir_convert(arg_tensor(c, "2"), HLOW_INT32);
  return aten(c, "aten._grouped_mm.default",
              ARGS(*arg_named(c, "0"), *arg_named(c, "1"), as_tensor(offsets)));
}

const Op transformer_ops[] = {
    {"aten._masked_softmax.default", masked_softmax, PROMOTE_SAME, FLOATS, "self"},
    {"aten._native_multi_head_attention.default", multi_head_attention, .accepts = FLOATS},
    {"aten._transformer_encoder_layer_fwd.default", encoder_layer, .accepts = FLOATS},
    {"transformers.grouped_mm_fallback.default", experts_product},
    {0},
};
