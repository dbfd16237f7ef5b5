// Keeps convolutional networks channels-last. Each convolution's call is followed by a transpose
// back to PyTorch's order; this pushes those down the graph until the next convolution cancels
// them.
#include "size/layout.h"
#include "target/cpu/rewrite/rewrite.h"

enum { MAX_CHAIN = 4, MAX_MOVES = 8 };

static Axes channels_first(int rank) { return axes_inverse(layout_channels_last(rank)); }

Value to_channels_last(Value x) { return ir_transpose(x, layout_channels_last(ir_rank(x))); }
Value to_channels_first(Value x) { return ir_transpose(x, channels_first(ir_rank(x))); }

bool was_channels_last(Value x) {
  return ir_is(x, IR_TRANSPOSE) && !ir_node(x)->frozen && ir_rank(x) >= 3 &&
         axes_equal(ir_attribute_axes(x, 0), channels_first(ir_rank(x)));
}

// A list with an entry for each dimension.
static Shape reordered(Shape list) { return shape_pick(list, layout_channels_last(list.rank)); }

// Whether x is elementwise on one tensor and some broadcasts, as a saved activation's mask is.
// Transposing that tensor serves all that is made from it.
static bool has_one_source(Value x) {
  int sources = 0;
  for (int i = 0; i < ir_node(x)->operand_count; i++)
    sources += !ir_is(ir_operand(x, i), IR_BROADCAST);
  return is_elementwise(x) && sources == 1 && !ir_node(x)->frozen && !ir_is(x, IR_CONVERT);
}

static Value *reordered_operands(Value x, int depth) {
  const Node *node = ir_node(x);
  Value *operands = NEW_ARRAY(x.b->arena, Value, node->operand_count);
  for (int i = 0; i < node->operand_count; i++) {
    Value y = node->operands[i];
    operands[i] = depth < MAX_CHAIN && has_one_source(y)
                      ? ir_elementwise_like(y, reordered_operands(y, depth + 1))
                      : to_channels_last(y);
  }
  return operands;
}

// An optimizer's state is in PyTorch's order. One transpose of the gradient is less work than one
// of each moment and weight on the way in, and another on the way out.
static bool is_weight_gradient(Value transposed) {
  Value sum = ir_operand(transposed, 0);
  KernelCall call;
  return (ir_is(sum, IR_REDUCE) || ir_is(sum, IR_RESHAPE)) &&
         call_read(ir_operand(sum, 0), &call) &&
         (call.parameters.kernel == KERNEL_WINDOW_GRADIENT ||
          call.parameters.kernel == KERNEL_WINOGRAD_GRADIENT);
}

static bool any_was_channels_last(Value x) {
  for (int i = 0; i < ir_node(x)->operand_count; i++)
    if (was_channels_last(ir_operand(x, i)) && !is_weight_gradient(ir_operand(x, i))) return true;
  return false;
}

static Value sink_window(Value x, Value source) {
  Window w = ir_window_of(x);
  w = (Window){reordered(w.sizes), reordered(w.strides), reordered(w.dilations), reordered(w.low),
               reordered(w.high)};
  Value pooled = ir_reduce_window(source, &w, ir_node(x)->detail);
  return to_channels_first(suits_kernels(pooled) ? call_pooling(pooled) : pooled);
}

// Where the dimensions that x works along lie once its operand is channels-last.
static Axes moved_dims(Value x) {
  Axes order = layout_channels_last(ir_rank(ir_operand(x, 0))), moved = {0};
  for (int d = 0; d < order.count; d++)
    if (axes_has(ir_attribute_axes(x, 0), order.at[d])) axes_push(&moved, d);
  return moved;
}

static Value sink_reduction(Value x, Value source) {
  Value kept = ir_reduce_keep(source, moved_dims(x), ir_node(x)->detail);
  return ir_reshape(to_channels_first(kept), ir_shape(x));
}

