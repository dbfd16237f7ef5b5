// What the host works out from a call's sizes, for an executable that serves many. Evaluating
// allocates nothing, and any thread may do it.
#pragma once

#include "compile/plan.h"

typedef struct {
  VEC(Size) conditions;
  VEC(SizeEntry) table;
  const Size **dense_shapes;  // By result. NULL for those that are not stored so.
  CostTerms work, padded_work;
  PaddedCost at_bounds;
  double compile_nanoseconds;  // An estimate, like the work.
} Formulas;

// They last as long as the arena, and no longer need the plan.
Formulas *formulas_new(Arena *arena, const Plan *plan);
int64_t formula_value(Size size, SymbolSizes sizes);  // 0 if it depends on data.
// Whether the executable gives PyTorch's answer at these sizes.
bool formulas_hold(const Formulas *formulas, SymbolSizes sizes);
double formulas_time(CostTerms work, SymbolSizes sizes);                     // In nanoseconds.
double formulas_largest_bytes(const Formulas *formulas, SymbolSizes sizes);  // Of any one tensor.
