// Which operations on int64 would give the same answers in int32.
#pragma once

#include "ir/module.h"

// By id: true for a live node that needs all 64 bits of some operand or result.
const bool *needs_64_bits(const Module *module);

// A maximum or minimum that never gives its identity, so that may be another dtype's.
bool is_plain_extreme(Value x);
