// Dropout, which attention and recurrent layers share.
#pragma once

#include "lower/rule.h"

// Zeroes each element of the float tensor `x` with probability `p`, and scales the rest to make up.
Value drop_elements(Call *c, Value x, double p);
