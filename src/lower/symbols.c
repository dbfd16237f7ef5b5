// Carries the graph's recorded sizes over to one lowering.
#include <string.h>

#include "lower/lowering.h"

static void bind(Lowering *l, const char *symbol, Size value) {
  Size *kept = COPY_ARRAY(l->b->arena, Size, &value, 1);
  *map_slot_string(&l->symbols, symbol) = kept;
}

static bool look_up(void *lowering, const char *symbol, Size *out) {
  const Size *known = map_get_string(&((Lowering *)lowering)->symbols, symbol);
  if (known) *out = *known;
  return known;
}

bool symbols_evaluate(Lowering *l, Size recorded, Size *out) {
  return size_substitute(recorded, look_up, l, out);
}

bool symbols_evaluate_all(Lowering *l, const Size *recorded, int count, Shape *out) {
  out->rank = count;
  for (int d = 0; d < count; d++)
    if (!symbols_evaluate(l, recorded[d], &out->dims[d])) return false;
  return true;
}

static Range recorded_range(const Graph *graph, const char *symbol) {
  for (int i = 0; i < graph->bounds.count; i++) {
    const char *name = size_symbol_name(graph->bounds.at[i].size);
    if (name && !strcmp(name, symbol)) return symbols_admitted(graph->bounds.at[i].range);
  }
  return (Range){INT64_MIN, INT64_MAX};
}

Range symbols_admitted(Range recorded) {
  return (Range){recorded.min > 0 && recorded.min <= 2 ? 0 : recorded.min, recorded.max};
}

static bool invent(void *lowering, const char *symbol, Size *out) {
  Lowering *l = lowering;
  if (look_up(l, symbol, out)) return true;
  Range range = recorded_range(l->graph, symbol);
  if (l->report) {
    *out = size_min(size_max(2, range.min), range.max);
    l->guessed = true;
  } else {
    *out = size_symbol(l->sizes, symbol);
    size_bound(*out, range);
  }
  bind(l, symbol, *out);
  return true;
}

Size symbols_assume(Lowering *l, Size recorded) {
  Size size;
  size_substitute(recorded, invent, l, &size);
  return size;
}

typedef struct {
  Lowering *l;
  const char *unknown;
  int64_t value;
} Trial;

static bool try_value(void *context, const char *symbol, Size *out) {
  Trial *trial = context;
  if (look_up(trial->l, symbol, out)) return true;
  if (!trial->unknown) trial->unknown = symbol;
  *out = size_of(trial->value);
  return trial->unknown == symbol;
}

void symbols_solve(Lowering *l, Size recorded, Size actual) {
  Trial trial = {l};
  Size at[2];
  for (; trial.value < 2; trial.value++)
    if (!size_substitute(recorded, try_value, &trial, &at[trial.value]) || !trial.unknown) return;
  Size slope = size_sub(at[1], at[0]);
  if (size_is_linear(recorded) && size_eq(slope, 0) == NO)
    bind(l, trial.unknown, size_div(size_sub(actual, at[0]), slope));
}
