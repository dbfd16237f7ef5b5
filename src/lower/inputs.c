// Holds a call's inputs against the graph's signature.
#include <math.h>
#include <string.h>

#include "lower/lowering.h"

static const char *kind_text(hlow_kind kind) {
  static const char *const names[] = {"None",    "a tensor", "an integer",
                                      "a float", "a bool",   "a string"};
  return (unsigned)kind < COUNT_OF(names) ? names[kind] : "an unknown kind of value";
}

static const char *datum_text(Arena *arena, const hlow_datum *datum) {
  if (datum->kind == HLOW_KIND_UINT) return arena_printf(arena, "%ju", datum->unsigned_integer);
  if (datum->kind == HLOW_KIND_INT) return arena_printf(arena, "%jd", (intmax_t)datum->integer);
  if (datum->kind == HLOW_KIND_FLOAT) return arena_printf(arena, "%.17g", datum->real);
  if (datum->kind == HLOW_KIND_BOOL) return datum->integer ? "True" : "False";
  if (datum->kind == HLOW_KIND_STRING) return arena_printf(arena, "'%s'", datum->string);
  return kind_text(datum->kind);
}

static bool is_number(const hlow_datum *datum) {
  return datum->kind >= HLOW_KIND_INT && datum->kind <= HLOW_KIND_BOOL;
}

// As Python's == has it, where 2 equals 2.0.
static bool equal(const hlow_datum *a, const hlow_datum *b) {
  if (a->kind == HLOW_KIND_UINT) return b->kind == a->kind && a->integer == b->integer;
  if (!is_number(a) || !is_number(b))
    return a->kind == b->kind && (a->kind != HLOW_KIND_STRING || !strcmp(a->string, b->string));
  if (a->kind != HLOW_KIND_FLOAT && b->kind != HLOW_KIND_FLOAT) return a->integer == b->integer;
  double x = a->kind == HLOW_KIND_FLOAT ? a->real : (double)a->integer;
  double y = b->kind == HLOW_KIND_FLOAT ? b->real : (double)b->integer;
  return x == y || (isnan(x) && isnan(y));
}

static void refuse_tensor(Lowering *l, const GraphInput *input, const hlow_tensor *given) {
  Arena *arena = l->b->arena;
  const GraphValue *recorded = &l->graph->values.at[input->value];
  Text expected = {.arena = arena};
  for (int d = 0; d < recorded->rank; d++) {
    Size size = recorded->shape[d], known;
    text_printf(&expected, "%s%s", d ? ", " : "", size_text(arena, size));
    if (!size_is_constant(size) && symbols_evaluate(l, size, &known))
      text_printf(&expected, " = %s", size_text(arena, known));
  }
  ir_fail(l->b, HLOW_INVALID, "input '%s' has the wrong %s: expected %s[%s], but got %s",
          input->port.name, given->dtype == recorded->dtype ? "shape" : "dtype",
          hlow_dtype_name(recorded->dtype), text_string(&expected), host_describe(arena, given));
}

static void check_kind(Lowering *l, const GraphInput *input, const hlow_datum *given) {
  Builder *b = l->b;
  const hlow_port *port = &input->port;
  if (input->is_ignored) return;
  if (port->fixed && !equal(port->sample, given))
    ir_fail(b, HLOW_INVALID, "input '%s' was fixed at %s on export, but got %s", port->name,
            datum_text(b->arena, port->sample), datum_text(b->arena, given));
  else if (!port->fixed && given->kind != port->kind)
    ir_fail(b, HLOW_INVALID, "input '%s' must be %s, but got %s", port->name, kind_text(port->kind),
            datum_text(b->arena, given));
  else if (port->kind == HLOW_KIND_TENSOR &&
           (given->tensor.dtype != port->dtype || given->tensor.rank != port->rank))
    refuse_tensor(l, input, &given->tensor);
}

// The sizes that an input has: its shape, or an integer's value.
static int sizes_of(const Lowering *l, int i, const hlow_datum *given, const Size **recorded,
                    const int64_t **actual) {
  const GraphInput *input = &l->graph->inputs.at[i];
  if (input->port.fixed) return 0;
  const GraphValue *value = &l->graph->values.at[input->value];
  bool is_int = value->kind == HLOW_KIND_INT;
  *recorded = is_int ? &value->number : value->shape;
  *actual = is_int ? &given->integer : given->tensor.shape;
  return is_int ? 1 : value->rank;
}