// ir_take of positions along a spatial dimension, as in resampling.
static Value sink_take(Value x, Value gather) {
  Value source = ir_operand(gather, 0), vectors = ir_operand(gather, 1);
  int dim = ir_attribute_axes(gather, 0).at[0];
  if (dim < 2 || ir_rank(vectors) != 2 || ir_dim(vectors, 1).value != 1) return x;
  Value index = ir_reshape(vectors, SHAPE(ir_dim(vectors, 0)));
  if (!ir_same(ir_take(source, dim, index), x)) return x;
  return to_channels_first(ir_take(ir_operand(source, 0), dim - 1, index));
}

// Whether movements made x from a channels-last tensor of its rank.
static bool rearranges_channels_last(Value x) {
  int rank = ir_rank(x);
  for (int steps = 0; steps < MAX_MOVES && is_movement(x); steps++) {
    x = ir_operand(x, 0);
    if (was_channels_last(x)) return ir_rank(x) == rank;
  }
  return false;
}

static bool has_adjacent_channels(const View *view) {
  for (int i = 0; i < view->count; i++)
    if (size_is(view->factors[i].stride, 1)) return view->factors[i].dim == 1;
  return false;
}

static Value sink_movement(Value x) {
  if (ir_is_empty(x) || was_channels_last(x)) return x;
  View view = view_of(x, ANY_STRIDES);
  // Flattening the pixels and then moving the channels last, as a patch embedding does, moves
  // nothing.
  if (ir_is(x, IR_TRANSPOSE) && view_is_whole(&view)) return ir_reshape(view.base, ir_shape(x));
  if (ir_rank(x) < 3 || !has_adjacent_channels(&view) || view_is_whole(&view)) return x;
  view_transpose(&view, layout_channels_last(ir_rank(x)));
  // Tokens that are reshaped into an image are channels-last already. Shuffling the channels and
  // repeating the pixels both keep each pixel's channels together.
  if (!view_is_whole(&view) && !rearranges_channels_last(x)) return x;
  Value moved = view_rebuild(&view, reordered(ir_shape(x)));
  return ir_present(moved) ? to_channels_first(moved) : x;
}

Value sink_layout(Value x) {
  if (ir_is(x, IR_TRANSPOSE) && ir_is(ir_operand(x, 0), IR_GATHER) &&
      was_channels_last(ir_operand(ir_operand(x, 0), 0)))
    return sink_take(x, ir_operand(x, 0));
  if (ir_is(x, IR_TRANSPOSE) || ir_is(x, IR_RESHAPE)) return sink_movement(x);
  if (!any_was_channels_last(x)) return x;
  if (is_elementwise(x)) return to_channels_first(ir_elementwise_like(x, reordered_operands(x, 0)));
  const Node *node = ir_node(x);
  Value source = ir_operand(ir_operand(x, 0), 0);
  switch (node->op) {
    case IR_CONCAT: {
      int dim = channels_first(ir_rank(x)).at[ir_attribute_int(x, 0)];
      return to_channels_first(ir_concat(reordered_operands(x, 0), node->operand_count, dim));
    }
    case IR_SLICE:
      return to_channels_first(ir_slice(source, reordered(ir_attribute(x, 0)),
                                        reordered(ir_attribute(x, 1)),
                                        reordered(ir_attribute(x, 2))));
    case IR_PAD:
      return to_channels_first(ir_pad(source, ir_operand(x, 1), reordered(ir_attribute(x, 0)),
                                      reordered(ir_attribute(x, 1)),
                                      reordered(ir_attribute(x, 2))));
    case IR_REVERSE:
      return to_channels_first(ir_reverse(source, moved_dims(x)));
    case IR_REDUCE_WINDOW:
      return node->detail ? sink_window(x, source) : x;
    case IR_REDUCE:
      return node->detail ? sink_reduction(x, source) : x;
    default:
      return x;
  }
}
