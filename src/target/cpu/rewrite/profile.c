// Makes a program time itself, as the plugin has no profiler. The program is cut into steps where
// XLA would write a value to memory anyway. A call reads the clock after each step, and the next
// step is made to need that reading, so that steps run one at a time.
#include "target/cpu/cpu.h"
#include "target/cpu/rewrite/rewrite.h"

typedef struct {
  bool *ends_step;  // By id.
  Value readings;
  ProfileSteps steps;
} Profiler;

// What XLA does as a step of its own. NULL for what it fuses with its neighbours.
static const char *separate_work(Value x) {
  static const char *const names[IR_OPCODE_COUNT] = {
      [IR_DYNAMIC_UPDATE] = "update",
      [IR_SCATTER] = "scatter",
      [IR_REDUCE] = "reduce",
      [IR_REDUCE_WINDOW] = "window",
      [IR_SORT] = "sort",
      [IR_DOT] = "dot",
      [IR_CONVOLUTION] = "convolution",
      [IR_FFT] = "fft",
      [IR_RANDOM_BITS] = "random",
      [IR_WHILE] = "loop",
      [IR_IF] = "branch",
      [IR_CALL] = "call",
      [IR_CUSTOM_CALL] = "call",
  };
  Opcode op = ir_node(x)->op;
  return op >= IR_ALL_REDUCE && op <= IR_PERMUTE ? "collective" : names[op];
}

static bool is_reduction(Value x) { return ir_is(x, IR_REDUCE) || ir_is(x, IR_REDUCE_WINDOW); }

static void end_step_at(Profiler *p, Value x) {
  x = without_reshapes(x);
  const Node *node = ir_node(x);
  p->ends_step[x.id] = node->operand_count && !node->frozen && node->op != IR_RESULT &&
                       node->op != IR_TUPLE && node->op != IR_BARRIER;
}

static void find_steps(Profiler *p, const Module *module) {
  Values nodes = ir_live_nodes(module);
  for (int i = 0; i < module->results.count; i++) end_step_at(p, module->results.at[i].value);
  for (const Value *x = nodes.at; x < nodes.at + nodes.count; x++) {
    if (!separate_work(*x)) continue;
    end_step_at(p, *x);
    for (int i = 0; i < ir_node(*x)->operand_count && !is_reduction(*x); i++)
      end_step_at(p, ir_operand(*x, i));
  }
}

static void read_clock(Profiler *p, Value after) {
  KernelCall call = {{KERNEL_CLOCK}, {[SLOT_INPUT] = p->readings, [SLOT_AFTER] = after}};
  call.parameters.readings = ir_numel(p->readings).value;
  p->readings = call_emit_typed(&call, HLOW_INT64, SHAPE(size_of(call.parameters.readings + 1)));
}

// x, by way of a choice that the compiler cannot foresee.
static Value delayed(const Profiler *p, Value x) {
  Value reading = ir_pick(p->readings, 0, size_of(0));
  return ir_select(ir_ge(reading, ir_like(reading, 0)), x, ir_like(x, 0));
}

// The choice fuses into a loop for nothing. Elsewhere it copies an operand, so take the smallest.
static Value start_after_reading(const Profiler *p, Value x) {
  if (!separate_work(x)) return delayed(p, x);
  Node node = *ir_node(x);
  Value *operands = NEW_ARRAY(x.b->arena, Value, node.operand_count + 1), *smallest = operands;
  for (int i = 0; i < node.operand_count; i++) {
    operands[i] = node.operands[i];
    if (!is_reduction(x) && ir_numel(operands[i]).value < ir_numel(*smallest).value)
      smallest = &operands[i];
  }
  // A kernel ignores operands beyond its own.
  if (call_read(x, &(KernelCall){0}))
    operands[node.operand_count++] = p->readings;
  else
    *smallest = delayed(p, *smallest);
  node.operands = operands;
  return ir_emit(x.b, node);
}

static ProfileStep describe(Value x) {
  KernelCall call;
  if (call_read(x, &call)) return (ProfileStep){ir_node(x)->origin, kernel_name(&call), true};
  const char *work = separate_work(x);
  return (ProfileStep){ir_node(x)->origin, work                     ? work
                                           : ir_is(x, IR_TRANSPOSE) ? "transpose"
                                                                    : "fusion"};
}

static Value translate(Value old, Node updated, void *context) {
  Profiler *p = context;
  Builder *b = old.b;
  if (updated.op == IR_PARAMETER)
    return updated.scope == b->top ? old : ir_parameter(b, ir_dtype(old), ir_shape(old));
  Value x = ir_emit(b, updated);
  if (!p->ends_step[old.id]) return x;
  VEC_PUSH(b->arena, p->steps, describe(old));
  x = start_after_reading(p, x);
  read_clock(p, ir_node(x)->type_count > 1 ? ir_result(x, 0) : x);
  return x;
}

ProfileSteps cpu_profile(Module *module) {
  Builder *b = module->b;
  Profiler p = {NEW_ARRAY(b->arena, bool, b->nodes.count),
                ir_full(b, HLOW_INT64, SHAPE(size_of(0)), 0)};
  find_steps(&p, module);
  read_clock(&p, ir_absent(b));
  ir_translate(module, translate, &p);
  VEC_PUSH(b->arena, module->results, (Port){p.readings, PORT_CLOCK});
  return p.steps;
}
