// PT2E's quantized_decomposed operators. PyTorch defines them in Python, through other operators
// whose promotion and rounding decide the ties, so these rules apply the same ones.
#include "lower/quantization.h"
#include "lower/quantized_type.h"

static Value binary(Call *c, const char *op, Value x, Value y) {
  return aten(c, op, ARGS(as_tensor(x), as_tensor(y)));
}

static Value with_number(Call *c, const char *op, Value x, Value number) {
  return aten(c, op, ARGS(as_tensor(x), as_number(number)));
}

static Value unary(Call *c, const char *op, Value x) { return aten(c, op, ARGS(as_tensor(x))); }

// ---- Parameters

typedef enum { PER_TENSOR, PER_CHANNEL, PER_TOKEN, PER_GROUP } Granularity;

typedef struct {
  Value x;            // For groups, with one in each row.
  Value scale, zero;  // Of x's rank. `zero` may be absent.
  int axis;           // -1 unless they are for channels.
} Operands;

static Value spread(Call *c, const char *name, Shape shape) {
  Value x = arg_tensor(c, name);
  if (ir_present(x) && !size_is(ir_numel(x), 1))
    REQUIRE_EQ(c, ir_numel(x), shape_numel(shape), "'%s' needs %s items", name,
               size_text(c->b->arena, shape_numel(shape)));
  if (!ir_present(x) || failed(c)) return x;
  return ir_reshape(x, size_is(ir_numel(x), 1) ? shape_filled(shape.rank, 1) : shape);
}

// A group that is longer than a row means the row.
static Value in_groups(Call *c, Value x) {
  Size size = arg_size(c, "group_size"), row = ir_dim(x, -1);
  if (size_lt(row, size) == YES && size_is(ir_dim(arg_tensor(c, "scales"), -1), 1)) size = row;
  if (ir_rank(x) != 2 || size_le(1, size) != YES || size_eq(size_mod(row, size), 0) == NO)
    return invalid(c, "the rows of %s do not form groups of that size", ir_type_text(x));
  return ir_reshape(x, SHAPE(size_div(ir_numel(x), size), size));
}

static Operands read_operands(Call *c) {
  Value x = arg_tensor(c, "input");
  if (c->op->variant == PER_GROUP) x = in_groups(c, x);
  Shape shape = shape_filled(ir_rank(x), 1);
  if (c->op->variant == PER_TENSOR)
    return (Operands){x, ir_reshape(ir_convert(arg_number(c, "scale"), HLOW_FLOAT64), shape),
                      ir_reshape(arg_number(c, "zero_point"), shape), -1};
  if (!ir_rank(x)) invalid(c, "the input needs at least one dimension");
  if (failed(c)) return (Operands){x, x, x};
  int axis = c->op->variant == PER_CHANNEL ? arg_dim(c, "axis", ir_rank(x)) : -1;
  shape = axis >= 0 ? shape_with(shape, axis, ir_dim(x, axis))
                    : shape_with(ir_shape(x), ir_rank(x) - 1, size_of(1));
  return (Operands){x, spread(c, "scales", shape), spread(c, "zero_points", shape), axis};
}

// Only a tensor and its channels have quantized types.
static const Boundary *boundary_for(Call *c, BoundaryKind kind, DType storage, const Operands *p) {
  bool fits = c->op->variant == PER_TENSOR ||
              (p->axis >= 0 && size_is(ir_numel(p->scale), ir_dim(p->x, p->axis)));
  return fits ? quantized_boundary(c, kind, storage, p->scale, p->zero, p->axis) : NULL;
}

static Value finished(Call *c, const Boundary *boundary, Value x, Value y) {
  if (boundary) {
    x = ir_mark_input(x, boundary, 0);
    y = ir_mark_results(boundary, (Values){&y, 1}, (Values){&x, 1});
  }
  return ir_reshape(y, tensor_shape(arg_alias(c, "input")));
}

// ---- Quantizing and dequantizing

static void check_range(Call *c, DType dtype) {
  Value low = arg_number(c, "quant_min"), high = arg_number(c, "quant_max");
  bool is_integer = dtype_in(dtype, INTEGERS);
  if (is_integer ? dtype_bits(dtype) > 32 : dtype_bits(dtype) != 8 || dtype == HLOW_BOOL)
    invalid(c, "%s cannot hold quantized values", hlow_dtype_name(dtype));
  if (failed(c)) return;
  double most = is_integer ? (double)dtype_int_max(dtype) : dtype_max(dtype);
  double least = is_integer ? (double)dtype_int_min(dtype) : -most;
  check(c, ir_and(ir_ge(low, ir_like(low, least)), ir_le(high, ir_like(high, most))),
        "quant_min and quant_max do not fit %s", hlow_dtype_name(dtype));
}

