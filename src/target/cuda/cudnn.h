// The custom calls by which XLA reaches cuDNN's fused attention.
#pragma once

#include "ir/ops.h"

// Tensors are [batch, heads, length, width], and have a 16-bit dtype.
typedef struct {
  Value q, k, v;
  Value bias;  // Optional, and finite. [1 or batch, 1 or heads, queries, keys]
  double scale;
  bool causal;
  bool heads_inside;  // In memory, the length comes before the heads.
} FusedAttention;

// The output, and with `statistics` each query's log-sum-exp, as float32[batch, heads, queries].
Value cudnn_attention(const FusedAttention *a, bool statistics);
// The gradients of q, k and v.
Value cudnn_attention_gradient(const FusedAttention *a, Value log_sum_exp, Value grad, Value out);
