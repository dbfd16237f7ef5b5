// Scaled dot-product attention, and the kernels that PyTorch picks among for it.
#include <math.h>

#include "ir/attention.h"
#include "ir/nn.h"
#include "lower/ops/backward.h"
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

// The mask as something to add to the scores.
static Value mask_as_bias(Call *c, Value mask, Value q) {
  int rank = ir_rank(q);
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

static Attention read_attention(Call *c, bool grouped) {
  Value qkv[] = {arg_tensor(c, "query"), arg_tensor(c, "key"), arg_tensor(c, "value")};
  Shape batch = {0};
  for (int i = 0; i < 3; i++) {
    if (i && grouped) qkv[i] = repeat_heads(c, qkv[i], ir_dim(qkv[0], -3));
    int rank = ir_rank(qkv[i]);
    if (rank < 2 || !shape_broadcast(batch, shape_range(ir_shape(qkv[i]), 0, rank - 2), &batch))
      invalid(c, "query, key and value must be batches of matrices that broadcast together");
  }
  for (int i = 0; i < 3; i++)
    qkv[i] = ir_broadcast(qkv[i], shape_join(batch, SHAPE(ir_dim(qkv[i], -2), ir_dim(qkv[i], -1))));
  Value q = qkv[0], mask = arg_tensor(c, arg_given(c, "attn_bias") ? "attn_bias" : "attn_mask");
  Value scale = arg_given(c, "scale") ? arg_scalar(c, "scale", q) : default_scale(q);
  return (Attention){q, qkv[1], qkv[2], mask_as_bias(c, mask, q), scale, arg_bool(c, "is_causal")};
}

static Value weights(const Attention *a) {
  return ir_softmax(attention_scores(a), ir_rank(a->q) - 1, true);
}

static DType narrow_dtype(const Call *c) {
  return c->dtype != c->compute ? c->dtype : HLOW_NO_DTYPE;
}

static double dropout_of(Call *c) {
  double p = arg_float(c, "dropout_p");
  if (p >= 0 && p <= 1) return p;
  invalid(c, "the dropout probability must lie between 0 and 1");
  return 0;
}

static void draw_dropout(Call *c, Attention *a) {
  a->dropout = dropout_of(c);
  a->seed =
      a->dropout != 0 ? random_bits(c, HLOW_UINT64, (Shape){0}) : ir_int(c->b, HLOW_UINT64, 0);
}

// Whether PyTorch would pick its fused kernel for the CPU.
static bool is_fused(Call *c) {
  const Tensor *q = arg_alias(c, "query");
  bool fits = !arg_given(c, "attn_mask") || tensor_rank(arg_alias(c, "attn_mask")) != 3;
  for (int i = 0; i < 3; i++) {
    const Tensor *t = to_alias(c, &c->args.at[i]);
    Axes same = arg_bool(c, "enable_gqa") ? AXES(0, 3) : AXES(0, 1, 3);
    fits = fits && tensor_rank(t) == 4 &&
           shape_eq(shape_pick(tensor_shape(t), same), shape_pick(tensor_shape(q), same)) != NO;
  }
  return fits;
}

static Value attention(Call *c) {
  Attention a = read_attention(c, arg_bool(c, "enable_gqa"));
  draw_dropout(c, &a);
  if ((is_fused(c) && a.dropout == 0) || has_narrow_products(c)) a.rounded = narrow_dtype(c);
  return ir_attention(&a);
}

// Also gives the weights. A given dropout mask says which to keep, and the values make up for it.
static Value math_attention(Call *c) {
  Attention a = read_attention(c, arg_bool(c, "enable_gqa"));
  // This kernel adds any mask, even a bool one.
  a.bias = mask_as_bias(c, cast(arg_tensor(c, "attn_mask"), c->compute), a.q);
  Value w = weights(&a), keep = arg_tensor(c, "dropout_mask");
  double p = arg_float(c, "dropout_p");
  if (p > 0 && ir_present(keep)) {
    w = ir_select(ir_convert(keep, HLOW_BOOL), w, ir_like(w, 0));
    a.v = ir_scale(a.v, 1 / (1 - p));
  } else if (p > 0) {
    w = drop_elements(c, w, p);
  }
  return results(c, VALUES(ir_matmul(w, a.v), w));
}

// ---- Fused kernels, over [batch, heads, length, width]

static Attention read_fused(Call *c) {
  Attention a = read_attention(c, true);
  if (ir_rank(a.q) != 4) invalid(c, "query, key and value need 4 dimensions");
  if (arg_bool(c, "return_debug_mask")) unsupported(c, "the debug mask of an attention kernel");
  return a;
}

// Adds the output as a result, and gives what the backward pass needs of the softmax. A query that
// sees no key gets `unseeing`.
static Value attend(Call *c, Attention *a, double unseeing) {
  draw_dropout(c, a);
  a->rounded = narrow_dtype(c);
  Value both = ir_attention_with_statistics(a, ir_like(a->q, unseeing));
  result(c, ir_result(both, 0));
  return ir_result(both, 1);
}

static Value cpu_flash_attention(Call *c) {
  Attention a = read_fused(c);
  if (arg_float(c, "dropout_p") != 0) return invalid(c, "this kernel has no dropout");
  return result_as(c, attend(c, &a, 0), c->compute);
}

// The GPU's kernels also return the state of their random numbers, as a seed and an offset. In
// place of the offset, this tells the backward pass that the seed is one of hlow's.
enum { OWN_SEED = 0x686C6F77 };

static Value seed_mark(const Attention *a, DType dtype) {
  return ir_int(a->q.b, dtype, a->dropout != 0 ? OWN_SEED : 0);
}

static void seed_results(Call *c, const Attention *a) {
  result_as(c, ir_bitcast(a->seed, HLOW_INT64), HLOW_INT64);
  result_as(c, seed_mark(a, HLOW_INT64), HLOW_INT64);
}

static Value zeros(Call *c, DType dtype, Shape shape) {
  return result_as(c, ir_full(c->b, dtype, shape, 0), dtype);
}

// The offsets of sequences that differ in length, which there are none of, and the two lengths.
static void sequence_results(Call *c, const Attention *a) {
  results(c, VALUES(ir_absent(c->b), ir_absent(c->b)));
  result_size(c, ir_dim(a->q, 2));
  result_size(c, ir_dim(a->k, 2));
}

// Unlike the others, the GPU's flash kernel aligns its causal triangle with the last key.
static Attention read_gpu_flash(Call *c) {
  Attention a = read_fused(c);
  Size queries = ir_dim(a.q, 2), keys = ir_dim(a.k, 2);
  if (a.causal && !size_is(queries, keys)) {
    Value query = ir_unsqueeze(ir_range(c->b, HLOW_INT32, queries), 1);
    Value last_seen = ir_add(query, ir_size(c->b, HLOW_INT32, size_sub(keys, queries)));
    a.bias = mask_as_bias(c, ir_le(ir_range(c->b, HLOW_INT32, keys), last_seen), a.q);
    a.causal = false;
  }
  return a;
}

static Value gpu_flash_attention(Call *c) {
  Attention a = read_gpu_flash(c);
  result_as(c, attend(c, &a, INFINITY), HLOW_FLOAT32);
  sequence_results(c, &a);
  result_as(c, ir_stack(VALUES(a.seed, seed_mark(&a, HLOW_UINT64)), 0), HLOW_UINT64);
  zeros(c, HLOW_UINT64, (Shape){0});
  return zeros(c, c->dtype, SHAPE(size_of(0)));
}

static Value cudnn_attention(Call *c) {
  Attention a = read_fused(c);
  result_as(c, ir_unsqueeze(attend(c, &a, -INFINITY), 3), HLOW_FLOAT32);
  sequence_results(c, &a);
  seed_results(c, &a);
  return result(c, ir_absent(c->b));
}

// Its log-sum-exp is padded to a multiple of 32 queries, or empty if it is not asked for.
static Value efficient_attention(Call *c) {
  Attention a = read_fused(c);
  Size queries = ir_dim(a.q, 2);
  Size padded = size_mul(size_ceil_div(queries, 32), arg_bool(c, "compute_log_sumexp") ? 32 : 0);
  Value sums = attend(c, &a, 0);
  sums = ir_pad_dim(sums, ir_like(sums, INFINITY), 2, size_of(0), size_sub(padded, queries));
  result_as(c, sums, HLOW_FLOAT32);
  seed_results(c, &a);
  return no_result(c);
}

// ---- Gradients of the fused kernels

// The sum over each group of query heads that shares a head of `model`.
static Value sum_groups(Value x, Value model) {
  Size heads = ir_dim(model, 1), group = size_div(ir_dim(x, 1), size_max(heads, 1));
  Shape grouped = shape_insert(shape_with(ir_shape(x), 1, heads), 2, group);
  return size_is(group, 1) ? x : ir_reduce(ir_reshape(x, grouped), AXES(2), &SUM);
}

enum { GPU_FLASH = 1 };

static Value state_word(Value state, int index) {
  Value word = ir_narrow(ir_reshape(state, SHAPE(ir_numel(state))), 0, size_of(index), size_of(1));
  return ir_bitcast(ir_reshape(word, (Shape){0}), HLOW_UINT64);
}

static void recall_dropout(Call *c, Attention *a) {
  if (dropout_of(c) == 0) return;
  Value state = arg_tensor(c, "philox_seed");
  if (!ir_present(state)) {
    invalid(c, "this kernel has no dropout");
    return;
  }
  a->dropout = dropout_of(c);
  a->seed = state_word(state, 0);
  Value mark = c->op->variant == GPU_FLASH ? state_word(state, 1)
                                           : state_word(arg_tensor(c, "philox_offset"), 0);
  check(
      c, ir_eq(mark, ir_like(mark, OWN_SEED)),
      "attention dropped weights in a forward pass that hlow did not run, so it cannot tell which");
}

static Value attention_backward(Call *c) {
  Attention a = (c->op->variant == GPU_FLASH ? read_gpu_flash : read_fused)(c);
  recall_dropout(c, &a);
  Value grad = cast(arg_tensor(c, "0"), c->compute), out = cast(arg_tensor(c, "out"), c->compute);
  require_gradient_shape(c, grad, ir_shape(out));
  Value sums = cast(arg_tensor(c, "logsumexp"), c->compute);
  if (ir_rank(sums) == 3) sums = ir_unsqueeze(sums, 3);
  sums = ir_narrow(sums, 2, size_of(0), ir_dim(a.q, 2));
  if (has_narrow_products(c)) a.rounded = narrow_dtype(c);
  AttentionSaved saved = {grad, out, sums};
  Value d = ir_attention_gradient(&a, &saved);
  result(c, ir_result(d, 0));
  result(c, sum_groups(ir_result(d, 1), arg_tensor(c, "key")));
  result(c, sum_groups(ir_result(d, 2), arg_tensor(c, "value")));
  Args wanted = arg_list(c, "grad_input_mask");
  if (wanted.count < 4) return no_result(c);
  return result(
      c, to_int(c, &wanted.at[3]) ? attention_gradients(&a, &saved).scores : ir_absent(c->b));
}

#define OF_FLOATS PROMOTE_SAME, FLOATS, "query key value"

const Op attention_ops[] = {
    {"aten.scaled_dot_product_attention.default", attention, OF_FLOATS},
    {"aten._scaled_dot_product_attention_math.default", math_attention, OF_FLOATS},
    {"aten._scaled_dot_product_flash_attention_for_cpu.default", cpu_flash_attention, OF_FLOATS},
    {"aten._scaled_dot_product_flash_attention.default", gpu_flash_attention, OF_FLOATS},
    {"aten._scaled_dot_product_cudnn_attention.default", cudnn_attention, OF_FLOATS},
    {"aten._scaled_dot_product_efficient_attention.default", efficient_attention, OF_FLOATS},
    {"aten._scaled_dot_product_flash_attention_for_cpu_backward.default "
     "aten._scaled_dot_product_cudnn_attention_backward.default "
     "aten._scaled_dot_product_efficient_attention_backward.default",
     attention_backward, OF_FLOATS},
    {"aten._scaled_dot_product_flash_attention_backward.default", attention_backward, OF_FLOATS,
     .variant = GPU_FLASH},
    {0},
};
