// Scaled dot-product attention and its gradient, as composites. Operands are float32 or float64.
#pragma once

#include "ir/ops.h"

// safe_softmax(scale * q k^T + bias) v, for q [..., l, e], k [..., s, e] and v [..., s, f] with
// equal leading dimensions.
typedef struct {
  Value q, k, v;
  Value bias;  // Optional. It has the rank of the scores, and broadcasts to them.
  Value scale;
  bool causal;  // Query i sees keys 0 to i.
  // Unless this is HLOW_NO_DTYPE, the exponentials are rounded to it and divided by their sum last,
  // as in fused kernels, and the results will be rounded to it too.
  DType rounded;
  // The probability that a weight is dropped. If it is not 0, the uint64 scalar `seed` and a
  // weight's position decide, so that any block of the weights can be computed again.
  double dropout;
  Value seed;
  Value first_query;  // For a block of the queries, an int32 scalar. Otherwise it is zeroed.
} Attention;

// What the gradient needs besides: those of the output and of the forward pass.
typedef struct {
  Value grad, out;
  Value log_sum_exp;  // [..., l, 1]
} AttentionSaved;

// Each has q, k, v, bias, scale and seed as its first operands.
enum { ATTENTION_OPERANDS = 6 };
extern const Composite ATTENTION, ATTENTION_WITH_STATISTICS, ATTENTION_GRADIENT;
bool ir_is_attention(Value x);  // Any of those.
Attention ir_attention_of(Value composite);

Value ir_attention(const Attention *a);
// A second result has the log-sum-exp of each query's scores, or the scalar `unseeing` if it sees
// no key. That is the last operand.
Value ir_attention_with_statistics(const Attention *a, Value unseeing);
// The gradients of q, k and v.
Value ir_attention_gradient(const Attention *a, const AttentionSaved *saved);
AttentionSaved ir_attention_saved_of(Value gradient);

// ---- The same as plain operations

Value attention_scores(const Attention *a);  // What the softmax is taken of.
Value attention_output(const Attention *a);
Value attention_log_sum_exp(const Attention *a, Value unseeing);
typedef struct {
  Value q, k, v, scores;
} AttentionGradients;
AttentionGradients attention_gradients(const Attention *a, const AttentionSaved *saved);
