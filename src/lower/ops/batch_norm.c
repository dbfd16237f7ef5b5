// Batch normalisation in all of its forms, its gradient, and instance normalisation.
#include "lower/ops/backward.h"
#include "lower/ops/normalization.h"

// A row's variant says what follows the output among the results, in this order.
enum {
  STATISTICS = 1,  // The batch's mean and inverse deviation. They are empty unless it trains.
  RESERVE = 2,     // cuDNN's scratch space, which is empty here.
  BACKEND = 4,     // Which implementation ran.
  RUNNING = 8,     // The new running statistics, which are then not written.
  ALWAYS_TRAINS = 16,
};

static bool trains(Call *c) {
  return c->op->variant & ALWAYS_TRAINS || arg_bool(c, "training") || arg_bool(c, "train") ||
         arg_bool(c, "update");
}

// cuDNN's operators have names of their own for some arguments.
static const char *either(Call *c, const char *name, const char *other) {
  return arg_given(c, name) ? name : other;
}

static Value per_channel(Value x, Value vector) {
  return ir_broadcast_in(vector, ir_shape(x), AXES(1));
}

static Value required_vector(Call *c, const char *name, Value x) {
  return arg_given(c, name) ? channel_vector(c, name, x) : invalid(c, "'%s' is needed", name);
}

static Value inverse_deviation(Call *c, Value variance) {
  return ir_rsqrt(ir_add(variance, arg_scalar(c, either(c, "eps", "epsilon"), variance)));
}

// Eager keeps a batch's statistics in the parameters' dtype, and goes on from the rounded values.
static Value as_stored(Call *c, Value x) { return widen(cast(x, norm_parameter_dtype(c))); }

// It rounds the sums and the variance too, except in float16, where they could overflow.
static Value as_summed(Call *c, Value x) { return c->dtype == HLOW_FLOAT16 ? x : as_stored(c, x); }

// (1 - momentum) * running + momentum * batch
static void update_running(Call *c, const char *name, Value x, Value batch) {
  Value running = channel_vector(c, name, x);
  if (!ir_present(running)) return;
  Value momentum = arg_scalar(c, either(c, "momentum", "exponential_average_factor"), x);
  bool changes = trains(c) && !ir_is_empty(x);
  if (changes)
    running = ir_add(ir_mul(ir_sub(ir_like(x, 1), momentum), running), ir_mul(momentum, batch));
  if (c->op->variant & RUNNING)
    result_as(c, running, tensor_dtype(arg_alias(c, name)));
  else if (changes)
    write_tensor(c, arg_alias(c, name), running);
}

static Value batch_norm(Call *c) {
  Value x = arg_tensor(c, "input");
  if (ir_is_empty(x) && !c->op->variant) return x;
  if (ir_rank(x) < 2) return invalid(c, "batch norm needs channels, but got %s", ir_type_text(x));
  Value weight = channel_vector(c, "weight", x), bias = channel_vector(c, "bias", x);
  DType parameters = norm_parameter_dtype(c);
  bool training = trains(c);
  Axes others = axes_others(AXES(1), ir_rank(x));
  Value count = ir_size(c->b, ir_dtype(x), shape_numel(shape_pick(ir_shape(x), others)));
  NormMoments batch = moments_over(x, others);
  Value squares = as_summed(c, batch.squares);
  Value mean = training ? as_stored(c, batch.mean) : required_vector(c, "running_mean", x);
  Value inverse = training
                      ? as_stored(c, inverse_deviation(c, as_summed(c, ir_div(squares, count))))
                      : inverse_deviation(c, required_vector(c, "running_var", x));

  // Stored statistics fold into one scale and one shift.
  Value scale = ir_present(weight) ? ir_mul(inverse, weight) : inverse;
  Value shift = ir_present(bias) ? bias : ir_full_like(scale, 0);
  Value centred = training ? ir_sub(x, per_channel(x, mean)) : x;
  if (!training) shift = ir_sub(shift, ir_mul(mean, scale));
  result(c, ir_add(ir_mul(centred, per_channel(x, scale)), per_channel(x, shift)));

  Value nothing = ir_full(c->b, ir_dtype(x), SHAPE(size_of(0)), 0);
  if (c->op->variant & STATISTICS) {
    result_as(c, training ? mean : nothing, parameters);
    result_as(c, training ? inverse : nothing, parameters);
  }
  if (c->op->variant & RESERVE) result_as(c, nothing, HLOW_UINT8);
  if (c->op->variant & BACKEND) result_size(c, size_of(0));
  update_running(c, "running_mean", x, as_summed(c, batch.mean));
  update_running(c, "running_var", x, ir_div(squares, ir_offset(count, -1)));
  return norm_finish(c);
}

