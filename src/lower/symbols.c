// Carries the graph's recorded sizes over to one lowering.
#include <string.h>

#include "lower/lowering.h"

static void bind(Lowering *l, const char *symbol, Size value) {
  Size *kept = COPY_ARRAY(l->b->arena, Size, &value, 1);
  *map_slot_string(&l->symbols, symbol) = kept;
  if (size_is_constant(value))
    VEC_PUSH(l->b->arena, l->measured, (SymbolSize){symbol, value.value});
}

static bool look_up(void *symbols, const char *symbol, Size *out) {
  const Size *known = map_get_string(symbols, symbol);
  if (known) *out = *known;
  return known;
}

bool symbols_evaluate(Lowering *l, Size recorded, Size *out) {
  return size_substitute(recorded, look_up, &l->symbols, out);
}

bool symbols_evaluate_all(Lowering *l, const Size *recorded, int count, Shape *out) {
  out->rank = count;
  for (int d = 0; d < count; d++)
    if (!symbols_evaluate(l, recorded[d], &out->dims[d])) return false;
  return true;
}

Range symbols_recorded_range(const Graph *graph, const char *symbol) {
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
  if (look_up(&l->symbols, symbol, out)) return true;
  Range range = symbols_recorded_range(l->graph, symbol);
  if (l->report) {
    *out = size_min(size_max(2, range.min), range.max);
    l->guessed = true;
  } else {
    *out = size_symbol(l->sizes, symbol);
    size_bound(*out, range);
    for (int i = 0; i < l->request->limits.count; i++)
      if (!strcmp(l->request->limits.at[i].symbol, symbol))
        size_bound(*out, (Range){INT64_MIN, l->request->limits.at[i].size});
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
  Map *known;
  const char *unknown;
  int64_t value;
} Trial;

static bool try_value(void *context, const char *symbol, Size *out) {
  Trial *trial = context;
  if (look_up(trial->known, symbol, out)) return true;
  if (!trial->unknown) trial->unknown = symbol;
  *out = size_of(trial->value);
  return trial->unknown == symbol;
}

// If `recorded` is offset + slope * s for just one unknown symbol s, gives that symbol's name.
static const char *linear_unknown(Map *known, Size recorded, Size *offset, Size *slope) {
  Trial zero = {known, NULL, 0}, one = {known, NULL, 1};
  if (!size_is_linear(recorded) || !size_substitute(recorded, try_value, &zero, offset) ||
      !size_substitute(recorded, try_value, &one, slope))
    return NULL;
  *slope = size_sub(*slope, *offset);
  return size_eq(*slope, 0) == NO ? zero.unknown : NULL;
}

void symbols_solve(Lowering *l, Size recorded, Size actual) {
  Size offset, slope;
  const char *unknown = linear_unknown(&l->symbols, recorded, &offset, &slope);
  if (unknown) bind(l, unknown, size_div(size_sub(actual, offset), slope));
}

// ---- Symbols that the module gives a value

static void define(Lowering *l, Size symbol, Value value) {
  Node node = {IR_DEFINE, OPERANDS(value), ATTRIBUTES(ir_sizes(l->b, SHAPE(symbol)))};
  Port port = {ir_emit_typed(l->b, node, HLOW_INT64, (Shape){0}), PORT_DEFINITION};
  VEC_PUSH(l->b->arena, l->out->module.results, port);
}

void symbols_define_from(Lowering *l, Size recorded, Value actual) {
  Size offset, slope, symbol;
  const char *unknown = linear_unknown(&l->defined, recorded, &offset, &slope);
  if (!unknown || l->report) return;
  invent(l, unknown, &symbol);
  *map_slot_string(&l->defined, unknown) = map_get_string(&l->symbols, unknown);
  Value above = ir_sub(ir_convert(actual, HLOW_INT64), ir_size(l->b, HLOW_INT64, offset));
  define(l, symbol, ir_div(above, ir_size(l->b, HLOW_INT64, slope)));
}

Size symbols_for_data(Lowering *l, Value value, Range range) {
  Size symbol =
      size_symbol(l->sizes, arena_printf(l->b->arena, "n%d", l->out->module.results.count));
  size_bound(symbol, range);
  value = ir_convert(value, HLOW_INT64);
  define(l, symbol, ir_clamp(value, ir_int_like(value, range.min), ir_int_like(value, range.max)));
  l->out->has_data_symbols = true;
  return symbol;
}
