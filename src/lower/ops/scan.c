// Running totals, and differences between neighbours.
#include "lower/ops/elementary.h"
#include "lower/ops/reduction.h"

static Value running_total(Call *c) {
  Value x = arg_tensor(c, "self");
  int dim = arg_dim(c, "dim", ir_rank(x));
  DType dtype = total_dtype(c, x);
  if (dtype == HLOW_BOOL) return invalid(c, "a running total cannot be bool");
  x = widen(cast(x, dtype));
  return cast(ir_rank(x) ? ir_scan(x, dim, c->op->data) : x, dtype);
}

static Value log_of_zero(Builder *b, DType dtype) {
  return ir_convert(ir_lowest(b, dtype_real(dtype)), dtype);
}

// One element at a time: the branch of a complex logarithm depends on the order of the additions.
static Value scan_in_order(Value x, int dim, const Monoid *monoid) {
  Size one = size_of(1);
  Loop loop = ir_for(size_sub(ir_dim(x, dim), 1), VALUES(x));
  Value totals = loop.state[0], next = ir_offset(loop.index, 1);
  Value total = monoid->combine(ir_dynamic_narrow(totals, dim, loop.index, one),
                                ir_dynamic_narrow(x, dim, next, one));
  ir_end_for(&loop, (Value[]){ir_dynamic_update_dim(totals, total, dim, next)});
  return loop.state[0];
}

static Value logcumsumexp(Call *c) {
  static const Monoid LOG_SUM = {log_of_sum, log_of_zero};
  Value x = arg_tensor(c, "self");
  int dim = arg_dim(c, "dim", ir_rank(x));
  if (!ir_rank(x) || ir_is_empty(x)) return x;
  return ir_dtype_in(x, COMPLEXES) ? scan_in_order(x, dim, &LOG_SUM) : ir_scan(x, dim, &LOG_SUM);
}

static Value diff(Call *c) {
  Value all[] = {arg_tensor(c, "prepend"), arg_tensor(c, "self"), arg_tensor(c, "append")};
  int dim = arg_dim(c, "dim", ir_rank(all[1])), first = !ir_present(all[0]);
  int64_t n = arg_int(c, "n");
  if (n < 0) return invalid(c, "the order of a difference must not be negative");
  if (n == 0) return result_as(c, all[1], tensor_dtype(arg_alias(c, "self")));
  Value x = ir_concat(all + first, 2 + ir_present(all[2]) - first, dim);
  for (; n && !size_is(ir_dim(x, dim), 0) && !failed(c); n--) {
    Size length = size_sub(ir_dim(x, dim), 1);
    Value later = ir_narrow(x, dim, size_of(1), length),
          earlier = ir_narrow(x, dim, size_of(0), length);
    x = ir_dtype(x) == HLOW_BOOL ? ir_xor(later, earlier) : ir_sub(later, earlier);
  }
  return x;
}

const Op scan_ops[] = {
    {"aten.cumsum.default", running_total, .data = &SUM},
    {"aten.cumprod.default", running_total, .data = &PRODUCT},
    {"aten.logcumsumexp.default aten._logcumsumexp.default", logcumsumexp, PROMOTE_SAME, INEXACT},
    {"aten.diff.default", diff, PROMOTE_NO_OPMATH},
    {0},
};
