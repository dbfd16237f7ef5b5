// Fake quantization whose parameters follow a moving average of the range, as in quantization-aware
// training.
#include "lower/rule.h"

typedef struct {
  Value low, high;
} Extremes;

static Value is_on(Call *c, const char *name) {
  Value flag = arg_number(c, name);
  return ir_ne(flag, ir_like(flag, 0));
}

// An average that is infinite has seen nothing yet.
static Value moved(Call *c, Value average, Value now) {
  Value step = ir_mul(arg_scalar(c, "averaging_const", now), ir_sub(now, average));
  Value is_fresh = ir_eq(ir_abs(average), ir_highest(c->b, ir_dtype(average)));
  return ir_select(is_on(c, "observer_on"), ir_select(is_fresh, now, ir_add(average, step)),
                   average);
}

// ---- FBGEMM's choice of parameters, which mixes float32 and float64

static Value doubled(Value x) { return ir_convert(x, HLOW_FLOAT64); }
static Value single(Value x) { return ir_convert(x, HLOW_FLOAT32); }

static Value straddles_zero(Extremes e) {
  return ir_and(ir_lt(e.low, ir_like(e.low, 0)), ir_gt(e.high, ir_like(e.high, 0)));
}

static Extremes about_zero(Extremes e, Range levels) {
  int64_t half = (levels.max - levels.min) / 2;
  Value least = ir_like(e.low, (double)(-half - 1)), most = ir_like(e.low, (double)half);
  Value step = ir_max(ir_abs(ir_div(e.low, least)), ir_abs(ir_div(e.high, most)));
  return (Extremes){ir_select(straddles_zero(e), ir_mul(step, least), e.low),
                    ir_select(straddles_zero(e), ir_mul(step, most), e.high)};
}

// A scale may not be a denormal of float16, so a range that would give one is stretched.
static Value scale_for(Extremes *e, Range levels) {
  Value steps = ir_like(e->low, (double)(levels.max - levels.min)), zero = ir_like(steps, 0);
  Value scale = single(ir_div(ir_sub(doubled(e->high), doubled(e->low)), doubled(steps)));
  scale = ir_select(ir_is_finite(ir_reciprocal(scale)), scale, ir_like(scale, 0.1));
  Value least = ir_like(scale, 6.1e-5F), is_small = ir_lt(scale, least);
  Value stretch = ir_div(least, scale), width = ir_mul(least, steps);
  Value low = ir_select(ir_eq(e->high, zero), ir_neg(width), ir_mul(e->low, stretch));
  Value high = ir_select(ir_eq(e->low, zero), width, ir_mul(e->high, stretch));
  *e = (Extremes){ir_select(is_small, low, e->low), ir_select(is_small, high, e->high)};
  return ir_max(scale, least);
}

// It comes from whichever end of the range errs less.
static Value zero_for(Extremes e, Value scale, Range levels, bool is_symmetric) {
  Value low = ir_div(doubled(e.low), doubled(scale)),
        high = ir_div(doubled(e.high), doubled(scale));
  Value least = ir_like(low, (double)levels.min), most = ir_like(low, (double)levels.max);
  Value is_low_nearer =
      ir_lt(ir_add(ir_abs(least), ir_abs(low)), ir_add(ir_abs(most), ir_abs(high)));
  Value zero = ir_select(is_low_nearer, ir_sub(least, low), ir_sub(most, high));
  if (is_symmetric) zero = ir_select(straddles_zero(e), ir_scale(ir_add(least, most), 0.5), zero);
  return ir_round(ir_clamp(zero, least, most));
}

// ---- The operator

enum { PLAIN, WITH_MASK, FUNCTIONAL };
static const char *const STATE[] = {"running_min", "running_max", "scale", "zero_point"};

static Value finish(Call *c, Value y, Value mask, const Value *state) {
  Value last = result(c, y);
  if (c->op->variant != PLAIN) last = result(c, mask);
  for (int i = 0; i < COUNT_OF(STATE); i++) {
    Value next = ir_reshape(state[i], ir_shape(arg_tensor(c, STATE[i])));
    if (c->op->variant == FUNCTIONAL)
      last = result(c, next);
    else
      write_tensor(c, arg_alias(c, STATE[i]), next);
  }
  return last;
}

static Value observe_and_fake_quantize(Call *c) {
  Value x = arg_tensor(c, "self"), state[COUNT_OF(STATE)];
  bool by_channel = arg_bool(c, "per_row_fake_quant"),
       is_symmetric = arg_bool(c, "symmetric_quant");
  int axis = by_channel ? arg_dim(c, "ch_axis", ir_rank(x)) : 0;
  Size count = by_channel ? ir_dim(x, axis) : size_of(1);
  for (int i = 0; i < COUNT_OF(STATE); i++) {
    state[i] = ir_flatten(arg_tensor(c, STATE[i]));
    if (size_eq(ir_numel(state[i]), count) != YES)
      return unsupported(c, "an observer that has yet to be sized; call the model once first");
  }
  if (ir_dtype(x) != HLOW_FLOAT32 || ir_dtype(state[0]) != HLOW_FLOAT32)
    return unsupported(c, "observers of anything but float32");
  Range levels = {arg_int(c, "quant_min"), arg_int(c, "quant_max")};
  if (levels.min >= levels.max) return invalid(c, "quant_min must be less than quant_max");
  Axes others = axes_others(by_channel ? AXES(axis) : (Axes){0}, ir_rank(x));
  Extremes e = {state[0] = moved(c, state[0], ir_flatten(ir_reduce(x, others, &MINIMUM))),
                state[1] = moved(c, state[1], ir_flatten(ir_reduce(x, others, &MAXIMUM)))};
  if (is_symmetric) e = about_zero(e, levels);
  e = (Extremes){ir_min(e.low, ir_like(x, 0)), ir_max(e.high, ir_like(x, 0))};
  Value scale = scale_for(&e, levels), on = is_on(c, "fake_quant_on");
  Value zero = ir_convert(zero_for(e, scale, levels, is_symmetric), ir_dtype(state[3]));
  state[2] = ir_select(on, ir_convert(scale, ir_dtype(state[2])), state[2]);
  state[3] = ir_select(on, zero, state[3]);
  Args faked =
      apply(c, "aten.fake_quantize_per_channel_affine_cachemask.default",
            ARGS(as_tensor(by_channel ? x : ir_unsqueeze(x, 0)), as_tensor(scale), as_tensor(zero),
                 as_int(c, axis), as_int(c, levels.min), as_int(c, levels.max)));
  if (failed(c)) return x;
  Value y = ir_reshape(to_tensor(c, &faked.at[0]), ir_shape(x)),
        mask = ir_reshape(to_tensor(c, &faked.at[1]), ir_shape(x));
  return finish(c, ir_select(on, y, x), ir_or(ir_not(on), mask), state);
}

const Op observer_ops[] = {
    {"aten.fused_moving_avg_obs_fake_quant.default", observe_and_fake_quantize, .variant = PLAIN},
    {"aten._fused_moving_avg_obs_fq_helper.default", observe_and_fake_quantize,
     .variant = WITH_MASK},
    {"aten._fused_moving_avg_obs_fq_helper_functional.default", observe_and_fake_quantize,
     .variant = FUNCTIONAL},
    {0},
};
