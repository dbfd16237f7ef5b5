// Gives sizes that vary to operations as operands, which is how StableHLO spells them. Types keep
// their formulas, and are printed with question marks.
#include "passes/passes.h"
#include "passes/symbols.h"

static Value refuse(Value x, const char *what) {
  return ir_fail(x.b, HLOW_UNSUPPORTED, "%s cannot vary in dynamic text; ask for bounded shapes",
                 what);
}

// ---- Operations with no dynamic form

// Doubles the reach of each element's total until it spans the dimension.
static Value scan_by_doubling(Value x, int dim, const Monoid *monoid) {
  Builder *b = x.b;
  Loop loop = ir_while(VALUES(x, ir_int(b, HLOW_INT64, 1)));
  ir_do(&loop, ir_lt(loop.state[1], ir_size(b, HLOW_INT64, ir_dim(x, dim))));
  Value totals = loop.state[0], reach = loop.state[1];
  Value source = ir_sub(ir_range(b, HLOW_INT64, ir_dim(x, dim)), reach);
  Value reached = ir_broadcast_in(ir_ge(source, ir_like(source, 0)), ir_shape(x), AXES(dim));
  totals = ir_select(reached, monoid->combine(ir_take(totals, dim, source), totals), totals);
  ir_end_while(&loop, (Value[]){totals, ir_scale(reach, 2)});
  return loop.state[0];
}

static Value fixed_window(Value x) {
  Window w = ir_window_of(x);
  Value operand = ir_operand(x, 0);
  const Monoid *monoid = ir_node(x)->detail;
  Shape none = shape_filled(ir_rank(x), 0), moves = shape_join(w.strides, w.dilations);
  for (int d = 0; monoid && d < ir_rank(x); d++)
    if (!size_is_constant(w.sizes.dims[d]) && ir_same(x, ir_scan(operand, d, monoid)))
      return scan_by_doubling(operand, d, monoid);
  if (!shape_is_constant(w.sizes) || !shape_is_constant(moves)) return refuse(x, "a window");
  if (shape_is_constant(w.low) && shape_is_constant(w.high)) return x;

  Node node = *ir_node(x);
  Value *operands = COPY_ARRAY(x.b->arena, Value, node.operands, node.operand_count);
  for (int i = 0; i < node.type_count; i++)
    operands[i] = ir_pad(operands[i], operands[node.type_count + i], w.low, w.high, none);
  node.operands = operands;
  node.attributes = (Attribute[]){node.attributes[0], node.attributes[1], node.attributes[2],
                                  ir_sizes(x.b, none), ir_sizes(x.b, none)};
  return ir_emit(x.b, node);
}

static Value fixed_convolution(Value x) {
  Convolution spec = ir_convolution_of(x);
  if (shape_is_constant(spec.low) && shape_is_constant(spec.high)) return x;
  Value input = ir_operand(x, 0);
  Shape low = shape_filled(ir_rank(x), 0), high = low, gaps = low;
  for (int d = 0; d < spec.low.rank; d++) {
    int dim = spec.input_layout.at[d + 2];
    low.dims[dim] = spec.low.dims[d];
    high.dims[dim] = spec.high.dims[d];
    gaps.dims[dim] = size_sub(spec.input_dilations.dims[d], 1);
  }
  spec.low = spec.high = spec.input_dilations = (Shape){0};
  Value padded = ir_convert(ir_pad(input, ir_like(input, 0), low, high, gaps), ir_dtype(x));
  Value kernel = ir_convert(ir_operand(x, 1), ir_dtype(x));
  return ir_reshape(ir_convolution(padded, kernel, spec), ir_shape(x));
}

static Value slice_by_gathers(Value x) {
  Value part = ir_operand(x, 0);
  for (int d = 0; d < ir_rank(x); d++) {
    Value slack = ir_size(x.b, HLOW_INT64, size_sub(ir_dim(part, d), ir_dim(x, d)));
    Value start = ir_clamp(ir_operand(x, d + 1), ir_like(slack, 0), slack);
    if (!ir_is_splat_of(slack, 0))
      part = ir_take(part, d, ir_add(start, ir_range(x.b, HLOW_INT64, ir_dim(x, d))));
  }
  return ir_reshape(part, ir_shape(x));
}

static Value replace_static_only(Value x, void *context) {
  (void)context;
  if (!ir_has_formula(ir_node(x))) return x;
  if (ir_is(x, IR_REDUCE_WINDOW)) return fixed_window(x);
  if (ir_is(x, IR_CONVOLUTION)) return fixed_convolution(x);
  if (ir_is(x, IR_DYNAMIC_SLICE) && !shape_is_constant(ir_shape(x))) return slice_by_gathers(x);
  if (ir_is(x, IR_RANDOM_BITS)) return refuse(x, "the number of random values");
  if (ir_is(x, IR_FFT) && !shape_is_constant(ir_attribute(x, 1)))
    return refuse(x, "the length of a Fourier transform");
  return x;
}

// ---- Sizes as operands

// `x` as the operation `op`, which takes these lists after x's own operands.
static Value with_lists(const Symbols *symbols, Value x, Opcode op, const Shape *lists, int count) {
  Node node = *ir_node(x);
  bool constant = true;
  for (int i = 0; i < count; i++) constant &= shape_is_constant(lists[i]);
  if (constant) return x;
  Value operands[5];
  for (int i = 0; i < node.operand_count; i++) operands[i] = node.operands[i];
  for (int i = 0; i < count; i++)
    operands[node.operand_count++] = symbols_vector(symbols, lists[i]);
  node.op = op;
  node.operands = operands;
  if (count == 3) node.attribute_count = 0;
  return ir_emit(x.b, node);
}

static Value pass_sizes(Value x, void *symbols) {
  if (!ir_has_formula(ir_node(x))) return x;
  Shape shape = ir_shape(x), lists[] = {ir_attribute(x, 0), ir_attribute(x, 1), ir_attribute(x, 2)};
  switch (ir_node(x)->op) {
    case IR_DEFINE:
      symbols_define(symbols, x, ir_operand(x, 0));
      return ir_operand(x, 0);
    case IR_SIZE:
      return symbols_value(symbols, lists[0].dims[0]);
    case IR_IOTA:
      return with_lists(symbols, x, IR_SIZED_IOTA, &shape, 1);
    case IR_BROADCAST:
      return with_lists(symbols, x, IR_SIZED_BROADCAST, &shape, 1);
    case IR_RESHAPE:
      return with_lists(symbols, x, IR_SIZED_RESHAPE, &shape, 1);
    case IR_SLICE:
      return with_lists(symbols, x, IR_SIZED_SLICE, lists, 3);
    case IR_PAD:
      return with_lists(symbols, x, IR_SIZED_PAD, lists, 3);
    case IR_GATHER:
      shape = ir_gathered_slice(x);
      return with_lists(symbols, x, IR_SIZED_GATHER, &shape, 1);
    default:
      return x;
  }
}

void pass_dynamic(Module *module, bool give_shapes) {
  Symbols symbols = {module->b, {module->b->arena}};
  ir_rewrite(module, replace_static_only, NULL);
  ir_rewrite(module, pass_sizes, &symbols);
  if (give_shapes) add_true_shapes(module, &symbols, ir_results(module));
  drop_definitions(module);
}
