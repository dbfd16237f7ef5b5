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

void ir_require_positive(Module *module, Size size) {
  if (size_range(size).min > 0) return;
  for (int i = 0; i < module->conditions.count; i++)
    if (module->conditions.at[i].formula == size.formula && size.formula) return;
  VEC_PUSH(module->b->arena, module->conditions, size);
}

bool ir_has_symbols(const Module *module) {
  return module->results.count && module->results.at[0].kind == PORT_DEFINITION;
}

bool ir_may_have(const Module *module, Opcode op) {
  for (int id = 0; id < module->b->nodes.count; id++)
    if (module->b->nodes.at[id]->op == op) return true;
  return false;
}

bool ir_may_have_composite(const Module *module, bool (*is_wanted)(Value composite)) {
  for (Value x = {module->b, 0}; x.id < x.b->nodes.count; x.id++)
    if (ir_is(x, IR_COMPOSITE) && is_wanted(x)) return true;
  return false;
}

// ---- Translating

typedef struct {
  Builder *b;
  Value *images;  // By old id. An empty entry is a node that has not been reached.
  Translate translate;
  void *context;
} Translator;

static Value image(const Translator *t, Value x) { return t->images[x.id].b ? t->images[x.id] : x; }

static Values translate_nodes(const Translator *t, const Region *region, Values results);

static void translate_node(const Translator *t, Value old) {
  if (t->images[old.id].b) return;
  Node node = *node_of(old);
  Value *operands = NEW_ARRAY(t->b->arena, Value, node.operand_count);
  for (int i = 0; i < node.operand_count; i++) operands[i] = image(t, node.operands[i]);
  node.operands = operands;
  for (int r = 0; r < node.region_count; r++) {
    const Region *region = node.regions[r];
    if (region->isolated) continue;
    node.regions[r] = ir_open(t->b, false);
    if (node.op == IR_WHILE) node.regions[r]->initial = operands;
    for (int i = 0; i < region->parameters.count; i++) translate_node(t, region->parameters.at[i]);
    Values results = translate_nodes(t, region, region->results);
    ir_close(t->b, results.at, results.count);
  }
  t->b->origin = node.origin;
  t->images[old.id] = t->translate(old, node, t->context);
}

static Values translate_nodes(const Translator *t, const Region *region, Values results) {
  Values order = ir_schedule(region, results.at, results.count), images = {0};
  for (int i = 0; i < order.count && !t->b->status; i++) translate_node(t, order.at[i]);
  for (int i = 0; i < results.count; i++) VEC_PUSH(t->b->arena, images, image(t, results.at[i]));
  return images;
}

void ir_translate(Module *module, Translate translate, void *context) {
  ir_translate_in_order(module, (Values){0}, translate, context);
}

void ir_translate_in_order(Module *module, Values first, Translate translate, void *context) {
  Builder *b = module->b;
  if (b->status) return;
  Translator t = {b, NEW_ARRAY(b->arena, Value, b->nodes.count), translate, context};
  int argument_count = module->arguments.count;
  for (int i = 0; i < argument_count; i++) translate_node(&t, module->arguments.at[i].value);
  for (int i = 0; i < first.count && !b->status; i++) translate_node(&t, first.at[i]);
  Values results = translate_nodes(&t, b->top, ir_results(module));
  for (int i = 0; i < results.count; i++) module->results.at[i].value = results.at[i];
  for (int i = 0; i < argument_count; i++)
    module->arguments.at[i].value = image(&t, module->arguments.at[i].value);
  b->origin = NULL;
}

static void replay(const Region *region, const Value *arguments, Value *results,
                   Translate translate, void *context) {
  Builder *b = arguments[0].b;
  Map images = {b->arena};
  for (int i = 0; i < region->parameters.count; i++)
    *map_slot(&images, &region->parameters.at[i].id, sizeof(int)) = (void *)&arguments[i];
  Values order = ir_schedule(region, region->results.at, region->results.count);
  for (int i = 0; i < order.count; i++) {
    Node node = *node_of(order.at[i]);
    if (node.op == IR_PARAMETER) continue;
    Value *values = NEW_ARRAY(b->arena, Value, node.operand_count + 1);
    for (int k = 0; k < node.operand_count; k++)
      values[k + 1] = *(Value *)map_get(&images, &node.operands[k].id, sizeof(int));
    node.operands = values + 1;
    values[0] = translate ? translate(order.at[i], node, context) : ir_emit(b, node);
    *map_slot(&images, &order.at[i].id, sizeof(int)) = values;
  }
  for (int i = 0; i < region->results.count; i++)
    results[i] = *(Value *)map_get(&images, &region->results.at[i].id, sizeof(int));
}

void ir_inline(const Region *region, const Value *arguments, Value *results) {
  replay(region, arguments, results, NULL, NULL);
}

Region *ir_translate_isolated(const Region *region, Translate translate, void *context) {
  Values old = region->parameters;
  Builder *b = old.at[0].b;
  Region *translated = ir_open(b, true);
  Value *values = NEW_ARRAY(b->arena, Value, old.count + region->results.count);
  for (int i = 0; i < old.count; i++)
    values[i] = translate(old.at[i], *node_of(old.at[i]), context);
  replay(region, values, values + old.count, translate, context);
  ir_close(b, values + old.count, region->results.count);
  return translated;
}

// ---- Rewriting

typedef struct {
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

static Value rebuild(Value old, const Node *updated) {
  const Node *node = node_of(old);
  bool changed = node->scope != old.b->top || node->regions[0] != updated->regions[0];
  for (int i = 0; i < node->operand_count; i++)
    changed |= !ir_same(node->operands[i], updated->operands[i]);
  if (!changed) return old;
  return node->op == IR_PARAMETER ? ir_parameter(old.b, ir_dtype(old), ir_shape(old))
                                  : ir_emit(old.b, *updated);
}

static Value rewrite_node(Value old, Node updated, void *rewriter) {
  const Rewriter *r = rewriter;
  Value rebuilt = rebuild(old, &updated);
  if (!ir_same(rebuilt, old)) node_of(rebuilt)->uses += updated.uses;
  if (updated.op == IR_PARAMETER) return rebuilt;
  Value replacement = r->rewrite(rebuilt, r->context);
  if (!ir_same(replacement, rebuilt)) node_of(replacement)->uses += updated.uses;
  if (ir_type(replacement) != ir_type(old))
    ir_fail(old.b, HLOW_INTERNAL, "a pass turned %s into %s", ir_type_text(old),
            ir_type_text(replacement));
  return replacement;
}

void ir_rewrite(Module *module, Rewrite rewrite, void *context) {
  Builder *b = module->b;
  for (int id = 0; id < b->nodes.count; id++) b->nodes.at[id]->uses = 0;
  count_uses(b->top, ir_results(module));
  ir_translate(module, rewrite_node, &(Rewriter){rewrite, context});
}
