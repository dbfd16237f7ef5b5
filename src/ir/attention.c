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

static Value query_position(const Attention *a, Shape shape, int dim) {
  Value query = ir_iota(a->q.b, HLOW_INT32, shape, dim);
  return a->first_query.b ? ir_add(query, a->first_query) : query;
}

static Value xor_shifted(Value x, int bits) {
  return ir_xor(x, ir_shift_right(x, ir_like(x, bits)));
}

static Value times(Value x, uint64_t factor) {
  return ir_mul(x, ir_int(x.b, HLOW_UINT64, (int64_t)factor));
}

// The output of SplitMix64 (Steele, Lea and Flood, 2014) at a position in the stream of `seed`.
static Value split_mix(Value seed, Value position) {
  Value steps = ir_convert(ir_offset(position, 1), HLOW_UINT64);
  Value z = ir_add(seed, times(steps, 0x9E3779B97F4A7C15));
  z = times(xor_shifted(z, 30), 0xBF58476D1CE4E5B9);
  return xor_shifted(times(xor_shifted(z, 27), 0x94D049BB133111EB), 31);
}

// Dropout on something in the shape of the scores. Each dimension splits the stream again.
static Value dropped(const Attention *a, Value x) {
  enum { DIGITS = 24 };
  if (a->dropout == 0) return x;
  Value bits = a->seed;
  int rank = ir_rank(x);
  for (int d = 0; d < rank; d++) {
    Shape line = shape_with(shape_filled(rank, 1), d, ir_dim(x, d));
    bits = split_mix(
        bits, d == rank - 2 ? query_position(a, line, d) : ir_iota(x.b, HLOW_INT32, line, d));
  }
  Value drawn = ir_convert(ir_shift_right(bits, ir_like(bits, 64 - DIGITS)), HLOW_INT32);
  Value keep = ir_ge(drawn, ir_like(drawn, ceil(ldexp(a->dropout, DIGITS))));
  return ir_mul(x, ir_convert(keep, ir_dtype(x)));
}

// Makes up for the dropped weights.
static Value rescaled(const Attention *a, Value x) {
  return a->dropout == 0 || a->dropout == 1 ? x : ir_scale(x, 1 / (1 - a->dropout));
}

Value attention_scores(const Attention *a) {
  Builder *b = a->q.b;
  Value scores = ir_mul(times_transpose(a->q, a->k), a->scale);
  if (ir_present(a->bias)) scores = ir_add(scores, a->bias);
  if (!a->causal) return scores;
  Shape pairs = SHAPE(ir_dim(a->q, -2), ir_dim(a->k, -2));
  return ir_select(ir_ge(query_position(a, pairs, 0), ir_iota(b, HLOW_INT32, pairs, 1)), scores,
                   ir_like(a->q, -INFINITY));
}

Value attention_output(const Attention *a) {
  int last = ir_rank(a->q) - 1;
  if (!a->rounded)
    return rescaled(a, ir_matmul(dropped(a, ir_softmax(attention_scores(a), last, true)), a->v));
  Value s = ir_rounded(attention_scores(a)), top = ir_reduce_keep(s, AXES(last), &MAXIMUM);
  Value e = ir_exp(ir_sub(s, top)), sum = ir_reduce_keep(e, AXES(last), &SUM);
  Value y = ir_mul(ir_matmul(rounded(a, dropped(a, e)), a->v), rescaled(a, ir_reciprocal(sum)));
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
  Value dw = rescaled(a, dropped(a, times_transpose(saved->grad, a->v)));
  Value ds = ir_mul(w, ir_sub(dw, along));
  return (AttentionGradients){ir_mul(ir_matmul(rounded(a, ds), a->k), a->scale),
                              ir_mul(transpose_times(rounded(a, ds), a->q), a->scale),
                              rescaled(a, transpose_times(rounded(a, dropped(a, w)), saved->grad)),
                              ds};
}

// ---- Composites

enum { DROPOUT_DIGITS = 62 };  // An attribute is an integer.

bool ir_is_attention(Value x) {
  return ir_is_composite(x, &ATTENTION) || ir_is_composite(x, &ATTENTION_WITH_STATISTICS) ||
         ir_is_composite(x, &ATTENTION_GRADIENT);
}

Attention ir_attention_of(Value x) {
  const Value *at = ir_node(x)->operands;
  return (Attention){at[0],
                     at[1],
                     at[2],
                     at[3],
                     at[4],
                     ir_attribute_int(x, 0),
                     (DType)ir_attribute_int(x, 1),
                     ldexp((double)ir_attribute_int(x, 2), -DROPOUT_DIGITS),
                     at[5]};
}

AttentionSaved ir_attention_saved_of(Value x) {
  const Value *at = ir_node(x)->operands + ATTENTION_OPERANDS;
  return (AttentionSaved){at[0], at[1], at[2]};
}

// Building the `plain` form has checked every shape, and gives the types.
static Value whole(const Composite *composite, const Attention *a, Values more, Value plain) {
  Builder *b = a->q.b;
  if (b->status || ir_is_empty(a->k) || ir_is_empty(plain)) return plain;
  Value operands[ATTENTION_OPERANDS + 3] = {
      a->q, a->k, a->v, a->bias, a->scale, a->dropout != 0 ? a->seed : ir_absent(b)};
  int64_t dropout = (int64_t)ceil(ldexp(a->dropout, DROPOUT_DIGITS));
  for (int i = 0; i < more.count; i++) operands[ATTENTION_OPERANDS + i] = more.at[i];
  return ir_composite(composite,
                      (Node){.operands = operands,
                             .operand_count = ATTENTION_OPERANDS + more.count,
                             ATTRIBUTES(ir_one_int(b, a->causal), ir_one_int(b, a->rounded),
                                        ir_one_int(b, dropout)),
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
  return with_statistics(&a, ir_operand(self, ATTENTION_OPERANDS));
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
