// Batch, layer and RMS normalisation.
#include "ir/nn.h"
#include "lower/rule.h"

typedef struct {
  Value mean, variance;  // With size 1 where they were taken.
} Moments;

static Moments moments(Value x, Axes dims) {
  Value mean = ir_mean_keep(x, dims);
  return (Moments){mean, ir_mean_keep(ir_square(ir_sub(x, mean)), dims)};
}

// ---- Over the last dimensions

static int normalized_rank(Call *c, Value x) {
  Shape shape = arg_shape(c, "normalized_shape");
  if (!shape.rank ||
      shape_eq(shape, shape_range(ir_shape(x), ir_rank(x) - shape.rank, ir_rank(x))) == NO)
    invalid(c, "%s does not end in the normalized shape %s", ir_type_text(x),
            shape_text(c->b->arena, shape));
  return shape.rank;
}

static Value layer_norm(Call *c) {
  Value x = arg_tensor(c, "input");
  return ir_layer_norm(x, arg_tensor(c, "weight"), arg_tensor(c, "bias"), arg_scalar(c, "eps", x),
                       normalized_rank(c, x));
}

static Value native_layer_norm(Call *c) {
  Value x = arg_tensor(c, "input");
  Moments m = moments(x, axes_range(ir_rank(x) - normalized_rank(c, x), ir_rank(x)));
  Value inverse = ir_rsqrt(ir_add(m.variance, arg_scalar(c, "eps", x)));
  return results(c,
                 VALUES(layer_norm(c), ir_is_empty(x) ? ir_full_like(m.mean, 0) : m.mean, inverse));
}

static Value rms_norm(Call *c) {
  Value x = arg_tensor(c, "input");
  Value eps = arg_given(c, "eps") ? arg_scalar(c, "eps", x) : ir_like(x, dtype_epsilon(c->compute));
  return ir_rms_norm(x, arg_tensor(c, "weight"), eps, normalized_rank(c, x));
}

// ---- By channel

static Value per_channel(Value x, Value vector) {
  return ir_broadcast_in(vector, ir_shape(x), AXES(1));
}

// running + momentum * (batch - running)
static void update_running(Call *c, const char *name, Value batch, bool functional) {
  Value running = arg_tensor(c, name), momentum = arg_scalar(c, "momentum", batch);
  if (!ir_present(running)) return;
  if (arg_bool(c, "training"))
    running = ir_add(ir_mul(ir_sub(ir_like(batch, 1), momentum), running), ir_mul(momentum, batch));
  if (functional)
    result_as(c, running, tensor_dtype(arg_alias(c, name)));
  else if (arg_bool(c, "training"))
    write_tensor(c, arg_alias(c, name), running);
}

enum { OUTPUT_ONLY, WITH_STATISTICS, FUNCTIONAL };

static Value batch_norm(Call *c) {
  Value x = arg_tensor(c, "input"), weight = arg_tensor(c, "weight"), bias = arg_tensor(c, "bias");
  if (ir_rank(x) < 2) return invalid(c, "batch norm needs channels, but got %s", ir_type_text(x));
  bool training = arg_bool(c, "training");
  Axes others = axes_others(AXES(1), ir_rank(x));
  Moments batch = moments(x, others);
  Value mean = training ? ir_flatten(batch.mean) : arg_tensor(c, "running_mean");
  Value variance = training ? ir_flatten(batch.variance) : arg_tensor(c, "running_var");

  // Stored statistics fold into one scale and one shift.
  Value inverse = ir_rsqrt(ir_add(variance, arg_scalar(c, "eps", x)));
  Value scale = ir_present(weight) ? ir_mul(inverse, weight) : inverse;
  Value shift = ir_present(bias) ? bias : ir_full_like(scale, 0);
  if (training)
    x = ir_sub(x, batch.mean);
  else
    shift = ir_sub(shift, ir_mul(mean, scale));
  result(c, ir_add(ir_mul(x, per_channel(x, scale)), per_channel(x, shift)));

  Value nothing = ir_full(c->b, ir_dtype(x), SHAPE(size_of(0)), 0);
  if (c->op->variant != OUTPUT_ONLY)
    results(c, VALUES(training ? mean : nothing, training ? inverse : nothing));
  if (ir_is_empty(x) && c->op->variant == OUTPUT_ONLY) return no_result(c);
  Value count = ir_size(c->b, ir_dtype(x), shape_numel(shape_pick(ir_shape(x), others)));
  Value unbiased = ir_mul(variance, ir_div(count, ir_offset(count, -1)));
  update_running(c, "running_mean", mean, c->op->variant == FUNCTIONAL);
  update_running(c, "running_var", unbiased, c->op->variant == FUNCTIONAL);
  return no_result(c);
}

const Op normalization_ops[] = {
    {"aten.layer_norm.default", layer_norm, PROMOTE_FIRST, FLOATS},
    {"aten.native_layer_norm.default", native_layer_norm, PROMOTE_FIRST, FLOATS},
    {"aten.rms_norm.default", rms_norm, PROMOTE_FIRST, FLOATS},
    {"aten.batch_norm.default", batch_norm, PROMOTE_FIRST, FLOATS, .variant = OUTPUT_ONLY},
    {"aten.native_batch_norm.default aten._native_batch_norm_legit.default "
     "aten._native_batch_norm_legit.no_stats aten._native_batch_norm_legit_no_training.default",
     batch_norm, PROMOTE_FIRST, FLOATS, .variant = WITH_STATISTICS},
    {"aten._native_batch_norm_legit_functional.default", batch_norm, PROMOTE_FIRST, FLOATS,
     .variant = FUNCTIONAL},
    {0},
};
