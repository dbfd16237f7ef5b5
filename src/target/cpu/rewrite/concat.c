// Concatenations of kernels' results, to calls of their kernel. XLA copies on one thread.
#include "target/cpu/rewrite/rewrite.h"

enum { MIN_FLOATS = 16 * 1024, MOST_OPERANDS = 32 };

// XLA would have fused the making of other operands with the copy, but pays for padding.
static bool joins_results(Value x, Axes inner) {
  int results = 0, count = ir_node(x)->operand_count;
  for (int i = 0; i < count; i++) {
    Value part = ir_operand(x, i);
    if (at_most(extent(part, inner)) < PANEL) return false;
    results += call_read(without_reshapes(call_copy(part)), &(KernelCall){0});
  }
  return 2 * results >= count || !shape_is_constant(ir_shape(x));
}

// A full call becomes the first part of the next. Where lists begin alike, as a dense block's do,
// that call is made once.
Value call_concat(Value x) {
  int count = ir_node(x)->operand_count, dim = (int)ir_attribute_int(x, 0);
  Axes inner = axes_range(dim, ir_rank(x));
  if (most_elements(x) < MIN_FLOATS || count > MOST_OPERANDS || !joins_results(x, inner)) return x;
  Value whole = ir_operand(x, 0);
  for (int next = 1; next < count;) {
    KernelCall call = {{KERNEL_CONCAT}, {[SLOT_PARTS] = whole}};
    ConcatSpec *spec = &call.parameters.concat;
    *spec = (ConcatSpec){extent(x, axes_range(0, dim)), 1, {extent(whole, inner)}};
    Shape shape = ir_shape(whole);
    for (; next < count && spec->count < MOST_PARTS; next++) {
      Value part = call.operands[SLOT_PARTS + spec->count] = ir_operand(x, next);
      spec->widths[spec->count++] = extent(part, inner);
      shape.dims[dim] = size_add(shape.dims[dim], ir_shape(part).dims[dim]);
    }
    whole = call_emit(&call, shape);
  }
  return whole;
}
