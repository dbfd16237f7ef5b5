// Hands attention and its gradient to cuDNN, and makes the trials that check it on the device.
#include <math.h>

#include "ir/attention.h"
#include "passes/narrow_products.h"
#include "passes/passes.h"
#include "target/cuda/cuda.h"
#include "target/cuda/cudnn.h"

// ---- What cuDNN takes

static bool is_narrow(const Attention *a, Value x) {
  return !ir_present(x) || (shape_is_constant(ir_shape(x)) && fits_exactly(x, a->rounded));
}

// cuDNN wants a bias for each pair of a query and a key.
static Shape expanded_bias(const Attention *a) {
  return shape_join(shape_range(ir_shape(a->bias), 0, 2), SHAPE(ir_dim(a->q, 2), ir_dim(a->k, 2)));
}

static bool has_small_bias(const Attention *a) {
  enum { MOST_ADDED = 1 << 27 };
  return !ir_present(a->bias) ||
         shape_numel(expanded_bias(a)).value - ir_numel(a->bias).value <= MOST_ADDED;
}

// Its dropout takes a seed that is fixed when the program is compiled.
static bool suits_cudnn(Value x, int widest_head) {
  enum { WIDEST_ANYWHERE = 128, WIDTH_STEP = 8 };
  Attention a = ir_attention_of(x);
  double scale;
  if (!a.rounded || a.dropout != 0 || ir_rank(a.q) != 4 || !ir_as_splat(a.scale, &scale) ||
      !(scale > 0) || isinf(scale))
    return false;
  if (!is_narrow(&a, a.q) || !is_narrow(&a, a.k) || !is_narrow(&a, a.v) || !is_narrow(&a, a.bias) ||
      !has_small_bias(&a))
    return false;
  if (ir_is_composite(x, &ATTENTION_GRADIENT)) {
    AttentionSaved saved = ir_attention_saved_of(x);
    if (!is_narrow(&a, saved.grad) || !is_narrow(&a, saved.out)) return false;
  }
  int64_t width = ir_dim(a.q, 3).value, value_width = ir_dim(a.v, 3).value;
  bool has_odd_length = ir_dim(a.q, 2).value % 2 || ir_dim(a.k, 2).value % 2;
  return dtype_bits(a.rounded) == 16 && width <= widest_head && width % WIDTH_STEP == 0 &&
         (value_width == width || widest_head > WIDEST_ANYWHERE) &&
         !(ir_present(a.bias) && has_odd_length && !ir_is_composite(x, &ATTENTION));
}

// Keys and values whose heads are repeated for a group of queries, as they were before.
static Value without_repeats(Value x) {
  Value repeated = ir_operand(x, 0), source = ir_operand(repeated, 0);
  if (!ir_is(x, IR_RESHAPE) || !ir_is(repeated, IR_BROADCAST) || ir_rank(repeated) != 5) return x;
  Shape shape = shape_drop(ir_shape(repeated), AXES(2));
  int group = axes_find(ir_attribute_axes(repeated, 0), 2);
  bool fits = (group < 0 || size_is(ir_dim(source, group), 1)) &&
              size_is(ir_numel(source), shape_numel(shape)) &&
              shape_eq(shape_with(shape, 1, ir_dim(x, 1)), ir_shape(x)) == YES;
  return fits ? ir_reshape(source, shape) : x;
}

// ---- Masks. cuDNN loses its way among infinite or huge biases, so those are brought nearer.

typedef struct {
  Value bias;          // What cuDNN gets.
  Value top, top_now;  // For each query: the largest bias that it sees, before and after.
} Mask;

static Value largest_seen(const Attention *a, Value bias) {
  Shape pairs = SHAPE(ir_dim(a->q, 2), ir_dim(a->k, 2));
  Value is_seen =
      ir_ge(ir_iota(bias.b, HLOW_INT32, pairs, 0), ir_iota(bias.b, HLOW_INT32, pairs, 1));
  if (a->causal) bias = ir_select(is_seen, bias, ir_like(bias, -INFINITY));
  return ir_reduce_keep(bias, AXES(3), &MAXIMUM);
}

// A key that is hidden stays far below one whose bias is only the lowest number.
static Value tamed(const Attention *a, Value bias) {
  bool is_half = a->rounded == HLOW_FLOAT16;
  Value hidden = ir_like(bias, is_half ? -dtype_max(HLOW_FLOAT16) : -0x1p42);
  Value lowest = ir_like(bias, is_half ? -0x1p15 : -0x1p41);
  return ir_select(ir_eq(bias, ir_like(bias, -INFINITY)), hidden,
                   ir_select(ir_lt(bias, lowest), lowest, bias));
}

