// Products, convolution, transforms and the other operations that compilers hand to libraries.
#include "ir/internal.h"

// XLA's dot adds up one term after another, which for a long row times a column is both slower and
// far less accurate than its reduction.
static bool suits_reduction(Value lhs, Value rhs, Axes lhs_used, Axes rhs_used, Axes contract) {
  enum { LONGEST_DOT = 1024 };
  return ir_dtype_in(lhs, INEXACT) &&
         size_is(shape_numel(shape_drop(ir_shape(lhs), lhs_used)), 1) &&
         size_is(shape_numel(shape_drop(ir_shape(rhs), rhs_used)), 1) &&
         size_le(shape_numel(shape_pick(ir_shape(lhs), contract)), LONGEST_DOT) != YES;
}

// Without its other dimensions, which have size 1.
static Value only_dims(Value x, Axes dims, Shape shape) {
  return ir_reshape(ir_transpose(x, axes_join(dims, axes_others(dims, ir_rank(x)))), shape);
}

Value ir_dot(Value lhs, Value rhs, DotDims dims) {
  Builder *b = lhs.b;
  Axes lhs_used = axes_join(dims.lhs_batch, dims.lhs_contract);
  Axes rhs_used = axes_join(dims.rhs_batch, dims.rhs_contract);
  if (!ir_check_dtypes(lhs, rhs, "a matrix product") || !ir_check_dims(lhs, lhs_used, "dot") ||
      !ir_check_dims(rhs, rhs_used, "dot"))
    return ir_poison(b);
  Shape left = ir_shape(lhs), right = ir_shape(rhs);
  if (dims.lhs_batch.count != dims.rhs_batch.count ||
      !ir_assume_shapes(b, shape_pick(left, lhs_used), shape_pick(right, rhs_used)))
    return ir_fail(b, HLOW_INVALID, "%s and %s cannot be multiplied", ir_type_text(lhs),
                   ir_type_text(rhs));
  Shape shape = shape_join(shape_pick(left, dims.lhs_batch),
                           shape_join(shape_drop(left, lhs_used), shape_drop(right, rhs_used)));
  if (ir_is_empty(lhs)) return ir_full(b, ir_dtype(lhs), shape, 0);
  if (suits_reduction(lhs, rhs, lhs_used, rhs_used, dims.lhs_contract)) {
    Shape used = shape_pick(left, lhs_used);
    Value terms = ir_mul(only_dims(lhs, lhs_used, used), only_dims(rhs, rhs_used, used));
    return ir_reshape(ir_reduce(terms, axes_range(dims.lhs_batch.count, used.rank), &SUM), shape);
  }
  Node node = {IR_DOT, OPERANDS(lhs, rhs),
               ATTRIBUTES(ir_axes(b, dims.lhs_batch), ir_axes(b, dims.rhs_batch),
                          ir_axes(b, dims.lhs_contract), ir_axes(b, dims.rhs_contract))};
  return ir_emit_typed(b, node, ir_dtype(lhs), shape);
}

DotDims ir_dot_dims_of(Value dot) {
  return (DotDims){ir_attribute_axes(dot, 0), ir_attribute_axes(dot, 1), ir_attribute_axes(dot, 2),
                   ir_attribute_axes(dot, 3)};
}

Value ir_matmul(Value lhs, Value rhs) {
  int p = ir_rank(lhs) - 2, q = ir_rank(rhs) - 2;
  Shape left = ir_shape(lhs), right = ir_shape(rhs), batch;
  if (p < 0 || q < 0 || !shape_broadcast(shape_range(left, 0, p), shape_range(right, 0, q), &batch))
    return ir_fail(lhs.b, HLOW_INVALID, "%s and %s cannot be multiplied", ir_type_text(lhs),
                   ir_type_text(rhs));
  if (q == 0)
    return ir_dot(lhs, rhs, (DotDims){.lhs_contract = AXES(p + 1), .rhs_contract = AXES(0)});
  Axes leading = axes_range(0, batch.rank);
  return ir_dot(ir_broadcast(lhs, shape_join(batch, shape_range(left, p, p + 2))),
                ir_broadcast(rhs, shape_join(batch, shape_range(right, q, q + 2))),
                (DotDims){leading, leading, AXES(batch.rank + 1), AXES(batch.rank)});
}

// ---- Convolution

// Fills in what was left empty, and tells whether the rest has the right lengths and signs.
static bool complete(Convolution *spec, int rank) {
  bool valid = rank >= 2 && spec->groups >= 0 && spec->batch_groups >= 0;
  Axes *layouts[] = {&spec->input_layout, &spec->kernel_layout, &spec->output_layout};
  for (int i = 0; i < COUNT_OF(layouts); i++) {
    if (!layouts[i]->count) *layouts[i] = axes_range(0, rank);
    valid &= layouts[i]->count == rank && axes_valid(*layouts[i], rank);
  }
  Shape *lists[] = {&spec->low, &spec->high, &spec->strides, &spec->input_dilations,
                    &spec->kernel_dilations};
  for (int i = 0; i < COUNT_OF(lists); i++) {
    bool is_padding = i < 2;
    if (!lists[i]->rank) *lists[i] = shape_filled(rank - 2, !is_padding);
    valid &= lists[i]->rank == rank - 2;
    for (int d = 0; d < lists[i]->rank && !is_padding; d++)
      valid &= size_le(1, lists[i]->dims[d]) != NO;
  }
  if (!spec->groups) spec->groups = 1;
  if (!spec->batch_groups) spec->batch_groups = 1;
  return valid;
}