// clamp(round(x / scale) + zero). Tokens and groups add before they round.
static Value quantize(Call *c) {
  Operands p = read_operands(c);
  DType dtype = arg_dtype(c, "dtype", c->dtype);
  bool adds_first = c->op->variant >= PER_TOKEN;
  check_range(c, dtype);
  Value x = adds_first ? p.x : widen(p.x), inverse = unary(c, "aten.reciprocal.default", p.scale);
  Value zero = p.zero;
  if (c->op->variant == PER_TENSOR)
    inverse = ir_convert(inverse, ir_dtype(x)), zero = ir_convert(zero, ir_dtype(x));
  Value y = quantized_levels(c, x, inverse, zero, adds_first, arg_number(c, "quant_min"),
                             arg_number(c, "quant_max"), dtype);
  bool is_single = ir_dtype(x) == HLOW_FLOAT32;
  return finished(c, is_single ? boundary_for(c, BOUNDARY_QUANTIZE, dtype, &p) : NULL, x, y);
}

// (q - zero) * scale
static Value dequantize(Call *c) {
  Operands p = read_operands(c);
  DType dtype = arg_dtype(c, "out_dtype", arg_dtype(c, "output_dtype", HLOW_FLOAT32));
  if (c->op->variant < PER_TOKEN && ir_dtype(p.x) != arg_dtype(c, "dtype", c->dtype))
    return invalid(c, "'dtype' is not that of the input, %s", ir_type_text(p.x));
  if (!dtype_in(dtype, FLOATS)) return invalid(c, "the result must be a float");
  DType wide = dtype_widened(dtype);
  const Boundary *boundary =
      wide == HLOW_FLOAT32 ? boundary_for(c, BOUNDARY_DEQUANTIZE, ir_dtype(p.x), &p) : NULL;
  Value q = p.x, zero = unless_zero(c, p.zero);
  // A difference of narrow types wraps or rounds.
  if (ir_present(zero) && ir_dtype_in(q, INTEGERS) &&
      dtype_bits(promote_types(ir_dtype(q), ir_dtype(zero))) < 32)
    q = binary(c, "aten.sub.Tensor", q, zero), zero = ir_absent(c->b);
  Value y = dequantized(c, q, ir_convert(p.scale, wide), zero, ir_absent(c->b));
  if (dtype_in(ir_dtype(p.scale), FLOATS) && dtype_bits(ir_dtype(p.scale)) < 32)
    y = ir_convert(cast(y, ir_dtype(p.scale)), wide);
  return cast(finished(c, boundary, p.x, y), dtype);
}

static Value fake_quantize(Call *c) {
  return aten(c, "aten.fake_quantize_per_channel_affine.default", c->args.at, c->args.count);
}

static Value convert(Call *c) {
  return cast(arg_tensor(c, "input"), arg_dtype(c, "dtype", c->dtype));
}

// ---- Choosing parameters from the data. The graph records them as float64 and int64.

static Value chosen(Call *c, Value scale, Value zero) {
  result_as(c, scale, HLOW_FLOAT64);
  return result_as(c, ir_convert(zero, HLOW_INT64), HLOW_INT64);
}

typedef struct {
  Value low, high;  // They enclose 0.
} Span;

static Span span_of(Call *c, Value x, Axes dims) {
  REQUIRE_LE(c, 1, shape_numel(shape_pick(ir_shape(x), dims)), "there are no values to choose by");
  Value zero = ir_like(x, 0);
  return (Span){ir_min(ir_reduce_keep(x, dims, &MINIMUM), zero),
                ir_max(ir_reduce_keep(x, dims, &MAXIMUM), zero)};
}

static Value width(Call *c, Span span) { return binary(c, "aten.sub.Tensor", span.high, span.low); }

