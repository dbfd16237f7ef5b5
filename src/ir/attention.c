// Attention's formulas, and the composites that stand for them.
#include "ir/attention.h"

#include <math.h>

#include "ir/nn.h"

// ---- Formulas

// x y^T and x^T y, for each matrix of the batch.
static Value times_transpose(Value x, Value y) {
  int last = ir_rank(x) - 1;
  Axes batch = axes_range(0, last - 1);
  return ir_dot(x, y, (DotDims){batch, batch, AXES(last), AXES(last)});
}

static Value transpose_times(Value x, Value y) {
  int rows = ir_rank(x) - 2;
  Axes batch = axes_range(0, rows);
  return ir_dot(x, y, (DotDims){batch, batch, AXES(rows), AXES(rows)});
}

static Value rounded(const Attention *a, Value x) {
  return a->rounded ? ir_convert(ir_convert(x, a->rounded), ir_dtype(x)) : x;
}

Value attention_scores(const Attention *a) {
  Builder *b = a->q.b;
  Value scores = ir_mul(times_transpose(a->q, a->k), a->scale);
  if (ir_present(a->bias)) scores = ir_add(scores, a->bias);
  if (!a->causal) return scores;
  Shape pairs = SHAPE(ir_dim(a->q, -2), ir_dim(a->k, -2));
  Value query = ir_iota(b, HLOW_INT32, pairs, 0);
  if (a->first_query.b) query = ir_add(query, a->first_query);
  return ir_select(ir_ge(query, ir_iota(b, HLOW_INT32, pairs, 1)), scores,
                   ir_like(a->q, -INFINITY));
}

Value attention_output(const Attention *a) {
  int last = ir_rank(a->q) - 1;
  if (!a->rounded) return ir_matmul(ir_softmax(attention_scores(a), last, true), a->v);
  Value s = ir_rounded(attention_scores(a)), top = ir_reduce_keep(s, AXES(last), &MAXIMUM);
  Value e = ir_exp(ir_sub(s, top)), sum = ir_reduce_keep(e, AXES(last), &SUM);
  Value y = ir_mul(ir_matmul(rounded(a, e), a->v), ir_reciprocal(sum));
  return ir_select(ir_eq(top, ir_like(s, -INFINITY)), ir_like(y, 0), y);
}

Value attention_log_sum_exp(const Attention *a, Value unseeing) {
  int last = ir_rank(a->q) - 1;
  Value s = ir_rounded(attention_scores(a)), top = ir_reduce(s, AXES(last), &MAXIMUM);
  Value sum = ir_reduce(ir_exp(ir_sub(s, ir_unsqueeze(top, last))), AXES(last), &SUM);
  return ir_select(ir_eq(top, ir_like(s, -INFINITY)), unseeing, ir_add(top, ir_log(sum)));
}

// With weights w = exp(scores - logsumexp), the scores' gradient is w (g v^T - sum(g out)).
AttentionGradients attention_gradients(const Attention *a, const AttentionSaved *saved) {
  Value s = ir_rounded(attention_scores(a)), unseen = ir_eq(s, ir_like(s, -INFINITY));
  Value w = ir_select(unseen, ir_like(s, 0), ir_exp(ir_sub(s, saved->log_sum_exp)));
  Value along = ir_reduce_keep(ir_mul(saved->grad, saved->out), AXES(ir_rank(s) - 1), &SUM);
  Value ds = ir_mul(w, ir_sub(times_transpose(saved->grad, a->v), along));
  return (AttentionGradients){ir_mul(ir_matmul(rounded(a, ds), a->k), a->scale),
                              ir_mul(transpose_times(rounded(a, ds), a->q), a->scale),
                              transpose_times(rounded(a, w), saved->grad), ds};
}

// ---- Composites

bool ir_is_attention(Value x) {
  return ir_is_composite(x, &ATTENTION) || ir_is_composite(x, &ATTENTION_WITH_STATISTICS) ||
         ir_is_composite(x, &ATTENTION_GRADIENT);
}

Attention ir_attention_of(Value x) {
  const Value *at = ir_node(x)->operands;
  return (Attention){
      at[0], at[1], at[2], at[3], at[4], ir_attribute_int(x, 0), (DType)ir_attribute_int(x, 1)};
}

AttentionSaved ir_attention_saved_of(Value x) {
  return (AttentionSaved){ir_operand(x, 5), ir_operand(x, 6), ir_operand(x, 7)};
}

// Building the `plain` form has checked every shape, and gives the types.
static Value whole(const Composite *composite, const Attention *a, Values more, Value plain) {
  Builder *b = a->q.b;
  if (b->status || ir_is_empty(a->k) || ir_is_empty(plain)) return plain;
  Value operands[8] = {a->q, a->k, a->v, a->bias, a->scale};
  for (int i = 0; i < more.count; i++) operands[5 + i] = more.at[i];
  return ir_composite(composite,
                      (Node){.operands = operands,
                             .operand_count = 5 + more.count,
                             ATTRIBUTES(ir_one_int(b, a->causal), ir_one_int(b, a->rounded)),
                             .types = ir_node(plain)->types,
                             .type_count = ir_node(plain)->type_count});
}

static Value expand_attention(Value self) {
  Attention a = ir_attention_of(self);
  return attention_output(&a);
}

const Composite ATTENTION = {"attention", expand_attention};

Value ir_attention(const Attention *a) {
  return whole(&ATTENTION, a, (Values){0}, attention_output(a));
}

static Value with_statistics(const Attention *a, Value unseeing) {
  return ir_tuple(VALUES(ir_attention(a), attention_log_sum_exp(a, unseeing)));
}

static Value expand_with_statistics(Value self) {
  Attention a = ir_attention_of(self);
  return with_statistics(&a, ir_operand(self, 5));
}

const Composite ATTENTION_WITH_STATISTICS = {"attention_with_statistics", expand_with_statistics,
                                             .expands_early = true};

Value ir_attention_with_statistics(const Attention *a, Value unseeing) {
  return whole(&ATTENTION_WITH_STATISTICS, a, (Values){&unseeing, 1}, with_statistics(a, unseeing));
}

static Value gradient(const Attention *a, const AttentionSaved *saved) {
  AttentionGradients d = attention_gradients(a, saved);
  return ir_tuple(VALUES(d.q, d.k, d.v));
}

static Value expand_gradient(Value self) {
  Attention a = ir_attention_of(self);
  AttentionSaved saved = ir_attention_saved_of(self);
  return gradient(&a, &saved);
}

const Composite ATTENTION_GRADIENT = {"attention_gradient", expand_gradient, .expands_early = true};

Value ir_attention_gradient(const Attention *a, const AttentionSaved *saved) {
  Values more = {VALUES(saved->grad, saved->out, saved->log_sum_exp)};
  return whole(&ATTENTION_GRADIENT, a, more, gradient(a, saved));
}
