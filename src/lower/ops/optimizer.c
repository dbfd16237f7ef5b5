// The steps of the fused optimizers, gradient scaling, and the _foreach_ operators that have no
// plain twin. Hyperparameters may vary between calls, and are combined in float64 as Python would.
#include "lower/math/elementary.h"
#include "lower/rule.h"

// A float, or a tensor with one element.
static Value setting(Call *c, const char *name) { return cast(arg_number(c, name), HLOW_FLOAT64); }
static Value times(Value x, Value factor) { return ir_mul(x, cast(factor, ir_dtype(x))); }

// ---- One parameter

// An optimizer's first arguments are lists, with an item for each parameter. These are the items.
enum { PARAMETER, GRADIENT, MEAN, SQUARES, LARGEST, MOST_LISTS };
enum { MOMENTUM = MEAN, SUM_OF_SQUARES = MEAN };  // In place of Adam's.

typedef struct {
  Value at[MOST_LISTS];  // Widened, or absent.
  Value count;           // Of steps, this one included.
} Slots;

static Value decayed(Call *c, Value grad, Value parameter) {
  Value decay = setting(c, "weight_decay");
  return ir_select(equals(decay, 0), grad, ir_add(grad, times(parameter, decay)));
}

static void sgd(Call *c, Slots *s, Value grad) {
  grad = decayed(c, grad, s->at[PARAMETER]);
  if (ir_present(s->at[MOMENTUM])) {
    Value momentum = setting(c, "momentum"), share = one_minus(setting(c, "dampening"));
    s->at[MOMENTUM] = arg_bool(c, "is_first_step")
                          ? grad
                          : ir_add(times(s->at[MOMENTUM], momentum), times(grad, share));
    grad =
        arg_bool(c, "nesterov") ? ir_add(grad, times(s->at[MOMENTUM], momentum)) : s->at[MOMENTUM];
  }
  s->at[PARAMETER] = ir_sub(s->at[PARAMETER], times(grad, setting(c, "lr")));
}

static void descend(Call *c, Slots *s, Value direction, Value spread, Value rate) {
  spread = ir_add(spread, cast(setting(c, "eps"), ir_dtype(spread)));
  s->at[PARAMETER] = ir_sub(s->at[PARAMETER], ir_div(times(direction, rate), spread));
}

static void adagrad(Call *c, Slots *s, Value grad) {
  grad = decayed(c, grad, s->at[PARAMETER]);
  s->at[SUM_OF_SQUARES] = ir_add(s->at[SUM_OF_SQUARES], ir_square(grad));
  Value slowing = ir_offset(ir_mul(ir_offset(s->count, -1), setting(c, "lr_decay")), 1);
  descend(c, s, grad, ir_sqrt(s->at[SUM_OF_SQUARES]), ir_div(setting(c, "lr"), slowing));
}

static void adam_without_decay(Call *c, Slots *s, Value grad) {
  Value beta1 = setting(c, "beta1"), beta2 = setting(c, "beta2");
  s->at[MEAN] = ir_add(s->at[MEAN], times(ir_sub(grad, s->at[MEAN]), one_minus(beta1)));
  Value squares = s->at[SQUARES] =
      ir_add(times(s->at[SQUARES], beta2), ir_mul(times(grad, one_minus(beta2)), grad));
  if (arg_bool(c, "amsgrad")) squares = s->at[LARGEST] = ir_max(s->at[LARGEST], squares);
  Value correction = cast(ir_sqrt(one_minus(ir_pow(beta2, s->count))), ir_dtype(grad));
  descend(c, s, s->at[MEAN], ir_div(ir_sqrt(squares), correction),
          ir_div(setting(c, "lr"), one_minus(ir_pow(beta1, s->count))));
}

static void adam(Call *c, Slots *s, Value grad) {
  adam_without_decay(c, s, decayed(c, grad, s->at[PARAMETER]));
}

static void adamw(Call *c, Slots *s, Value grad) {
  Value kept = one_minus(ir_mul(setting(c, "lr"), setting(c, "weight_decay")));
  s->at[PARAMETER] = times(s->at[PARAMETER], kept);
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
  if (index < counts.count) s.count = cast(to_number(c, &counts.at[index]), HLOW_FLOAT64);
  for (int k = 0; k < MOST_LISTS; k++)
    s.at[k] = lists[k].count ? widen(lists[k].at[index]) : ir_absent(c->b);
  if (arg_given(c, "grad_scale"))
    s.at[GRADIENT] =
        ir_div(s.at[GRADIENT], cast(setting(c, "grad_scale"), ir_dtype(s.at[GRADIENT])));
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
  Value skips = arg_given(c, "found_inf") ? equals(setting(c, "found_inf"), 1)
                                          : ir_int(c->b, HLOW_BOOL, false);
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
    result(c, cast(times(widen(grad), setting(c, "inv_scale")), ir_dtype(grad)));
  }
  return result(c, found);
}

// The scale shrinks on overflow, and grows after `growth_interval` steps without one.
static Value update_scale(Call *c) {
  Value scale = arg_tensor(c, "self"), streak = ir_offset(arg_tensor(c, "growth_tracker"), 1);
  Value overflowed = ir_not(equals(setting(c, "found_inf"), 0));
  Value due = ir_eq(streak, arg_scalar(c, "growth_interval", streak));
  Value grown = times(scale, setting(c, "scale_growth_factor"));
  grown = ir_select(ir_reshape(ir_and(due, ir_is_finite(grown)), (Shape){0}), grown, scale);
  result(c, ir_select(overflowed, times(scale, setting(c, "scale_backoff_factor")), grown));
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
