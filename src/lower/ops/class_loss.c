// Losses over scores for classes. Classes are dimension 1, or dimension 0 of a lone vector.
#include "lower/math/elementary.h"
#include "lower/ops/gather.h"
#include "lower/ops/loss.h"

static int class_dim(Value scores) { return ir_rank(scores) > 1; }
static Value sum_of_all(Value x) { return sum_over(x, axes_range(0, ir_rank(x))); }

// One weight for each class. They are 1 unless the call gives them.
static Value class_weights(Call *c, Value scores) {
  Shape shape = SHAPE(ir_dim(scores, class_dim(scores)));
  Value weights = arg_tensor(c, "weight");
  if (!ir_present(weights)) return ir_full(c->b, ir_dtype(scores), shape, 1);
  if (shape_eq(ir_shape(weights), shape) == NO)
    return invalid(c, "%s is not one weight for each class of %s", ir_type_text(weights),
                   ir_type_text(scores));
  return cast(weights, ir_dtype(scores));
}

static Value times_class_weights(Call *c, Value scores) {
  return ir_mul(
      scores, ir_broadcast_in(class_weights(c, scores), ir_shape(scores), AXES(class_dim(scores))));
}

// Each sample's class. All have the shape of the scores without their classes.
typedef struct {
  Value classes, ignored, weights;  // An ignored sample's weight is 0.
} Labels;

static Labels labels_for(Call *c, Value scores) {
  Value y = arg_tensor(c, "target");
  if (!ir_rank(scores)) invalid(c, "the scores need a dimension of classes");
  if (ir_dtype(y) != HLOW_INT64 && ir_dtype(y) != HLOW_UINT8)
    invalid(c, "the classes must be int64, not %s", ir_type_text(y));
  Shape samples = shape_drop(ir_shape(scores), AXES(class_dim(scores)));
  if (!samples.rank && size_is(ir_numel(y), 1)) y = ir_reshape(y, samples);
  if (shape_eq(ir_shape(y), samples) == NO)
    invalid(c, "%s is not one class for each sample of %s", ir_type_text(y), ir_type_text(scores));
  y = ir_convert(y, HLOW_INT64);

  Value ignored = arg_given(c, "ignore_index") ? ir_eq(y, arg_scalar(c, "ignore_index", y))
                                               : ir_full(c->b, HLOW_BOOL, samples, false);
  Value count = ir_size(c->b, HLOW_INT64, ir_dim(scores, class_dim(scores)));
  check_values(c, ir_or(ignored, ir_and(at_least(y, 0), ir_lt(y, count))), y,
               "target {} is out of bounds");
  Value weights = ir_take(class_weights(c, scores), 0, y);
  return (Labels){y, ignored, ir_select(ignored, ir_like(weights, 0), weights)};
}

static Value score_of(Value scores, Value classes) {
  int dim = class_dim(scores);
  return ir_squeeze(ir_take_along(scores, dim, ir_unsqueeze(classes, dim)), dim);
}

// With the shape of the scores: true at each sample's class.
static Value is_class(Value scores, Value classes) {
  int dim = class_dim(scores);
  return ir_eq(ir_iota(scores.b, HLOW_INT64, ir_shape(scores), dim), ir_unsqueeze(classes, dim));
}

// ---- Likelihood

// PyTorch adds these terms one by one in their own dtype, moving each partial sum up a level at
// every 16th step that it does not ignore. In a narrow float that order shows in the result.
static Value cascade_sum(Value terms, Value ignored) {
  enum { LEVELS = 8 };
  Value zero = ir_like(terms, 0), sums[LEVELS];
  for (int k = 0; k < LEVELS; k++) sums[k] = zero;
  Loop loop = ir_for(ir_numel(terms), sums, LEVELS);
  Value moving = ir_take(ir_flatten(terms), 0, loop.index);
  Value carries = ir_not(ir_take(ir_flatten(ignored), 0, loop.index));
  for (int k = 0; k < LEVELS; k++) {
    Value sum = ir_add(loop.state[k], moving);
    Value digit = ir_and(loop.index, ir_int_like(loop.index, INT64_C(15) << 4 * k));
    carries = ir_and(carries, k + 1 < LEVELS ? equals(digit, 0) : ir_like(carries, false));
    sums[k] = ir_select(carries, zero, sum);
    moving = ir_select(carries, sum, zero);
  }
  ir_end_for(&loop, sums);
  Value total = zero;
  for (int k = 0; k < LEVELS; k++) total = ir_add(total, loop.state[k]);
  return total;
}

