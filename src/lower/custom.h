// Lowering the operators that a graph's owner has declared.
#pragma once

#include "graph/custom.h"
#include "lower/lowering.h"

// ---- custom_call.c

// The declared operator that the node being lowered calls as `name`, or wraps if `name` is
// auto_functionalized. NULL for any other, and for what a rule applies on its own account.
const CustomOp *custom_find(const Lowering *l, const char *name);
// `c` has the operator's parameters, or none if it is the wrapper's call.
void custom_apply(Call *c, const CustomOp *op);

// ---- custom_body.c and custom_wrapper.c

void custom_decompose(Call *c, const CustomOp *op);
void custom_functionalized(Call *c, const CustomOp *op);  // (operator, its arguments by name)

// ---- lower.c

// Makes the writes that end a functional graph.
void lower_write_backs(Lowering *l);
