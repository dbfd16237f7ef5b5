// What the files of the IR share and nothing else needs.
#pragma once

#include "ir/module.h"

// A simpler value equal to the node that is about to be added, or an absent one.
Value ir_fold(Builder *b, const Node *node);

// The scalar constant that fills `x`, or an absent value.
Value ir_splat_source(Value x);

// Finds the nodes of `region` that `roots` need, in order, and the outer values that they use.
void ir_walk(const Region *region, const Value *roots, int count, Values *inner, Values *outer);

// Fails, naming `what`, unless `x` is one tensor and `dims` are distinct dimensions of it.
bool ir_check_dims(Value x, Axes dims, const char *what);
// Fails unless the two have one dtype.
bool ir_check_dtypes(Value x, Value y, const char *what);

// False if the sizes certainly break the relation. If they may, it becomes an assumption.
bool ir_assume_le(Builder *b, Size low, Size high);
// Where it can, it assumes so, and keeps the formula as PyTorch has it.
Size ir_at_least_zero(Builder *b, Size size);
bool ir_assume_eq(Builder *b, Size x, Size y);
bool ir_assume_shapes(Builder *b, Shape x, Shape y);

// An isolated region that applies `reducer` to two lists of scalars of the dtypes of `xs`.
Region *ir_combining_region(const Value *xs, const Reducer *reducer);
// A Combine whose context points to a BinaryFunction.
void ir_combine_binary(const Value *a, const Value *b, Value *out, const void *function);

// What goes inside dense<...>, for dense, row-major elements.
void ir_print_elements(Text *text, const hlow_tensor *tensor);
// A quoted string, escaped as MLIR needs.
void ir_print_string(Text *text, const char *string);

// ---- print_devices.c

void ir_print_opening(Text *text, const Module *module);  // Up to its first function.
void ir_print_groups(Text *text, Value collective);
void ir_print_sharding(Text *text, const Module *module, const Sharding *sharding, int rank);
