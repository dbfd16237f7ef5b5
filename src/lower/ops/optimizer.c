// The steps of the fused optimizers, gradient scaling, and the _foreach_ operators that have no
// plain twin. Hyperparameters may vary between calls.
#include "lower/math/elementary.h"
#include "lower/rule.h"

// A number, or a tensor with one element, as a scalar in the dtype of `like`.
static Value scalar(Call *c, const Arg *arg, Value like) {
  Value x = arg->kind == ARG_TENSOR ? ir_reshape(to_tensor(c, arg), (Shape){0}) : to_number(c, arg);
  return cast(x, ir_dtype(like));
}

static Value setting(Call *c, const char *name, Value like) {
  return scalar(c, arg_named(c, name), like);
}

static Value times(Call *c, Value x, const char *name) { return ir_mul(x, setting(c, name, x)); }

// 1 - x, subtracted before it is rounded, as a beta is close to 1.
static Value complement(Call *c, const char *name, Value like) {
  return cast(one_minus(cast(arg_number(c, name), HLOW_FLOAT64)), ir_dtype(like));
}

static Value found_overflow(Call *c) {
  if (!arg_given(c, "found_inf")) return ir_int(c->b, HLOW_BOOL, false);
  return ir_convert(ir_reshape(arg_tensor(c, "found_inf"), (Shape){0}), HLOW_BOOL);
}

// ---- One parameter

// An optimizer's first arguments are lists, with an item for each parameter. These are the items.
enum { PARAMETER, GRADIENT, MEAN, SQUARES, LARGEST, MOST_LISTS };
enum { MOMENTUM = MEAN, SUM_OF_SQUARES = MEAN };  // In place of Adam's.

typedef struct {
  Value at[MOST_LISTS];  // Widened, or absent.
  Value count;           // Of steps, this one included.
} Slots;

static Value decayed(Call *c, Value grad, Value parameter) {
  Value decay = setting(c, "weight_decay", grad);
  return ir_select(equals(decay, 0), grad, ir_add(grad, ir_mul(parameter, decay)));
}

static void sgd(Call *c, Slots *s, Value grad) {
  grad = decayed(c, grad, s->at[PARAMETER]);
  if (ir_present(s->at[MOMENTUM])) {
    Value moved = ir_add(times(c, s->at[MOMENTUM], "momentum"),
                         ir_mul(grad, complement(c, "dampening", grad)));
    moved = s->at[MOMENTUM] = arg_bool(c, "is_first_step") ? grad : moved;
    grad = arg_bool(c, "nesterov") ? ir_add(grad, times(c, moved, "momentum")) : moved;
  }
  s->at[PARAMETER] = ir_sub(s->at[PARAMETER], times(c, grad, "lr"));
}

// parameter -= (lr / slowing) direction / (spread + eps)
static void descend(Call *c, Slots *s, Value direction, Value spread, Value slowing) {
  Value change = ir_mul(direction, ir_div(setting(c, "lr", slowing), slowing));
  spread = ir_add(spread, setting(c, "eps", spread));
  s->at[PARAMETER] = ir_sub(s->at[PARAMETER], ir_div(change, spread));
}

static void adagrad(Call *c, Slots *s, Value grad) {
  grad = decayed(c, grad, s->at[PARAMETER]);
  s->at[SUM_OF_SQUARES] = ir_add(s->at[SUM_OF_SQUARES], ir_square(grad));
  Value slowing = ir_offset(times(c, ir_offset(s->count, -1), "lr_decay"), 1);
  descend(c, s, grad, ir_sqrt(s->at[SUM_OF_SQUARES]), slowing);
}

// 1 - beta^count, in a form that does not cancel.
static Value bias_correction(Call *c, const char *beta, Value count) {
  return ir_neg(ir_expm1(ir_mul(count, ir_log1p(ir_neg(complement(c, beta, count))))));
}

static void adam_without_decay(Call *c, Slots *s, Value grad) {
  Value gap = ir_sub(grad, s->at[MEAN]);
  s->at[MEAN] = ir_add(s->at[MEAN], ir_mul(gap, complement(c, "beta1", gap)));
  Value fresh = ir_mul(ir_mul(grad, complement(c, "beta2", grad)), grad);
  Value squares = s->at[SQUARES] = ir_add(times(c, s->at[SQUARES], "beta2"), fresh);
  if (arg_bool(c, "amsgrad")) squares = s->at[LARGEST] = ir_max(s->at[LARGEST], squares);
  Value spread = ir_div(ir_sqrt(squares), ir_sqrt(bias_correction(c, "beta2", s->count)));
  descend(c, s, s->at[MEAN], spread, bias_correction(c, "beta1", s->count));
}

static void adam(Call *c, Slots *s, Value grad) {
  adam_without_decay(c, s, decayed(c, grad, s->at[PARAMETER]));
}

static void adamw(Call *c, Slots *s, Value grad) {
  Value kept = one_minus(times(c, setting(c, "lr", grad), "weight_decay"));
  s->at[PARAMETER] = ir_mul(s->at[PARAMETER], kept);
  adam_without_decay(c, s, grad);
}

// ---- All parameters

typedef struct {
  void (*update)(Call *c, Slots *s, Value grad);
  int lists;  // How many of its first arguments it returns.
} Optimizer;