static Mask mask_of(const Attention *a) {
  if (!ir_present(a->bias)) return (Mask){a->bias};
  Value top = largest_seen(a, a->bias);
  return (Mask){ir_broadcast(ir_convert(tamed(a, a->bias), a->rounded), expanded_bias(a)), top,
                tamed(a, top)};
}

// `x` has a row for each query.
static Value unless_unseeing(const Mask *mask, Value x, Value otherwise) {
  if (!ir_present(mask->bias)) return x;
  return ir_select(ir_eq(mask->top, ir_like(mask->top, -INFINITY)), otherwise, x);
}

// A log-sum-exp under one of the two biases, as it is under the other.
static Value rebased(const Mask *mask, Value sums, Value from, Value to) {
  if (!ir_present(mask->bias)) return sums;
  return ir_select(ir_eq(from, to), sums, ir_add(ir_sub(sums, from), to));
}

// ---- Fusing

static bool has_heads_inside(Value q) {
  return ir_is(q, IR_TRANSPOSE) && axes_equal(ir_attribute_axes(q, 0), AXES(0, 2, 1, 3));
}

static FusedAttention operands_for(Value x, const Mask *mask) {
  Attention a = ir_attention_of(x);
  FusedAttention f = {narrowed(a.q, a.rounded), narrowed(a.k, a.rounded), narrowed(a.v, a.rounded),
                      mask->bias, .causal = a.causal};
  ir_as_splat(a.scale, &f.scale);
  f.heads_inside = has_heads_inside(f.q);
  Value k = without_repeats(f.k), v = without_repeats(f.v);
  // The gradient has every head's share apart.
  if (ir_is_composite(x, &ATTENTION_GRADIENT) || !size_is(ir_dim(k, 1), ir_dim(v, 1))) return f;
  f.k = k;
  f.v = v;
  return f;
}

static Value fused_gradient(Value x, const FusedAttention *f, const Mask *mask) {
  AttentionSaved saved = ir_attention_saved_of(x);
  Value sums = rebased(mask, saved.log_sum_exp, mask->top, mask->top_now);
  // A query that sees no key then gives every key a weight of 0.
  sums = ir_squeeze(unless_unseeing(mask, sums, ir_like(sums, 0)), 3);
  Value whole = cudnn_attention_gradient(f, sums, narrowed(saved.grad, ir_dtype(f->q)),
                                         narrowed(saved.out, ir_dtype(f->q)));
  Value d[3];
  for (int i = 0; i < 3; i++) d[i] = ir_convert(ir_result(whole, i), ir_dtype(x));
  return ir_tuple(d, 3);
}

static Value fused(Value x) {
  Attention a = ir_attention_of(x);
  Mask mask = mask_of(&a);
  FusedAttention f = operands_for(x, &mask);
  if (ir_is_composite(x, &ATTENTION_GRADIENT)) return fused_gradient(x, &f, &mask);
  bool statistics = ir_is_composite(x, &ATTENTION_WITH_STATISTICS);
  Value whole = cudnn_attention(&f, statistics), out = ir_result(whole, 0);
  out = ir_convert(unless_unseeing(&mask, out, ir_like(out, 0)), ir_dtype(x));
  if (!statistics) return out;
  Value sums = rebased(&mask, ir_unsqueeze(ir_result(whole, 1), 3), mask.top_now, mask.top);
  return ir_tuple(
      VALUES(out, ir_squeeze(unless_unseeing(&mask, sums, ir_operand(x, ATTENTION_OPERANDS)), 3)));
}

// ---- Trials

// Uniform in [-2, 2).
static Value random_like(Value *state, Shape shape, DType dtype) {
  Value drawn = ir_random_bits(*state, HLOW_UINT32, shape);
  *state = ir_result(drawn, 0);
  Value x = ir_offset(ir_scale(ir_convert(ir_result(drawn, 1), HLOW_FLOAT32), 0x1p-30), -2);
  return ir_convert(ir_convert(x, dtype), HLOW_FLOAT32);
}

// An operand that cuDNN will get in the same shape and layout as it gets `model`.
static Value random_operand(Value *state, Value model, bool heads_inside, Size heads) {
  Axes order = heads_inside ? AXES(0, 2, 1, 3) : AXES(0, 1, 2, 3);
  Value x =
      ir_transpose(random_like(state, shape_pick(ir_shape(model), order), ir_dtype(model)), order);
  Size group = size_div(heads, ir_dim(x, 1));
  if (size_is(group, 1)) return x;
  x = ir_broadcast_in(x, shape_insert(ir_shape(x), 2, group), AXES(0, 1, 3, 4));
  return ir_reshape(x, shape_with(ir_shape(model), 1, heads));
}