static Value sum_over_labels(Call *c, Value terms, const Labels *labels) {
  if (c->dtype == c->compute) return sum_of_all(terms);
  return widen(cascade_sum(cast(terms, c->dtype), labels->ignored));
}

static Value total_weight(Call *c, const Labels *labels) {
  if (arg_given(c, "weight")) return sum_over_labels(c, labels->weights, labels);
  return widen(cast(sum_of_all(labels->weights), c->dtype));
}

// Selecting, because an ignored sample's loss may be infinite.
static Value unless_ignored(Value losses, const Labels *labels) {
  return ir_select(labels->ignored, ir_like(losses, 0), losses);
}

// The losses, their sum, or their mean by weight, as the call says.
static Value reduced_over_labels(Call *c, Value losses, Value sum, const Labels *labels) {
  LossReduction how = arg_loss_reduction(c);
  return how == LOSS_NONE ? losses : how == LOSS_SUM ? sum : ir_div(sum, total_weight(c, labels));
}

// -weight[y] log_p[y]
static Value negative_likelihood(Call *c, Value log_p, const Labels *labels) {
  Value losses = ir_neg(ir_mul(score_of(log_p, labels->classes), labels->weights));
  losses = unless_ignored(losses, labels);
  return reduced_over_labels(c, losses, sum_over_labels(c, losses, labels), labels);
}

static Value nll_loss(Call *c) {
  Value log_p = arg_tensor(c, "self");
  Labels labels = labels_for(c, log_p);
  return negative_likelihood(c, log_p, &labels);
}

// PyTorch leaves the total weight at 0 for a batch that it does not reduce.
static Value nll_loss_forward(Call *c) {
  Value log_p = arg_tensor(c, "self");
  Labels labels = labels_for(c, log_p);
  Value total = total_weight(c, &labels);
  bool unreduced = arg_loss_reduction(c) == LOSS_NONE && ir_rank(log_p) > 1;
  return results(c, VALUES(nll_loss(c), unreduced ? ir_like(total, 0) : total));
}

static Value nll_loss_backward(Call *c) {
  Value log_p = arg_tensor(c, "self"), grad = arg_tensor(c, "grad_output");
  Labels labels = labels_for(c, log_p);
  if (arg_loss_reduction(c) == LOSS_MEAN) grad = ir_div(grad, arg_tensor(c, "total_weight"));
  grad = unless_ignored(ir_neg(ir_mul(grad, labels.weights)), &labels);
  return ir_select(is_class(log_p, labels.classes), ir_unsqueeze(grad, class_dim(log_p)),
                   ir_like(grad, 0));
}

// -sum(weight y log_p), for a target that gives each class a probability
static Value soft_cross_entropy(Call *c, Value log_p, Value y, double smoothing) {
  if (!ir_dtype_in(y, FLOATS))
    return invalid(c, "class probabilities must be floats, not %s", ir_type_text(y));
  Value ignored = arg_number(c, "ignore_index");
  check(c, below(ignored, 0), "ignore_index needs a target of classes");
  int dim = class_dim(log_p);
  if (smoothing > 0) {
    Value share = ir_div(ir_scalar(c->b, c->compute, smoothing),
                         ir_size(c->b, c->compute, ir_dim(log_p, dim)));
    y = ir_add(step_scale(c, y, 1 - smoothing), cast(share, ir_dtype(y)));
  }
  Value terms = times_class_weights(c, step_mul(c, log_p, y));
  Value losses = ir_neg(ir_reduce(widen(terms), AXES(dim), &SUM));
  return result_as(c, reduced_loss(c, losses), ir_dtype(terms));
}

// Smoothing moves that share of the target evenly onto all classes.
static Value cross_entropy(Call *c) {
  Value scores = arg_narrow(c, "self"), y = arg_tensor(c, "target");
  double smoothing = arg_float(c, "label_smoothing");
  if (smoothing > 1) return invalid(c, "label_smoothing must lie between 0 and 1");
  int dim = class_dim(scores);
  Value log_p = aten(c, "aten.log_softmax.int", ARGS(as_tensor(scores), as_int(c, dim)));
  if (shape_eq(ir_shape(scores), ir_shape(y)) == YES)
    return soft_cross_entropy(c, log_p, y, smoothing);
  log_p = widen(log_p);
  Labels labels = labels_for(c, log_p);
  Value sharp = negative_likelihood(c, log_p, &labels);
  if (!(smoothing > 0)) return sharp;
  Value even = ir_neg(ir_mean_keep(times_class_weights(c, log_p), AXES(dim)));
  even = unless_ignored(ir_squeeze(even, dim), &labels);
  even = reduced_over_labels(c, even, sum_of_all(even), &labels);
  return ir_add(ir_scale(sharp, 1 - smoothing), ir_scale(even, smoothing));
}