static Value batch_norm_backward(Call *c) {
  Value x = arg_tensor(c, "input"), grad = arg_tensor(c, either(c, "grad_out", "grad_output"));
  require_gradient_shape(c, grad, ir_shape(x));
  bool training = trains(c);
  Value mean = required_vector(c, training ? "save_mean" : "running_mean", x);
  // What is called save_var holds the inverse deviation too.
  Value inverse = training ? required_vector(c, either(c, "save_invstd", "save_var"), x)
                           : inverse_deviation(c, required_vector(c, "running_var", x));
  Value unit = ir_mul(ir_sub(x, per_channel(x, mean)), per_channel(x, inverse));
  Value weight = channel_vector(c, "weight", x);
  Value scale = per_channel(x, ir_present(weight) ? ir_mul(inverse, weight) : inverse);
  Axes others = axes_others(AXES(1), ir_rank(x));
  Value dx = training ? standardization_gradient(grad, unit, scale, others) : ir_mul(grad, scale);
  result_if_wanted(c, dx, c->dtype);
  result_if_wanted(c, ir_reduce(ir_mul(grad, unit), others, &SUM), norm_parameter_dtype(c));
  return result_if_wanted(c, ir_reduce(grad, others, &SUM), norm_parameter_dtype(c));
}

// ---- Instance norm

// A copy of the argument for each sample of x, end to end and in its own dtype.
static Arg for_each_sample(Call *c, const char *name, Value x) {
  if (!arg_given(c, name)) return AS_NONE;
  Value copies = ir_broadcast(channel_vector(c, name, x), shape_range(ir_shape(x), 0, 2));
  return as_tensor(cast(ir_flatten(copies), tensor_dtype(arg_alias(c, name))));
}

static void store_average(Call *c, const char *name, const Arg *copies, Value x) {
  if (!arg_given(c, name)) return;
  Value each = ir_reshape(widen(to_tensor(c, copies)), shape_range(ir_shape(x), 0, 2));
  write_tensor(c, arg_alias(c, name), ir_flatten(ir_mean_keep(each, AXES(0))));
}

// The batch norm of a single sample that has every sample's channels.
static Value instance_norm(Call *c) {
  Value x = arg_tensor(c, "input");
  if (ir_rank(x) < 2)
    return invalid(c, "instance norm needs channels, but got %s", ir_type_text(x));
  Shape merged = shape_with(ir_shape(x), 1, size_mul(ir_dim(x, 0), ir_dim(x, 1)));
  Value sample = ir_reshape(cast(x, c->dtype), shape_with(merged, 0, size_of(1)));
  Arg mean = for_each_sample(c, "running_mean", x), variance = for_each_sample(c, "running_var", x);
  Value y =
      aten(c, "aten.batch_norm.default",
           ARGS(as_tensor(sample), for_each_sample(c, "weight", x), for_each_sample(c, "bias", x),
                mean, variance, *arg_named(c, "use_input_stats"), *arg_named(c, "momentum"),
                *arg_named(c, "eps"), as_bool(c, false)));
  if (arg_bool(c, "use_input_stats")) {
    store_average(c, "running_mean", &mean, x);
    store_average(c, "running_var", &variance, x);
  }
  return ir_reshape(y, ir_shape(x));
}

const Op batch_norm_ops[] = {
    {"aten.batch_norm.default", batch_norm, PROMOTE_FIRST, FLOATS},
    {"aten.native_batch_norm.default aten._native_batch_norm_legit.default "
     "aten._native_batch_norm_legit.no_stats aten._native_batch_norm_legit_no_training.default "
     "aten.miopen_batch_norm.default",
     batch_norm, PROMOTE_FIRST, FLOATS, .variant = STATISTICS},
    {"aten._native_batch_norm_legit_functional.default", batch_norm, PROMOTE_FIRST, FLOATS,
     .variant = STATISTICS | RUNNING},
    {"aten._batch_norm_no_update.default aten.cudnn_batch_norm.default", batch_norm, PROMOTE_FIRST,
     FLOATS, .variant = STATISTICS | RESERVE},
    {"aten._batch_norm_with_update.default", batch_norm, PROMOTE_FIRST, FLOATS,
     .variant = STATISTICS | RESERVE | ALWAYS_TRAINS},
    {"aten._batch_norm_with_update_functional.default", batch_norm, PROMOTE_FIRST, FLOATS,
     .variant = STATISTICS | RESERVE | RUNNING | ALWAYS_TRAINS},
    {"aten._batch_norm_impl_index.default", batch_norm, PROMOTE_FIRST, FLOATS,
     .variant = STATISTICS | RESERVE | BACKEND},
    {"aten.native_batch_norm_backward.default aten.batch_norm_backward.default",
     batch_norm_backward, PROMOTE_FIRST, FLOATS},
    {"aten.cudnn_batch_norm_backward.default aten.miopen_batch_norm_backward.default",
     batch_norm_backward, PROMOTE_FIRST, FLOATS, .variant = ALWAYS_TRAINS},
    {"aten.instance_norm.default", instance_norm, PROMOTE_FIRST, FLOATS},
    {0},
};