static void check_range(Lowering *l, const GraphInput *input, int dim, Size recorded,
                        int64_t size) {
  Arena *arena = l->b->arena;
  for (int i = 0; i < l->graph->bounds.count && recorded.formula; i++) {
    const Bound *bound = &l->graph->bounds.at[i];
    Range range = symbols_admitted(bound->range);
    if (bound->size.formula != recorded.formula || (size >= range.min && size <= range.max))
      continue;
    bool low = size < range.min, is_int = input->port.kind == HLOW_KIND_INT;
    ir_fail(l->b, HLOW_INVALID, "%sinput '%s' is %jd, but was exported to be at %s %jd",
            is_int ? "" : arena_printf(arena, "dimension %d of ", dim), input->port.name,
            (intmax_t)size, low ? "least" : "most", (intmax_t)(low ? range.min : range.max));
  }
}

static void check_sizes(Lowering *l, int i, const hlow_datum *given) {
  const GraphInput *input = &l->graph->inputs.at[i];
  const Size *recorded;
  const int64_t *actual;
  for (int d = 0, count = sizes_of(l, i, given, &recorded, &actual); d < count; d++) {
    Size expected;
    if (!symbols_evaluate(l, recorded[d], &expected) || size_is(expected, actual[d]))
      check_range(l, input, d, recorded[d], actual[d]);
    else if (given->kind == HLOW_KIND_TENSOR)
      refuse_tensor(l, input, &given->tensor);
    else
      ir_fail(l->b, HLOW_INVALID, "input '%s' must be %jd, but got %jd", input->port.name,
              (intmax_t)expected.value, (intmax_t)actual[d]);
  }
}

void bind_inputs(Lowering *l, const hlow_datum *inputs) {
  int count = l->graph->inputs.count;
  for (int i = 0; i < count; i++) check_kind(l, &l->graph->inputs.at[i], &inputs[i]);
  if (l->b->status) return;
  // A size such as s0 + s1 yields its last symbol only once the other is known.
  for (int round = 0; round < 2; round++) {
    for (int i = 0; i < count; i++) {
      const Size *recorded;
      const int64_t *actual;
      for (int d = 0, n = sizes_of(l, i, &inputs[i], &recorded, &actual); d < n; d++)
        symbols_solve(l, recorded[d], size_of(actual[d]));
    }
  }
  for (int i = 0; i < count; i++) check_sizes(l, i, &inputs[i]);
  if (!l->b->status) check_guards(l, inputs);
}

const hlow_datum *lower_samples(Arena *arena, const Graph *graph) {
  hlow_datum *samples = NEW_ARRAY(arena, hlow_datum, graph->inputs.count);
  for (int i = 0; i < graph->inputs.count; i++) {
    const hlow_datum *sample = graph->inputs.at[i].port.sample;
    if (!sample) return NULL;
    samples[i] = *sample;
  }
  return samples;
}

bool lower_has_varying_sizes(const Graph *graph) {
  for (int i = 0; i < graph->inputs.count; i++) {
    const hlow_port *port = &graph->inputs.at[i].port;
    if (port->kind == HLOW_KIND_INT && !port->fixed) return true;
    for (int d = 0; d < port->rank; d++)
      if (port->shape[d] < 0) return true;
  }
  return false;
}

static bool is_bounded(void *graph, const char *symbol, Size *out) {
  *out = size_of(1);
  return lower_symbol_range(graph, symbol).max != INT64_MAX;
}

Status *lower_require_bounds(const Graph *graph) {
  for (int i = 0; i < graph->inputs.count; i++) {
    const GraphInput *input = &graph->inputs.at[i];
    for (int d = 0; d < input->port.rank; d++)
      if (!size_substitute(graph->values.at[input->value].shape[d], is_bounded, (void *)graph,
                           &(Size){0}))
        return status_new(HLOW_INVALID,
                          "bounded shapes need a maximum for dimension %d of input '%s'; export it "
                          "with Dim(..., max=...)",
                          d, input->port.name);
  }
  return NULL;
}