// PyTorch computes this in chunks to save memory. It has no schema here, so its arguments go by
// position: input, linear_weight, target, linear_bias, weight, and then the options.
static Value linear_cross_entropy(Call *c, int reduction, Arg ignore_index, Arg smoothing) {
  Value x = arg_tensor(c, "0");
  DType wide = dtype_widened(ir_dtype(x));
  Value matrix = cast(arg_tensor(c, "1"), wide), bias = cast(arg_tensor(c, "3"), wide);
  Value scores =
      aten(c, "aten.linear.default", ARGS(as_tensor(widen(x)), as_tensor(matrix), as_tensor(bias)));
  Value loss = aten(c, "aten.cross_entropy_loss.default",
                    ARGS(as_tensor(scores), *arg_named(c, "2"), *arg_named(c, "4"),
                         as_int(c, reduction), ignore_index, smoothing));
  return cast(loss, ir_dtype(x));
}

static Value chunked_reduced(Call *c) {
  int reduction = arg_choice(c, "5", "none mean sum");
  return linear_cross_entropy(c, reduction, *arg_named(c, "6"), *arg_named(c, "7"));
}

static Value chunked_unreduced(Call *c) {
  return linear_cross_entropy(c, LOSS_NONE, *arg_named(c, "5"), as_float(c, 0));
}

// ---- Margins

static Value margin_scores(Call *c) {
  Value scores = at_least_1d(arg_tensor(c, "self"));
  if (ir_rank(scores) > 2) return invalid(c, "the scores must be a vector or a matrix");
  REQUIRE_LE(c, 1, ir_dim(scores, -1), "there must be at least one class");
  return scores;
}

static Value per_class(Value x, Value scores) {
  return ir_div(x, ir_size(x.b, ir_dtype(x), ir_dim(scores, -1)));
}

// z where it counts and is positive, and otherwise 0. PyTorch skips NaN here.
static Value violation(Value counts, Value z) {
  return ir_select(ir_and(counts, above(z, 0)), z, ir_like(z, 0));
}

// margin - x[y] + x[i], for each class i other than y
static Value violations(Call *c, Value x, const Labels *labels) {
  Value lead = ir_sub(arg_scalar(c, "margin", x), score_of(x, labels->classes));
  return violation(ir_not(is_class(x, labels->classes)), ir_add(ir_unsqueeze(lead, -1), x));
}

static bool is_squared(Call *c) {
  double p = arg_float(c, "p");
  if (p != 1 && p != 2) invalid(c, "p must be 1 or 2");
  return p == 2;
}

// weight[y] sum(max(margin - x[y] + x[i], 0)^p) / classes
static Value multi_margin_loss(Call *c) {
  Value x = margin_scores(c);
  Labels labels = labels_for(c, x);
  Value z = violations(c, x, &labels);
  Value sum = sum_over(is_squared(c) ? ir_square(z) : z, AXES(class_dim(x)));
  Value losses = per_class(ir_mul(sum, labels.weights), x);
  return reduced_loss(c, ir_reshape(losses, ir_shape(arg_tensor(c, "target"))));
}

static Value scores_gradient(Call *c, Value slopes) {
  Size samples = ir_rank(slopes) > 1 ? ir_dim(slopes, 0) : size_of(1);
  Value grad = ir_mul(per_class(slopes, slopes), ir_unsqueeze(loss_gradient(c, samples), -1));
  return ir_reshape(grad, ir_shape(arg_tensor(c, "self")));
}

static Value multi_margin_loss_backward(Call *c) {
  Value x = margin_scores(c);
  Labels labels = labels_for(c, x);
  Value z = violations(c, x, &labels), others = is_squared(c) ? ir_scale(z, 2) : ir_sign(z);
  Value own = ir_neg(ir_reduce_keep(others, AXES(class_dim(x)), &SUM));
  Value slopes = ir_select(is_class(x, labels.classes), own, others);
  return scores_gradient(c, ir_mul(slopes, ir_unsqueeze(labels.weights, -1)));
}

