// Where a model's parameters and FLOPs are. As in PyTorch's FlopCounterMode, only products and
// convolutions count, each multiply-add as two. They are counted in the IR, at the samples' sizes.
#include <math.h>
#include <string.h>

#include "base/limits.h"
#include "describe/describe.h"
#include "lower/lower.h"
#include "passes/passes.h"

typedef struct {
  const char *path;
  double parameters, flops;  // Its submodules' included.
} Tally;

typedef struct {
  Arena *arena;
  VEC(Tally *) all;  // In order of appearance, so each comes after its parent.
  Map by_path;
} Tallies;

// Adds to the module whose path is the first `length` bytes of `path`, and to all that hold it.
static void add(Tallies *t, const char *path, size_t length, double parameters, double flops) {
  for (size_t end = 0, depth = 0; end <= length && depth <= MOST_NESTING; end++) {
    if (end && end < length && path[end] != '.') continue;
    depth++;
    Tally **tally = (Tally **)map_slot(&t->by_path, path, end);
    if (!*tally) {
      *tally = NEW(t->arena, Tally);
      (*tally)->path = arena_strndup(t->arena, path, end);
      VEC_PUSH(t->arena, t->all, *tally);
    }
    (*tally)->parameters += parameters;
    (*tally)->flops += flops;
  }
}

static void add_parameters(Tallies *t, const Graph *graph) {
  for (int i = 0; i < graph->weights.count; i++) {
    const hlow_port *port = &graph->weights.at[i].port;
    const char *dot = strrchr(port->name, '.');
    if (port->role == HLOW_ROLE_PARAMETER && graph->weights.at[i].tied_to == i)
      add(t, port->name, dot ? dot - port->name : 0, (double)host_numel(&port->sample->tensor), 0);
  }
}

// ---- FLOPs. What has no bound counts as infinite.

static double most(Size size) {
  return size_range(size).max == INT64_MAX ? INFINITY : (double)size_range(size).max;
}

static double convolution_flops(Value x) {
  Convolution spec = ir_convolution_of(x);
  Value input = ir_operand(x, 0), kernel = ir_operand(x, 1);
  // A transposed convolution has gaps in its input, which take no work.
  bool has_gaps = !size_is(shape_numel(spec.input_dilations), 1);
  Size positions = has_gaps
                       ? shape_numel(shape_drop(ir_shape(input), AXES(spec.input_layout.at[1])))
                       : shape_numel(shape_drop(ir_shape(x), AXES(spec.output_layout.at[1])));
  return 2 * most(positions) * most(ir_numel(kernel));
}

static double flops_of(Value x) {
  if (ir_is(x, IR_CONVOLUTION)) return convolution_flops(x);
  if (!ir_is(x, IR_DOT)) return 0;
  Shape summed = shape_pick(ir_shape(ir_operand(x, 0)), ir_dot_dims_of(x).lhs_contract);
  return 2 * most(ir_numel(x)) * most(shape_numel(summed));
}

// A loop that counts from 0 to a constant makes that many trips. Any other counts as one.
static double trips_of(const Node *loop) {
  const Region *test = loop->regions[0];
  Value condition = test->results.at[0];
  int last = loop->operand_count - 1;
  int64_t limit;
  bool counts = ir_is(condition, IR_LT) && ir_is_splat_of(loop->operands[last], 0) &&
                ir_same(ir_operand(condition, 0), test->parameters.at[last]) &&
                ir_as_int_splat(ir_operand(condition, 1), &limit);
  return counts ? (double)limit : 1;
}

static void add_flops(Tallies *t, const Region *region, Values results, double times) {
  Values order = ir_schedule(region, results.at, results.count);
  for (int i = 0; i < order.count; i++) {
    const Node *node = ir_node(order.at[i]);
    const char *path = node->origin && node->origin->module ? node->origin->module : "";
    double flops = flops_of(order.at[i]);
    if (flops > 0) add(t, path, strlen(path), 0, times * flops);
    for (int r = 0; r < node->region_count; r++)
      add_flops(t, node->regions[r], node->regions[r]->results,
                node->op == IR_WHILE ? times * trips_of(node) : times);
  }
}

// False if the graph cannot be lowered whole, or has no operators to count.
static bool count_flops(Tallies *t, const Graph *graph) {
  Lowered lowered;
  Request request = {lower_samples(t->arena, graph), .data_symbols = true};
  Status *status = lower(t->arena, graph, &request, &lowered);
  status_ignore(t->arena, status);
  if (status || graph->foreign) return false;
  Module *module = &lowered.module;
  pass_expand(module);
  if (!module->b->status) add_flops(t, module->b->top, ir_results(module), 1);
  return !module->b->status;
}

static json_t *count_json(double count) {
  return count < 0x1p63 ? json_integer((json_int_t)count) : json_null();
}

Status *describe_modules(Arena *arena, const Graph *graph, json_t *json) {
  Tallies t = {arena, .by_path = {arena}};
  add(&t, "", 0, 0, 0);
  add_parameters(&t, graph);
  bool counted = count_flops(&t, graph);
  json_t *modules = json_array();
  for (int i = 0; i < t.all.count; i++) {
    const Tally *tally = t.all.at[i];
    modules = json_push(modules, json_pack("{s:s, s:o, s:o}", "path", tally->path, "parameters",
                                           count_json(tally->parameters), "flops",
                                           count_json(counted ? tally->flops : INFINITY)));
  }
  return json_object_set_new(json, "modules", modules) ? status_out_of_memory() : NULL;
}