// It hides a quarter of the keys, and from the first query all of them.
static Value random_bias(Value *state, Value model) {
  Value bias = random_like(state, ir_shape(model), ir_dtype(model));
  Value query = ir_iota(state->b, HLOW_INT32, ir_shape(bias), 2);
  Value is_blind = ir_eq(query, ir_like(query, size_is(ir_dim(bias, 2), 1) ? -1 : 0));
  return ir_select(ir_or(is_blind, ir_lt(bias, ir_like(bias, -1))), ir_like(bias, -INFINITY), bias);
}

// The same kind of composite as `x`, on random operands.
static Value sample_of(Value x, const FusedAttention *f, Value state) {
  Size heads = ir_dim(f->q, 1);
  DType dtype = ir_dtype(f->q);
  Attention a = {
      .scale = ir_scalar(state.b, HLOW_FLOAT32, f->scale), .causal = f->causal, .rounded = dtype};
  a.q = random_operand(&state, f->q, f->heads_inside, heads);
  a.k = random_operand(&state, f->k, f->heads_inside, heads);
  a.v = random_operand(&state, f->v, f->heads_inside, heads);
  a.bias = ir_present(f->bias) ? random_bias(&state, f->bias) : ir_absent(state.b);
  if (ir_is_composite(x, &ATTENTION)) return ir_attention(&a);
  Value forward = ir_attention_with_statistics(&a, ir_like(a.q, 0));
  if (!ir_is_composite(x, &ATTENTION_GRADIENT)) return forward;
  Value out = ir_convert(ir_convert(ir_result(forward, 0), dtype), HLOW_FLOAT32);
  return ir_attention_gradient(&a, &(AttentionSaved){random_like(&state, ir_shape(out), dtype), out,
                                                     ir_unsqueeze(ir_result(forward, 1), 3)});
}

// Each side rounds the weights and the result to 8 bits. A wrong layout, scale or mask is off by
// about as much as the values themselves.
static Value agree(Value ours, Value reference) {
  Axes all = axes_range(0, ir_rank(ours));
  Value largest = ir_reduce(ir_abs(reference), all, &MAXIMUM);
  Value allowed = ir_offset(ir_scale(largest, 0x1p-5), 0x1p-10);
  return ir_reduce(ir_le(ir_abs(ir_sub(ours, reference)), allowed), all, &MINIMUM);
}

static Module trial_of(Value x, const FusedAttention *f) {
  Arena *arena = x.b->arena;
  Module trial = {ir_builder_new(arena)};
  Value seed = ir_argument(trial.b, HLOW_UINT64, SHAPE(size_of(2)), false);
  VEC_PUSH(arena, trial.arguments, (Port){seed, PORT_SEED});
  Value sample = sample_of(x, f, seed), ours = fused(sample),
        verdict = ir_int(trial.b, HLOW_BOOL, true);
  for (int i = 0; i < ir_node(sample)->type_count; i++)
    verdict = ir_and(verdict, agree(ir_result(ours, i), ir_result(sample, i)));
  VEC_PUSH(arena, trial.results, (Port){verdict, PORT_OUTPUT});
  return trial;
}

typedef struct {
  int widest_head;
  Trials trials;
  Map tried;
} Fuser;

// The layers of a model mostly make the same call.
static void add_trial(Fuser *fuser, Value x) {
  Attention a = ir_attention_of(x);
  Mask mask = mask_of(&a);
  FusedAttention f = operands_for(x, &mask);
  const char *key = arena_printf(x.b->arena, "%p %s %s %s %s %a %d %d", ir_node(x)->detail,
                                 ir_type_text(f.q), ir_type_text(f.k), ir_type_text(f.v),
                                 ir_present(f.bias) ? ir_type_text(f.bias) : "", f.scale, f.causal,
                                 f.heads_inside);
  void **slot = map_slot_string(&fuser->tried, key);
  if (!*slot) VEC_PUSH(x.b->arena, fuser->trials, trial_of(x, &f));
  *slot = fuser;
}

static Value fuse(Value x, void *context) {
  Fuser *fuser = context;
  if (!ir_is_attention(x) || !suits_cudnn(x, fuser->widest_head)) return x;
  add_trial(fuser, x);
  return fused(x);
}

// The call that gives no statistics is quicker, and takes more shapes.
static Value drop_unused_statistics(Value x, void *context) {
  (void)context;
  Value source = ir_operand(x, 0);
  if (!ir_is(x, IR_RESULT) || ir_attribute_int(x, 0) ||
      !ir_is_composite(source, &ATTENTION_WITH_STATISTICS) || ir_node(source)->uses > 1)
    return x;
  Attention a = ir_attention_of(source);
  return ir_attention(&a);
}

Trials cuda_call_cudnn(Module *module, int widest_head) {
  Fuser fuser = {widest_head, .tried = {module->b->arena}};
  if (!ir_may_have_composite(module, ir_is_attention)) return fuser.trials;
  ir_rewrite(module, drop_unused_statistics, NULL);
  ir_rewrite(module, fuse, &fuser);
  return fuser.trials;
}
