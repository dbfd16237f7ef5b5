// Running totals of float32 and float64, and of complex numbers, as accurate as eager's.
//
// Eager goes through the elements in order, with a float64 total for float32. A parallel scan
// rounds to float32, and its partial totals can overflow or cancel where eager's never do.
#pragma once

#include "ir/ops.h"

Value running_sum(Value x, int dim);
// `total` is the real dtype that eager multiplies in. As there, a product that has left its range
// stays infinite or 0.
Value running_product(Value x, int dim, DType total);
Value running_log_sum_exp(Value x, int dim);  // Of real numbers.