// The classes of a sample are those listed before the first -1.
typedef struct {
  Value classes;     // Past the last class where the list has ended.
  Value is_listed;   // For each class, 1 or 0.
  Value violations;  // [..., j, i]: 1 - x[y[j]] + x[i], for each class i that is not listed
} LabelSets;

static LabelSets label_sets(Call *c, Value x) {
  Value y = at_least_1d(arg_tensor(c, "target"));
  if (ir_dtype(y) != HLOW_INT64 || shape_eq(ir_shape(y), ir_shape(x)) == NO)
    invalid(c, "the target must be int64 and have the shape of %s", ir_type_text(x));
  int dim = class_dim(x);
  Value count = ir_size(c->b, HLOW_INT64, ir_dim(x, dim));
  check_values(c, ir_and(at_least(y, -1), ir_lt(y, count)), y, "target {} is out of bounds");
  Value in_list = ir_ge(ir_scan(y, dim, &MINIMUM), ir_like(y, 0));
  y = ir_select(in_list, y, count);
  Value is_listed = ir_put_along(ir_full_like(x, 0), dim, y, ir_like(x, 1), NULL);
  Value counts =
      ir_and(ir_unsqueeze(in_list, -1), ir_unsqueeze(ir_eq(is_listed, ir_like(x, 0)), -2));
  Value lead = ir_sub(ir_like(x, 1), ir_take_along(x, dim, y));
  return (LabelSets){y, is_listed,
                     violation(counts, ir_add(ir_unsqueeze(lead, -1), ir_unsqueeze(x, -2)))};
}

static Value multilabel_margin_loss(Call *c) {
  Value x = margin_scores(c), z = label_sets(c, x).violations;
  return reduced_loss(c, per_class(sum_over(z, AXES(class_dim(x), class_dim(x) + 1)), x));
}

static Value multilabel_margin_loss_forward(Call *c) {
  Value is_listed = label_sets(c, margin_scores(c)).is_listed;
  return results(c, VALUES(multilabel_margin_loss(c),
                           ir_reshape(is_listed, ir_shape(arg_tensor(c, "target")))));
}

static Value multilabel_margin_loss_backward(Call *c) {
  Value x = margin_scores(c);
  LabelSets sets = label_sets(c, x);
  int dim = class_dim(x);
  Value active = ir_sign(sets.violations), listed = ir_neg(sum_over(active, AXES(dim + 1)));
  return scores_gradient(
      c, ir_put_along(sum_over(active, AXES(dim)), dim, sets.classes, listed, ir_add));
}

const Op class_loss_ops[] = {
    {"aten.nll_loss.default aten.nll_loss2d.default aten.nll_loss_nd.default", nll_loss,
     PROMOTE_SAME, FLOATS, "self weight"},
    {"aten.nll_loss_forward.default aten.nll_loss2d_forward.default", nll_loss_forward,
     PROMOTE_SAME, FLOATS, "self weight"},
    {"aten.nll_loss_backward.default aten.nll_loss2d_backward.default", nll_loss_backward,
     PROMOTE_SAME, FLOATS, "grad_output self weight total_weight"},
    {"aten.cross_entropy_loss.default", cross_entropy, PROMOTE_FIRST, FLOATS, "self weight"},
    {"torch_nn._linear_cross_entropy_batch_chunked.default", chunked_reduced},
    {"torch_nn._linear_cross_entropy_batch_chunked_no_reduction.default", chunked_unreduced},
    {"aten.multi_margin_loss.default", multi_margin_loss, PROMOTE_SAME, FLOATS, "self weight"},
    {"aten.multi_margin_loss_backward.default", multi_margin_loss_backward, PROMOTE_SAME, FLOATS,
     "grad_output self weight"},
    {"aten.multilabel_margin_loss.default", multilabel_margin_loss, PROMOTE_SAME, FLOATS, "self"},
    {"aten.multilabel_margin_loss_forward.default", multilabel_margin_loss_forward, PROMOTE_SAME,
     FLOATS, "self"},
    {"aten.multilabel_margin_loss_backward.default", multilabel_margin_loss_backward, PROMOTE_SAME,
     FLOATS, "grad_output self"},
    {0},
};