Value ir_convolution(Value input, Value kernel, Convolution spec) {
  Builder *b = input.b;
  int rank = ir_rank(input);
  if (!ir_check_dtypes(input, kernel, "a convolution") || !complete(&spec, rank))
    return ir_fail(b, HLOW_INVALID, "bad strides, padding, dilation or groups for a convolution");
  Shape in = shape_pick(ir_shape(input), spec.input_layout);
  Shape k = shape_pick(ir_shape(kernel), spec.kernel_layout);
  if (ir_rank(kernel) != rank || size_eq(in.dims[1], size_mul(k.dims[1], spec.groups)) == NO ||
      size_eq(size_mod(k.dims[0], size_mul(spec.groups, spec.batch_groups)), 0) == NO)
    return ir_fail(b, HLOW_INVALID, "the weight %s in %jd group(s) does not fit the input %s",
                   ir_type_text(kernel), (intmax_t)spec.groups, ir_type_text(input));

  Shape out = SHAPE(size_div(in.dims[0], spec.batch_groups), k.dims[0]);
  for (int d = 0; d < rank - 2; d++) {
    Size gaps = size_mul(size_sub(in.dims[d + 2], 1), spec.input_dilations.dims[d]);
    Size dilated = ir_at_least_zero(b, size_add(gaps, 1));
    Size padded = size_add(dilated, size_add(spec.low.dims[d], spec.high.dims[d]));
    shape_push(&out, ir_window_count(b, padded, k.dims[d + 2], spec.strides.dims[d],
                                     spec.kernel_dilations.dims[d]));
  }
  out = shape_pick(out, axes_inverse(spec.output_layout));
  if (ir_is_empty(input) || ir_is_empty(kernel)) return ir_full(b, ir_dtype(input), out, 0);
  Node node = {IR_CONVOLUTION, OPERANDS(input, kernel),
               ATTRIBUTES(ir_axes(b, spec.input_layout), ir_axes(b, spec.kernel_layout),
                          ir_axes(b, spec.output_layout), ir_sizes(b, spec.strides),
                          ir_sizes(b, spec.low), ir_sizes(b, spec.high),
                          ir_sizes(b, spec.input_dilations), ir_sizes(b, spec.kernel_dilations),
                          ir_one_int(b, spec.groups), ir_one_int(b, spec.batch_groups))};
  return ir_emit_typed(b, node, ir_dtype(input), out);
}

Convolution ir_convolution_of(Value x) {
  return (Convolution){ir_attribute_axes(x, 0), ir_attribute_axes(x, 1), ir_attribute_axes(x, 2),
                       ir_attribute(x, 3),      ir_attribute(x, 4),      ir_attribute(x, 5),
                       ir_attribute(x, 6),      ir_attribute(x, 7),      ir_attribute_int(x, 8),
                       ir_attribute_int(x, 9)};
}

Value ir_with_precision(Value x, hlow_precision precision) {
  if (!precision || dtype_real(ir_dtype(ir_operand(x, 0))) != HLOW_FLOAT32) return x;
  Node node = *ir_node(x);
  Attribute *attributes = NEW_ARRAY(x.b->arena, Attribute, node.attribute_count + 1);
  for (int i = 0; i < node.attribute_count; i++) attributes[i] = node.attributes[i];
  attributes[node.attribute_count++] = ir_one_int(x.b, precision);
  node.attributes = attributes;
  return ir_emit(x.b, node);
}

// ---- Transforms and random bits

Value ir_fft(Value x, FftKind kind, Shape lengths) {
  Builder *b = x.b;
  int first = ir_rank(x) - lengths.rank, last = ir_rank(x) - 1;
  if (lengths.rank < 1 || lengths.rank > 3 || first < 0 ||
      !ir_dtype_in(x, kind == FFT_REAL ? FLOATS : COMPLEXES))
    return ir_fail(b, HLOW_INTERNAL, "bad transform of %s", ir_type_text(x));
  Shape whole = shape_join(shape_range(ir_shape(x), 0, first), lengths);
  Shape half = shape_with(whole, last, size_add(size_div(whole.dims[last], 2), 1));
  if (shape_eq(ir_shape(x), kind == FFT_REAL_INVERSE ? half : whole) == NO)
    return ir_fail(b, HLOW_INTERNAL, "bad lengths for a transform of %s", ir_type_text(x));
  DType dtype = kind == FFT_REAL_INVERSE ? dtype_real(ir_dtype(x)) : dtype_complex(ir_dtype(x));
  Node node = {IR_FFT, OPERANDS(x), ATTRIBUTES(ir_one_int(b, kind), ir_sizes(b, lengths))};
  return ir_emit_typed(b, node, dtype, kind == FFT_REAL ? half : whole);
}

Value ir_random_bits(Value state, DType dtype, Shape shape) {
  Builder *b = state.b;
  if (shape_is_empty(shape)) return ir_tuple(VALUES(state, ir_full(b, dtype, shape, 0)));
  const Type *types[] = {ir_type(state), ir_intern_type(b, dtype, shape)};
  return ir_emit(b, (Node){IR_RANDOM_BITS, OPERANDS(state), .types = types, .type_count = 2});
}
