// Softmax, normalisation and recurrent layers, and what they expand to.
#include "ir/nn.h"

#include <math.h>

static bool check_float(Value x, const char *what) {
  if (ir_dtype(x) != HLOW_FLOAT32 && ir_dtype(x) != HLOW_FLOAT64)
    ir_fail(x.b, HLOW_INVALID, "%s is not defined for %s", what, hlow_dtype_name(ir_dtype(x)));
  return !x.b->status;
}

// ---- Softmax

// A compiler may recompute a product inside x - max(x) with a fused multiply-add. The largest
// element then misses 0 by the product's rounding error, which for large logits overflows exp. No
// fusion reaches through a select.
Value ir_rounded(Value x) { return ir_select(ir_eq(x, x), x, ir_like(x, NAN)); }

bool ir_is_rounded(Value x) {
  Value test = ir_operand(x, 0), kept = ir_operand(x, 1);
  double other;
  return ir_is(x, IR_SELECT) && ir_is(test, IR_EQ) && ir_same(ir_operand(test, 0), kept) &&
         ir_same(ir_operand(test, 1), kept) && ir_as_splat(ir_operand(x, 2), &other) &&
         isnan(other);
}

// A NaN reaches the whole row through the sum, so this maximum need not be made to keep it.
static const Monoid ROW_MAXIMUM = {ir_max, ir_lowest};

static Value expand_softmax(Value self) {
  Value x = ir_rounded(ir_operand(self, 0));
  Axes dim = ir_attribute_axes(self, 0);
  bool safe = ir_attribute_int(self, 1);
  Value top = ir_reduce_keep(x, dim, &ROW_MAXIMUM);
  if (safe) top = ir_max(top, ir_like(x, -dtype_max(ir_dtype(x))));
  Value e = ir_exp(ir_sub(x, top)), total = ir_reduce_keep(e, dim, &SUM);
  // Only a row of minus infinity adds up to 0.
  if (safe) total = ir_select(ir_eq(total, ir_like(x, 0)), ir_like(x, 1), total);
  return ir_div(e, total);
}

const Composite SOFTMAX = {"softmax", expand_softmax};

Value ir_softmax(Value x, int dim, bool safe) {
  if (!check_float(x, "softmax")) return ir_poison(x.b);
  return ir_composite(&SOFTMAX,
                      (Node){OPERANDS(x), ATTRIBUTES(ir_one_int(x.b, dim), ir_one_int(x.b, safe))});
}

// ---- Normalisation

static Axes normalized_dims(Value self) {
  return axes_range(ir_rank(self) - (int)ir_attribute_int(self, 0), ir_rank(self));
}

// x / sqrt(mean(x^2) + epsilon) * weight
static Value unit_power(Value x, Value weight, Value epsilon, Axes dims) {
  Value y = ir_mul(x, ir_rsqrt(ir_add(ir_mean_keep(ir_square(x), dims), epsilon)));
  return ir_present(weight) ? ir_mul(y, weight) : y;
}

static Value expand_layer_norm(Value self) {
  Value x = ir_operand(self, 0), bias = ir_operand(self, 2);
  Axes dims = normalized_dims(self);
  // Centring again removes the mean's rounding error, which a row far from zero would magnify.
  Value rough = ir_sub(x, ir_mean_keep(x, dims)),
        centred = ir_sub(rough, ir_mean_keep(rough, dims));
  Value y = unit_power(centred, ir_operand(self, 1), ir_operand(self, 3), dims);
  return ir_present(bias) ? ir_add(y, bias) : y;
}

static Value expand_rms_norm(Value self) {
  return unit_power(ir_operand(self, 0), ir_operand(self, 1), ir_operand(self, 2),
                    normalized_dims(self));
}

const Composite LAYER_NORM = {"layer_norm", expand_layer_norm};
const Composite RMS_NORM = {"rms_norm", expand_rms_norm};

bool ir_is_norm(Value x) {
  return ir_is_composite(x, &LAYER_NORM) || ir_is_composite(x, &RMS_NORM);
}

static bool check_affine(Value x, Value parameter, int dims) {
  Shape expected = shape_range(ir_shape(x), ir_rank(x) - dims, ir_rank(x));
  if (ir_present(parameter) &&
      (ir_dtype(parameter) != ir_dtype(x) || shape_eq(ir_shape(parameter), expected) == NO))
    ir_fail(x.b, HLOW_INVALID, "%s cannot scale or shift the last %d dimension(s) of %s",
            ir_type_text(parameter), dims, ir_type_text(x));
  return check_float(x, "normalisation");
}

Value ir_layer_norm(Value x, Value weight, Value bias, Value epsilon, int dims) {
  if (!check_affine(x, weight, dims) || !check_affine(x, bias, dims)) return ir_poison(x.b);
  return ir_composite(
      &LAYER_NORM, (Node){OPERANDS(x, weight, bias, epsilon), ATTRIBUTES(ir_one_int(x.b, dims))});
}

Value ir_rms_norm(Value x, Value weight, Value epsilon, int dims) {
  if (!check_affine(x, weight, dims)) return ir_poison(x.b);
  return ir_composite(&RMS_NORM,
                      (Node){OPERANDS(x, weight, epsilon), ATTRIBUTES(ir_one_int(x.b, dims))});
}

// ---- Recurrent layers

static Value expand_recurrence(Value self) { return ir_operand(self, 0); }

const Composite RECURRENCE = {"recurrence", expand_recurrence};

Value ir_recurrence_result(Value computed, const RecurrentLayer *r, RecurrenceResult which) {
  return ir_composite(
      &RECURRENCE,
      (Node){OPERANDS(computed, r->from_input, r->h, r->cell, r->weights, r->bias),
             ATTRIBUTES(ir_one_int(computed.b, which), ir_one_int(computed.b, r->reverse))});
}

RecurrentLayer ir_recurrence_of(Value result) {
  const Value *at = ir_node(result)->operands;
  return (RecurrentLayer){at[1], at[2], at[3], at[4], at[5], ir_attribute_int(result, 1)};
}
