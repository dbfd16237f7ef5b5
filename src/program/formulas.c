// Keeps a plan's formulas, and evaluates them for a call.
#include "program/formulas.h"

#include <math.h>
#include <string.h>

// ---- Keeping

static CostTerms kept_terms(Arena *arena, SizePool *pool, CostTerms terms) {
  CostTerms copy = {0};
  for (const CostTerm *term = terms.at; term < terms.at + terms.count; term++)
    VEC_PUSH(arena, copy,
             (CostTerm){size_in_pool(pool, term->count), term->nanoseconds, term->bytes});
  return copy;
}

static const Size *kept_shape(Arena *arena, SizePool *pool, const Shape *shape) {
  Size *dims = shape ? NEW_ARRAY(arena, Size, shape->rank) : NULL;
  for (int d = 0; shape && d < shape->rank; d++) dims[d] = size_in_pool(pool, shape->dims[d]);
  return dims;
}

Formulas *formulas_new(Arena *arena, const Plan *plan) {
  static const double START = 5e7, EACH_NODE = 1e6;  // Nanoseconds of XLA's compiler.
  const Module *module = &plan->lowered.module;
  SizePool *pool = size_pool_new(arena);
  Formulas *f = NEW(arena, Formulas);
  for (int i = 0; i < module->conditions.count; i++)
    VEC_PUSH(arena, f->conditions, size_in_pool(pool, module->conditions.at[i]));
  for (const SizeEntry *e = module->sizes.at; e < module->sizes.at + module->sizes.count; e++)
    VEC_PUSH(arena, f->table, (SizeEntry){size_in_pool(pool, e->size), e->input});
  f->dense_shapes = NEW_ARRAY(arena, const Size *, module->results.count);
  for (int i = 0; i < module->results.count; i++)
    f->dense_shapes[i] = kept_shape(arena, pool, module->results.at[i].dense_shape);
  f->work = kept_terms(arena, pool, plan->work);
  f->padded_work = kept_terms(arena, pool, plan->padded_work);
  f->at_bounds = plan->at_bounds;
  f->compile_nanoseconds = START + EACH_NODE * ir_live_nodes(module).count;
  return f;
}

// ---- Evaluating

static bool measured(void *context, const char *symbol, Size *out) {
  const SymbolSizes *sizes = context;
  for (int i = 0; i < sizes->count; i++) {
    if (strcmp(sizes->at[i].symbol, symbol) != 0) continue;
    *out = size_of(sizes->at[i].size);
    return true;
  }
  return false;
}

int64_t formula_value(Size size, SymbolSizes sizes) {
  return size_substitute(size, measured, &sizes, &size) ? size.value : 0;
}

bool formulas_hold(const Formulas *formulas, SymbolSizes sizes) {
  for (int i = 0; i < formulas->conditions.count; i++)
    if (formula_value(formulas->conditions.at[i], sizes) <= 0) return false;
  return true;
}

double formulas_time(CostTerms work, SymbolSizes sizes) {
  double sum = 0;
  for (const CostTerm *term = work.at; term < work.at + work.count; term++)
    if (term->nanoseconds > 0)
      sum += term->nanoseconds * fabs((double)formula_value(term->count, sizes));
  return sum;
}

double formulas_largest_bytes(const Formulas *formulas, SymbolSizes sizes) {
  double largest = 0;
  CostTerms work = formulas->padded_work;
  for (const CostTerm *term = work.at; term < work.at + work.count; term++)
    largest = fmax(largest, (double)term->bytes * fabs((double)formula_value(term->count, sizes)));
  return largest;
}
