// Sorting with positions, and top-k as a composite.
#include "ir/order.h"

Value ir_ranks_below(Value a, Value b) {
  return ir_or(ir_lt(a, b), ir_and(ir_is_nan(b), ir_not(ir_is_nan(a))));
}

static Value goes_before(const Value *a, const Value *b, const void *descending) {
  return *(const bool *)descending ? ir_ranks_below(*b, *a) : ir_ranks_below(*a, *b);
}

Value ir_sort_with_positions(Value x, int dim, bool descending) {
  Value positions = ir_iota(x.b, HLOW_INT64, ir_shape(x), dim);
  return ir_sort(VALUES(x, positions), dim, goes_before, &descending);
}

static Value first_sorted(Value x, int dim, Size k, bool descending) {
  Value both = ir_sort_with_positions(x, dim, descending);
  return ir_tuple(VALUES(ir_narrow(ir_result(both, 0), dim, size_of(0), k),
                         ir_narrow(ir_result(both, 1), dim, size_of(0), k)));
}

static Value expand_top_k(Value self) {
  int dim = (int)ir_attribute_int(self, 0);
  return first_sorted(ir_operand(self, 0), dim, ir_dim(self, dim), ir_attribute_int(self, 1));
}

const Composite TOP_K = {"top_k", expand_top_k, .expands_early = true};

Value ir_top_k(Value x, int dim, Size k, bool descending) {
  Value plain = first_sorted(x, dim, k, descending);
  if (x.b->status || ir_is_empty(plain)) return plain;
  return ir_composite(
      &TOP_K, (Node){OPERANDS(x), ATTRIBUTES(ir_one_int(x.b, dim), ir_one_int(x.b, descending)),
                     .types = ir_node(plain)->types, .type_count = 2});
}
