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

Range lower_symbol_range(const Graph *graph, const char *symbol) {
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
  Range range = lower_symbol_range(l->graph, symbol);
  if (l->report) {
    *out = size_min(size_max(2, range.min), range.max);
    l->guessed = true;
  } else {
    *out = size_symbol(l->sizes, symbol);
    size_bound(*out, range);
    if (l->inferring) size_mark_as_data(*out);  // A tracer has no other sizes that vary.
    for (int i = 0; i < l->request->limits.count; i++)
      if (!strcmp(l->request->limits.at[i].symbol, symbol))
        size_bound(*out, l->request->limits.at[i].range);
  }
  bind(l, symbol, *out);
  return true;
}

void symbols_pin(Lowering *l) {
  SymbolLimits limits = l->request->limits;
  for (const SymbolLimit *limit = limits.at; limit < limits.at + limits.count; limit++) {
    if (limit->range.min != limit->range.max) continue;
    bind(l, limit->symbol, size_of(limit->range.min));
    *map_slot_string(&l->defined, limit->symbol) = map_get_string(&l->symbols, limit->symbol);
  }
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
  l->definition_count++;
  if (l->b->scope == l->b->top)
    VEC_PUSH(l->b->arena, l->out->module.results, port);
  else
    VEC_PUSH(l->b->arena, l->b->scope->definitions, port.value);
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

// A loop cannot stop to have a size read, so there it is a symbol in any case.
bool symbols_can_be_data(const Lowering *l) {
  if (l->b->scope == l->b->top) return l->request->data_symbols;
  return l->request->to_run && !l->b->scope->isolated && !l->report;
}

Size symbols_for_data(Lowering *l, Value value, Range range) {
  Size symbol = size_symbol(l->sizes, arena_printf(l->b->arena, "n%d", l->definition_count));
  size_bound(symbol, range);
  size_mark_as_data(symbol);
  value = ir_convert(value, HLOW_INT64);
  define(l, symbol, ir_clamp(value, ir_int_like(value, range.min), ir_int_like(value, range.max)));
  l->out->has_data_symbols = true;
  return symbol;
}

// ---- Conditions

static bool is_limited(void *request, const char *symbol, Size *out) {
  SymbolLimits limits = ((const Request *)request)->limits;
  *out = size_of(1);
  for (int i = 0; i < limits.count; i++)
    if (!strcmp(limits.at[i].symbol, symbol)) return true;
  return false;
}

// Constants near the ends of int64 would saturate.
static bool as_formula(Value x, Size *out) {
  int64_t value;
  if (ir_is(x, IR_SIZE)) *out = ir_attribute(x, 0).dims[0];
  if (ir_is(x, IR_SIZE)) return true;
  if (ir_dtype(x) != HLOW_INT64 || !ir_as_int_splat(x, &value)) return false;
  *out = size_of(value);
  return value > INT64_MIN / 2 && value < INT64_MAX / 2;
}

static bool as_margin(Value ok, int depth, Size *out) {
  enum { MAX_DEPTH = 8 };
  Opcode op = ir_node(ok)->op;
  Value x = ir_operand(ok, 0), y = ir_operand(ok, 1);
  Size a, b;
  if (depth == MAX_DEPTH || ir_rank(ok) || ir_dtype(ok) != HLOW_BOOL) return false;
  if (op == IR_NOT || op == IR_AND || op == IR_OR) {
    if (!as_margin(x, depth + 1, &a) || (op != IR_NOT && !as_margin(y, depth + 1, &b)))
      return false;
    *out = op == IR_NOT ? size_sub(1, a) : op == IR_AND ? size_min(a, b) : size_max(a, b);
    return true;
  }
  if (ir_node(ok)->operand_count != 2 || !as_formula(x, &a) || !as_formula(y, &b)) return false;
  Size below = size_sub(b, a), above = size_sub(a, b);
  // clang-format off
  switch (op) {
    case IR_LT: *out = below; return true;
    case IR_GT: *out = above; return true;
    case IR_LE: *out = size_add(below, 1); return true;
    case IR_GE: *out = size_add(above, 1); return true;
    case IR_EQ: *out = size_add(size_min(below, above), 1); return true;
    case IR_NE: *out = size_max(below, above); return true;
    default: return false;
  }
  // clang-format on
}

bool symbols_condition(Lowering *l, Value ok, Size *out) {
  return l->request->has_conditions && as_margin(ok, 0, out) &&
         size_substitute(*out, is_limited, (void *)l->request, &(Size){0});
}
