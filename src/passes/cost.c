// Estimates how long a module takes on a CPU, as a formula. It is rough, and serves only to tell
// padding that matters from padding that does not.
#include <math.h>

#include "ir/attention.h"
#include "passes/padded.h"
#include "passes/passes.h"

// In nanoseconds.
static const double MULTIPLY_ADD = 0.02, WEIGHT_BYTE = 0.04, FUSED_ELEMENT = 0.1, ELEMENT = 0.5;

typedef struct {
  Arena *arena;
  CostTerms terms;
  Map indexes;    // By count.
  Builder *pads;  // If not NULL, sizes are taken at their bounds.
  double largest_bytes;
} Estimate;

static Size numel(const Estimate *e, Shape shape) {
  return shape_numel(e->pads ? padded_shape(e->pads, shape) : shape);
}

static Size count_of(const Estimate *e, Value x) { return numel(e, ir_shape(x)); }

static void add(Estimate *e, Size count, double nanoseconds, int64_t bytes) {
  Size key = count.formula ? count : size_of(1);
  double times = count.formula ? 1 : (double)count.value;
  void **known = map_slot(&e->indexes, &key, sizeof key);
  if (!*known) {
    int index = VEC_PUSH(e->arena, e->terms, (CostTerm){key});
    *known = COPY_ARRAY(e->arena, int, &index, 1);
  }
  CostTerm *term = &e->terms.at[*(const int *)*known];
  term->nanoseconds += nanoseconds * times;
  e->largest_bytes = fmax(e->largest_bytes, (double)bytes * times);
  if (count.formula && bytes > term->bytes) term->bytes = bytes;
}

// For each element of the result. 0 unless it is a product of some kind.
static Size multiply_adds(const Estimate *e, Value x) {
  if (ir_is(x, IR_DOT))
    return numel(e, shape_pick(ir_shape(ir_operand(x, 0)), ir_dot_dims_of(x).lhs_contract));
  if (ir_is(x, IR_CONVOLUTION))
    return numel(
        e, shape_drop(ir_shape(ir_operand(x, 1)), AXES(ir_convolution_of(x).kernel_layout.at[0])));
  if (ir_is_composite(x, &ATTENTION))
    return numel(e, SHAPE(ir_dim(ir_attention_of(x).k, -2), size_of(2)));
  return size_of(0);
}

static double element_time(Opcode op) {
  if (op == IR_RESHAPE || op == IR_BROADCAST || op == IR_PARAMETER || op == IR_IOTA ||
      op == IR_RESULT || op == IR_CUSTOM_CALL)
    return 0;
  return ir_is_elementwise(op) || op == IR_SLICE ? FUSED_ELEMENT : ELEMENT;
}

// It may be a broadcast or a constant, which until then took no memory.
static void add_stored(Estimate *e, Value x) {
  add(e, count_of(e, x), FUSED_ELEMENT, (int64_t)hlow_dtype_size(ir_dtype(x)));
}

static void add_nodes(Estimate *e, Values nodes) {
  for (const Value *x = nodes.at; x < nodes.at + nodes.count; x++) {
    const Node *node = ir_node(*x);
    int64_t bytes = ir_has_formula(node) ? (int64_t)hlow_dtype_size(ir_dtype(*x)) : 0;
    if (node->op == IR_PARAMETER)
      add(e, count_of(e, *x), WEIGHT_BYTE * (double)hlow_dtype_size(ir_dtype(*x)), bytes);
    if ((node->frozen && !ir_has_formula(node)) || node->op == IR_PARAMETER) continue;
    add(e, count_of(e, *x), element_time(node->op), node->op == IR_BROADCAST ? 0 : bytes);
    add(e, size_mul(count_of(e, *x), multiply_adds(e, *x)), MULTIPLY_ADD, 0);
    for (int i = 0; node->op == IR_CUSTOM_CALL && i < node->operand_count; i++) {
      Value written = node->operands[i];
      if (ir_is_elementwise(ir_node(written)->op)) add(e, count_of(e, written), ELEMENT, 0);
      if (ir_is(written, IR_BROADCAST)) add_stored(e, written);
    }
    if (node->op == IR_REDUCE) add(e, count_of(e, ir_operand(*x, 0)), ELEMENT, 0);
    for (int r = 0; r < node->region_count; r++) {
      const Region *body = node->regions[r];
      if (!body->isolated) add_nodes(e, ir_schedule(body, body->results.at, body->results.count));
    }
  }
}

static Estimate estimate(const Module *module, Builder *pads) {
  Estimate e = {module->b->arena, .indexes = {module->b->arena}, pads};
  add_nodes(&e, ir_live_nodes(module));
  for (int i = 0; i < module->results.count; i++) add_stored(&e, module->results.at[i].value);
  return e;
}

CostTerms pass_cost(const Module *module) { return estimate(module, NULL).terms; }

PaddedCost pass_padded_cost(const Module *module) {
  Estimate e = estimate(module, module->b);
  return (PaddedCost){e.terms.count ? e.terms.at[0].nanoseconds : 0, e.largest_bytes};
}