static Slots stepped(Call *c, const Values *lists, int index) {
  const Optimizer *optimizer = c->op->data;
  Args counts = arg_list(c, "state_steps");
  Slots s = {.count = ir_absent(c->b)};
  for (int k = 0; k < MOST_LISTS; k++)
    s.at[k] = lists[k].count ? widen(lists[k].at[index]) : ir_absent(c->b);
  if (index < counts.count) s.count = scalar(c, &counts.at[index], s.at[PARAMETER]);
  if (arg_given(c, "grad_scale"))
    s.at[GRADIENT] = ir_div(s.at[GRADIENT], setting(c, "grad_scale", s.at[GRADIENT]));
  optimizer->update(c, &s, arg_bool(c, "maximize") ? ir_neg(s.at[GRADIENT]) : s.at[GRADIENT]);
  return s;
}

// Gives the lists anew, one after the other. With `found_inf`, the step is skipped.
static Value step(Call *c) {
  const Optimizer *optimizer = c->op->data;
  Values lists[MOST_LISTS] = {0};
  for (int k = 0; k < optimizer->lists; k++) {
    lists[k] = arg_tensors(c, c->parameters.at[k].name);
    if (lists[k].count && lists[k].count != lists[PARAMETER].count)
      return invalid(c, "the lists must have one length");
  }
  Slots *slots = NEW_ARRAY(c->b->arena, Slots, lists[PARAMETER].count);
  for (int i = 0; i < lists[PARAMETER].count; i++) slots[i] = stepped(c, lists, i);
  Value skips = found_overflow(c);
  for (int k = 0; k < optimizer->lists; k++) {
    for (int i = 0; i < lists[k].count; i++) {
      Value old = lists[k].at[i];
      result(c, ir_select(skips, old, cast(slots[i].at[k], ir_dtype(old))));
    }
  }
  return no_result(c);
}

// ---- GradScaler

static Value unscale(Call *c) {
  Values grads = arg_tensors(c, "self");
  Value found = arg_tensor(c, "found_inf");
  for (int i = 0; i < grads.count; i++) {
    Value grad = grads.at[i];
    Value finite = ir_reduce(ir_is_finite(grad), axes_range(0, ir_rank(grad)), &MINIMUM);
    found = constant_if(ir_not(finite), 1, found);
    result(c, cast(times(c, widen(grad), "inv_scale"), ir_dtype(grad)));
  }
  return result(c, found);
}

// The scale shrinks on overflow, and grows after `growth_interval` steps without one.
static Value update_scale(Call *c) {
  Value scale = arg_tensor(c, "self"), streak = ir_offset(arg_tensor(c, "growth_tracker"), 1);
  Value overflowed = found_overflow(c);
  Value due = ir_eq(streak, arg_scalar(c, "growth_interval", streak));
  Value grown = times(c, scale, "scale_growth_factor");
  grown = ir_select(ir_reshape(ir_and(due, ir_is_finite(grown)), (Shape){0}), grown, scale);
  result(c, ir_select(overflowed, times(c, scale, "scale_backoff_factor"), grown));
  return result(c, constant_if(ir_or(overflowed, due), 0, streak));
}

// ---- Other forms of _foreach_ operators. The row names the form that does the work.

static Value renamed(Call *c) {
  c->results = apply(c, c->op->data, c->args.at, c->args.count);
  return no_result(c);
}

static Value with_scalars_in_tensor(Call *c) {
  Value scalars = arg_tensor(c, "scalars");
  int count = arg_list(c, "self").count;
  REQUIRE_EQ(c, ir_numel(scalars), count, "each tensor needs one scalar");
  Arg *items = NEW_ARRAY(c->b->arena, Arg, count);
  for (int i = 0; i < count; i++) {
    Value item = ir_pick(scalars, 0, size_of(i));
    items[i] = as_number(to_number(c, (Arg[]){as_tensor(item)}));
  }
  c->args.at[3] = as_list(c, items, count);
  return renamed(c);
}

// a * b + c, which Dynamo writes for an optimizer's `alpha` or `value` that is a tensor.
static Value multiply_add(Call *c) {
  return aten(c, "aten.addcmul.default",
              ARGS(*arg_named(c, "2"), *arg_named(c, "0"), *arg_named(c, "1")));
}

#define OPTIMIZER(names, ...)                               \
  {                                                         \
    names, step, .data = &(const Optimizer) { __VA_ARGS__ } \
  }

const Op optimizer_ops[] = {
    OPTIMIZER("aten._fused_sgd.default aten._fused_sgd.tensor_lr", sgd, 3),
    OPTIMIZER("aten._fused_adagrad.default", adagrad, 4),  // It returns the counts too.
    OPTIMIZER("aten._fused_adagrad.tensor_lr", adagrad, 3),
    OPTIMIZER("aten._fused_adam.default aten._fused_adam.tensor_lr", adam, 5),
    OPTIMIZER("aten._fused_adamw.default aten._fused_adamw.tensor_lr", adamw, 5),
    {"aten._amp_foreach_non_finite_check_and_unscale.default", unscale},
    {"aten._amp_update_scale.default", update_scale},
    {"prims.fma.default", multiply_add},
    {"aten._foreach_maximum.Scalar", renamed, .data = "aten._foreach_clamp_min.Scalar"},
    {"aten._foreach_maximum.ScalarList", renamed, .data = "aten._foreach_clamp_min.ScalarList"},
    {"aten._foreach_minimum.Scalar", renamed, .data = "aten._foreach_clamp_max.Scalar"},
    {"aten._foreach_minimum.ScalarList", renamed, .data = "aten._foreach_clamp_max.ScalarList"},
    {"aten._foreach_addcmul.Tensor", with_scalars_in_tensor,
     .data = "aten._foreach_addcmul.ScalarList"},
    {"aten._foreach_addcdiv.Tensor", with_scalars_in_tensor,
     .data = "aten._foreach_addcdiv.ScalarList"},
    {0},
};
