// Formulas as values that the program computes, for the passes that remove sizes that vary.
#pragma once

#include "ir/module.h"

typedef struct {
  Builder *b;
  Map values;  // From a symbol's name to an int64 scalar.
} Symbols;

// Gives the symbol of an IR_DEFINE its value.
void symbols_define(Symbols *symbols, Value definition, Value value);
Value symbols_value(const Symbols *symbols, Size size);     // An int64 scalar.
Value symbols_vector(const Symbols *symbols, Shape sizes);  // An int64 vector.

// Adds a PORT_EXTENT result for each output whose shape varies in `before`, the module's former
// results.
void add_true_shapes(Module *module, const Symbols *symbols, Values before);
// Removes the PORT_DEFINITION results.
void drop_definitions(Module *module);
