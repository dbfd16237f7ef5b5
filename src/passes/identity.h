// Bytes that stand for a frozen value in every module that has the same weights.
#pragma once

#include "ir/module.h"

// Appends them. `weights` has the Port of each frozen argument, by its id. False, leaving nonsense,
// for a value that takes a loop or hundreds of operations.
bool identity_add_value(Text *text, Value x, const Map *weights);