// The variant tells whether the range is symmetric about 0.
static Value choose_for_tensor(Call *c) {
  Span span = span_of(c, ir_flatten(arg_tensor(c, "input")), AXES(0));
  Value low = arg_number(c, "quant_min"), high = arg_number(c, "quant_max");
  Value steps = ir_convert(ir_sub(high, low), HLOW_FLOAT64);
  check(c, ir_lt(low, high), "quant_min must be less than quant_max");
  check(c, ir_le(span.low, span.high), "parameters cannot be chosen for a tensor that holds NaN");
  Value scale = c->op->variant
                    ? with_number(c, "aten.div.Tensor", ir_max(ir_neg(span.low), span.high),
                                  ir_scale(steps, 0.5))
                    : with_number(c, "aten.div.Tensor", width(c, span), steps);
  scale = widen(scale);
  scale = ir_max(scale, arg_scalar(c, "eps", scale));
  if (c->op->variant)
    return chosen(c, scale,
                  ir_full_like(scale, arg_dtype(c, "dtype", c->dtype) == HLOW_UINT8 ? 128 : 0));
  low = ir_convert(low, ir_dtype(scale)), high = ir_convert(high, ir_dtype(scale));
  return chosen(c, scale,
                ir_clamp(ir_sub(low, ir_round(ir_div(widen(span.low), scale))), low, high));
}

static Span token_span(Call *c) {
  Value x = arg_tensor(c, "input");
  if (!ir_rank(x)) x = invalid(c, "the input needs at least one dimension");
  return span_of(c, x, ir_rank(x) ? AXES(ir_rank(x) - 1) : (Axes){0});
}

static Value choose_for_tokens(Call *c) {
  if (arg_dtype(c, "dtype", c->dtype) != HLOW_INT8) return invalid(c, "'dtype' must be int8");
  Span span = token_span(c);
  Value top = ir_max(ir_neg(span.low), span.high);
  if (ir_dtype(top) == HLOW_FLOAT16) top = widen(top);
  Value scale = with_number(c, "aten.div.Tensor", ir_max(top, ir_like(top, 1e-5)),
                            ir_int(c->b, HLOW_INT64, INT8_MAX));
  return chosen(c, scale, ir_full_like(scale, 0));
}

// The zero point comes from whichever end of the range errs less.
static Value choose_asymmetric_for_tokens(Call *c) {
  Span span = token_span(c);
  Value scale = with_number(c, "aten.div.Tensor", width(c, span), ir_int(c->b, HLOW_INT64, 255));
  scale = ir_max(scale, ir_like(scale, dtype_epsilon(HLOW_FLOAT32)));
  Value least = ir_like(scale, INT8_MIN), most = ir_like(scale, INT8_MAX);
  Value low = binary(c, "aten.div.Tensor", span.low, scale);
  Value high = binary(c, "aten.div.Tensor", span.high, scale);
  Value error = ir_add(ir_add(least, low), ir_add(most, high));
  Value zero = ir_select(ir_gt(error, ir_like(error, 0)), ir_sub(least, low), ir_sub(most, high));
  return chosen(c, scale, ir_round(ir_clamp(zero, least, most)));
}

#define OP(name) "quantized_decomposed." name
#define PER_TENSOR_OPS(name) OP(name ".default") " " OP(name ".tensor") " " OP(name ".tensor2")

const Op quantized_ops[] = {
    {PER_TENSOR_OPS("quantize_per_tensor"), quantize, .accepts = FLOATS, .variant = PER_TENSOR},
    {OP("quantize_per_channel.default"), quantize, .accepts = FLOATS, .variant = PER_CHANNEL},
    {OP("quantize_per_token.default"), quantize, .accepts = FLOATS, .variant = PER_TOKEN},
    {OP("quantize_per_channel_group.default"), quantize, .accepts = FLOATS, .variant = PER_GROUP},
    {PER_TENSOR_OPS("dequantize_per_tensor"), dequantize, .accepts = REALS, .variant = PER_TENSOR},
    {OP("dequantize_per_channel.default"), dequantize, .accepts = REALS, .variant = PER_CHANNEL},
    {OP("dequantize_per_token.default"), dequantize, .accepts = REALS, .variant = PER_TOKEN},
    {OP("dequantize_per_channel_group.default"), dequantize, .accepts = REALS,
     .variant = PER_GROUP},
    {OP("fake_quant_per_channel.default"), fake_quantize},
    {OP("convert_element_type.no_fuse"), convert},
    {OP("choose_qparams.tensor"), choose_for_tensor, .accepts = FLOATS},
    {OP("choose_qparams_symmetric.tensor"), choose_for_tensor, .accepts = FLOATS, .variant = true},
    {OP("choose_qparams_per_token.default"), choose_for_tokens, .accepts = FLOATS},
    {OP("choose_qparams_per_token_asymmetric.default") " " OP(
         "_choose_qparams_per_token_asymmetric_impl.default"),
     choose_asymmetric_for_tokens, .accepts = FLOATS},
    {0},
};
