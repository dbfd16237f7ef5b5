// Running totals, and differences between neighbours.
#include "lower/math/running.h"
#include "lower/ops/elementary.h"
#include "lower/ops/reduction.h"

// One element at a time, as eager goes, with the total in `wide` or its complex form.
static Value scan_in_order(Value x, int dim, BinaryFunction combine, DType wide) {
  enum { TOTALS, TOTAL };
  if (ir_is_empty(x) || size_is(ir_dim(x, dim), 1)) return x;
  if (ir_dtype_in(x, COMPLEXES)) wide = dtype_complex(wide);
  x = ir_move_dim(x, dim, 0);
  Size n = ir_dim(x, 0), one = size_of(1);
  Value first = ir_dynamic_narrow(x, 0, ir_int(x.b, HLOW_INT64, 0), one);
  Loop loop = ir_for(size_sub(n, 1), VALUES(x, ir_convert(first, wide)));
  Value i = ir_offset(loop.index, 1);
  Value total = combine(loop.state[TOTAL], ir_convert(ir_dynamic_narrow(x, 0, i, one), wide));
  Value totals = ir_dynamic_update_dim(loop.state[TOTALS], ir_convert(total, ir_dtype(x)), 0, i);
  ir_end_for(&loop, (Value[]){totals, total});
  return ir_move_dim(loop.state[TOTALS], 0, dim);
}

// What eager keeps a running total of floats in.
static DType accumulator(DType dtype) {
  return dtype_widened(dtype) == dtype ? HLOW_FLOAT64 : HLOW_FLOAT32;
}

static bool goes_in_order(const Call *c) { return has_fast_loops(c) && has_fast_float64(c); }

static Value running_total(Call *c) {
  const Monoid *monoid = c->op->data;
  Value x = arg_tensor(c, "self");
  int dim = arg_dim(c, "dim", ir_rank(x));
  DType dtype = total_dtype(c, x), wide = accumulator(dtype);
  if (dtype == HLOW_BOOL) return invalid(c, "a running total cannot be bool");
  x = cast(x, dtype);
  if (!ir_rank(x)) return x;
  if (ir_dtype_in(x, EXACT)) return ir_scan(x, dim, monoid);
  x = widen(x);
  if (goes_in_order(c)) return cast(scan_in_order(x, dim, monoid->combine, wide), dtype);
  return cast(monoid == &SUM ? running_sum(x, dim) : running_product(x, dim, wide), dtype);
}

static Value logcumsumexp(Call *c) {
  Value x = arg_tensor(c, "self");
  int dim = arg_dim(c, "dim", ir_rank(x));
  if (!ir_rank(x) || ir_is_empty(x)) return x;
  if (goes_in_order(c)) return scan_in_order(x, dim, log_of_sum, accumulator(c->dtype));
  // The branch of a complex logarithm depends on the order of the additions.
  if (ir_dtype_in(x, COMPLEXES)) return scan_in_order(x, dim, log_of_sum, dtype_real(c->dtype));
  return running_log_sum_exp(x, dim);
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
