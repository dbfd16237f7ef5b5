// Orders a module's nodes, and rebuilds them.
#include "ir/internal.h"

static Node *node_of(Value x) { return x.b->nodes.at[x.id]; }

// A node needs its operands, and then whatever its regions capture. False past the last.
static bool dependency(const Node *node, int index, Value *out) {
  const Value *list = node->operands;
  int count = node->operand_count;
  for (int r = 0; index >= count && r < node->region_count; r++) {
    index -= count;
    list = node->regions[r]->captures.at;
    count = node->regions[r]->captures.count;
  }
  if (index < count) *out = list[index];
  return index < count;
}

void ir_walk(const Region *region, const Value *roots, int count, Values *inner, Values *outer) {
  if (!count) return;
  Builder *b = roots[0].b;
  int visit = ++b->visits;
  // A program can be a chain of any length, which recursion would not survive.
  typedef struct {
    Value value;
    int next;
  } Frame;
  VEC(Frame) stack = {0};
  for (int root = 0; root < count || stack.count;) {
    Value x;
    Frame *top = stack.count ? &stack.at[stack.count - 1] : NULL;
    if (!top) {
      x = roots[root++];
    } else if (!dependency(node_of(top->value), top->next++, &x)) {
      VEC_PUSH(b->arena, *inner, top->value);
      stack.count--;
      continue;
    }
    Node *node = node_of(x);
    if (node->visit == visit || node->op <= IR_ABSENT) continue;
    node->visit = visit;
    if (node->scope == region)
      VEC_PUSH(b->arena, stack, (Frame){x, 0});
    else
      VEC_PUSH(b->arena, *outer, x);
  }
}

Values ir_schedule(const Region *region, const Value *roots, int count) {
  Values order = {0};
  ir_walk(region, roots, count, &order, &(Values){0});
  return order;
}

Values ir_results(const Module *module) {
  Values results = {0};
  for (int i = 0; i < module->results.count; i++)
    VEC_PUSH(module->b->arena, results, module->results.at[i].value);
  return results;
}

Values ir_live_nodes(const Module *module) {
  Values results = ir_results(module);
  return ir_schedule(module->b->top, results.at, results.count);
}

// ---- Rewriting

typedef struct {
  Builder *b;
  Value *images;  // By old id. An empty entry is a node that stays.
  Rewrite rewrite;
  void *context;
} Rewriter;

static void count_uses(const Region *region, Values results) {
  for (int i = 0; i < results.count; i++) node_of(results.at[i])->uses++;
  Values order = ir_schedule(region, results.at, results.count);
  for (int i = 0; i < order.count; i++) {
    const Node *node = node_of(order.at[i]);
    for (int k = 0; k < node->operand_count; k++) node_of(node->operands[k])->uses++;
    for (int k = 0; k < node->region_count; k++)
      if (!node->regions[k]->isolated) count_uses(node->regions[k], node->regions[k]->results);
  }
}

static Value image(const Rewriter *r, Value x) { return r->images[x.id].b ? r->images[x.id] : x; }

static void set_image(const Rewriter *r, Value old, Value replacement) {
  if (!ir_same(old, replacement)) node_of(replacement)->uses += node_of(old)->uses;
  r->images[old.id] = replacement;
}

static Values rewrite_nodes(const Rewriter *r, const Region *region, Values results);

static Region *rewrite_region(const Rewriter *r, const Region *old) {
  Region *region = ir_open(r->b, false);
  for (int i = 0; i < old->parameters.count; i++) {
    Value parameter = old->parameters.at[i];
    set_image(r, parameter, ir_parameter(r->b, ir_dtype(parameter), ir_shape(parameter)));
  }
  Values results = rewrite_nodes(r, old, old->results);
  ir_close(r->b, results.at, results.count);
  return region;
}

static Value rebuild(const Rewriter *r, Value old) {
  Node node = *node_of(old);
  bool changed = node.scope != r->b->top;
  for (int i = 0; i < node.operand_count; i++)
    changed |= !ir_same(node.operands[i], image(r, node.operands[i]));
  for (int i = 0; i < node.region_count; i++) {
    if (node.regions[i]->isolated) continue;
    node.regions[i] = rewrite_region(r, node.regions[i]);
    changed = true;
  }
  r->b->origin = node.origin;
  if (!changed || node.op == IR_PARAMETER) return image(r, old);
  Value *operands = NEW_ARRAY(r->b->arena, Value, node.operand_count);
  for (int i = 0; i < node.operand_count; i++) operands[i] = image(r, node.operands[i]);
  node.operands = operands;
  return ir_emit(r->b, node);
}

static Values rewrite_nodes(const Rewriter *r, const Region *region, Values results) {
  Values order = ir_schedule(region, results.at, results.count), rewritten = {0};
  for (int i = 0; i < order.count && !r->b->status; i++) {
    Value old = order.at[i], rebuilt = rebuild(r, old);
    if (!ir_is(old, IR_PARAMETER)) set_image(r, old, rebuilt);
    Value replacement = r->rewrite(rebuilt, r->context);
    if (ir_type(replacement) != ir_type(old))
      ir_fail(r->b, HLOW_INTERNAL, "a pass turned %s into %s", ir_type_text(old),
              ir_type_text(replacement));
    if (!ir_same(replacement, rebuilt)) set_image(r, old, replacement);
  }
  for (int i = 0; i < results.count; i++) VEC_PUSH(r->b->arena, rewritten, image(r, results.at[i]));
  return rewritten;
}

void ir_rewrite(Module *module, Rewrite rewrite, void *context) {
  Builder *b = module->b;
  if (b->status) return;
  Values results = ir_results(module);
  for (int id = 0; id < b->nodes.count; id++) b->nodes.at[id]->uses = 0;
  count_uses(b->top, results);
  Rewriter r = {b, NEW_ARRAY(b->arena, Value, b->nodes.count), rewrite, context};
  results = rewrite_nodes(&r, b->top, results);
  for (int i = 0; i < results.count; i++) module->results.at[i].value = results.at[i];
  b->origin = NULL;
}
