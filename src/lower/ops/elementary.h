// What scans and losses need of the elementary operators.
#pragma once

#include "ir/ops.h"

Value log_of_sum(Value a, Value b);  // log(exp(a) + exp(b)), without overflow.
