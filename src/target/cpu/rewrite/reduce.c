// Sums and maxima, to calls of their kernel. XLA's own take a nanosecond or more for each element.
#include "target/cpu/rewrite/fuse.h"

enum {
  MIN_FLOATS = 4096,
  MIN_ROW = 32,
  MIN_COLUMNS = 8,
  // Threads share a long sum in parts, which also keeps it accurate.
  PART_FLOATS = 64 * 1024,
  MIN_PART_ROWS = 64,
  MAX_PART_ROWS = 1024,
};

// Over the dimensions from `first` to `end` - 1, which are dropped.
static Value reduce_run(Value x, int first, int end, const Monoid *monoid) {
  KernelCall call = {{KERNEL_REDUCE}, {[SLOT_INPUT] = x}};
  ReduceSpec *spec = &call.parameters.reduce;
  *spec = (ReduceSpec){monoid == &SUM ? REDUCE_SUM : REDUCE_MAXIMUM,
                       extent(x, axes_range(0, first)), extent(x, axes_range(first, end)),
                       extent(x, axes_range(end, ir_rank(x))), PART_FLOATS};
  if (spec->inner > 1)
    spec->part = smaller(larger(PART_FLOATS / larger(at_most(spec->inner), 1), MIN_PART_ROWS),
                         MAX_PART_ROWS);
  if (monoid == &SUM && ir_is(x, IR_MUL) && ir_node(x)->uses <= 1 &&
      is_full_size(ir_operand(x, 0)) && is_full_size(ir_operand(x, 1))) {
    spec->reduction = REDUCE_PRODUCTS;
    call.operands[SLOT_INPUT] = ir_operand(x, 0);
    call.operands[SLOT_OTHER] = ir_operand(x, 1);
  }
  Shape shape = shape_drop(ir_shape(x), axes_range(first, end));
  if (at_most(spec->count) <= spec->part) return call_emit(&call, shape);
  Value parts =
      call_emit(&call, shape_insert(shape, first, size_ceil_div(size_in(spec->count), spec->part)));
  return reduce_run(parts, first, first + 1, monoid);
}

// The last run of adjacent dimensions goes first, as it leaves the least to do.
Value call_reduce(Value x) {
  const Monoid *monoid = ir_node(x)->detail;
  Value terms = ir_operand(x, 0);
  if (!ir_is(x, IR_REDUCE) || (monoid != &SUM && monoid != &MAXIMUM) ||
      most_elements(terms) < MIN_FLOATS || !is_full_size(terms))
    return x;
  // A kernel reads from memory, where every value is rounded.
  if (ir_is_rounded(terms)) terms = ir_operand(terms, 1);
  Axes dims = ir_attribute_axes(x, 0);
  int end = dims.at[dims.count - 1] + 1, first = end;
  for (; axes_has(dims, first - 1); first--) dims.count--;
  int64_t count = at_most(extent(terms, axes_range(first, end))),
          inner = at_most(extent(terms, axes_range(end, ir_rank(terms))));
  if (count == 1 || (inner == 1 ? count < MIN_ROW : inner < MIN_COLUMNS)) return x;
  return call_reduce(ir_reduce(reduce_run(terms, first, end, monoid), dims, monoid));
}

// Whether each value from x back to its `base` has one user.
static bool is_exclusive(Value x, Value base) {
  while (ir_node(x)->uses <= 1 && !ir_same(x, base)) x = ir_operand(x, 0);
  return ir_node(x)->uses <= 1;
}

Value call_mean(Value quotient) {
  // Global pooling leaves a transpose that moves nothing.
  View view = view_of(ir_operand(quotient, 0), ANY_STRIDES);
  Value sum = view.base;
  KernelCall call;
  ReduceSpec *spec = &call.parameters.reduce;
  if (!view_is_whole(&view) || !is_exclusive(ir_operand(quotient, 0), sum) ||
      !call_read(sum, &call) || call.parameters.kernel != KERNEL_REDUCE || spec->divisor != 0 ||
      !runs_with(sum, quotient) || !ir_as_splat(ir_operand(quotient, 1), &spec->divisor) ||
      !(spec->divisor >= 1))
    return quotient;
  return call_emit(&call, ir_shape(quotient));
}

// ---- The position of a maximum

// Whether, of two pairs of a value and a position, it keeps the first NaN or else the first
// maximum.
static bool keeps_first_largest(const Region *body) {
  Value in[4], out[2];
  combine_pairs(body, in, out);
  Value tie = ir_or(ir_eq(in[0], in[2]), ir_and(ir_is_nan(in[0]), ir_is_nan(in[2])));
  Value wins = ir_select(tie, ir_lt(in[1], in[3]), ir_or(ir_gt(in[0], in[2]), ir_is_nan(in[0])));
  return ir_same(out[0], ir_select(wins, in[0], in[2])) &&
         ir_same(out[1], ir_select(wins, in[1], in[3]));
}

Value call_row_argmax(Value x) {
  Value reduction = ir_operand(x, 0), values = ir_operand(reduction, 0);
  if (!ir_is(reduction, IR_REDUCE) || ir_node(reduction)->type_count != 2 ||
      ir_attribute_int(x, 0) != 1 || ir_node(reduction)->uses > 1 ||
      dtype_widened(ir_dtype(values)) != HLOW_FLOAT32)
    return x;
  Axes dims = ir_attribute_axes(reduction, 0);
  int last = ir_rank(values) - 1;
  int64_t count = dim_word(values, last);
  if (!axes_equal(dims, AXES(last)) || at_most(count) < MIN_ROW ||
      most_elements(values) < MIN_FLOATS || ir_node(x)->frozen || !is_full_size(values) ||
      !ir_same(ir_operand(reduction, 1), ir_iota(x.b, ir_dtype(x), ir_shape(values), last)) ||
      !keeps_first_largest(ir_node(reduction)->regions[0]))
    return x;
  KernelCall call = {{KERNEL_ARGMAX}, {[SLOT_INPUT] = ir_convert(values, HLOW_FLOAT32)}};
  call.parameters.rows = (RowsSpec){word_of(ir_numel(x)), count};
  return ir_convert(call_emit_typed(&call, HLOW_INT64, ir_shape(x)), ir_dtype(x));
}
