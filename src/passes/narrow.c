// Rules count and index in int64, as PyTorch does, but many compilers lack it or emulate it.
//
// Nodes that pass int64 values to each other form a group, which becomes int32 as a whole or not at
// all, so no conversions are added. A constant that fills its tensor is in no group: each user
// takes it in the width that it needs.
#include "passes/passes.h"
#include "passes/width.h"

typedef struct {
  int *leaders;  // By id: another node of the group, or itself.
  bool *in_use;  // By id: it has an int64 operand or result.
  bool *wide;    // By the group's leader.
} Groups;

static bool is_int64(Value x) { return ir_dtype(x) == HLOW_INT64; }
static bool is_int64_splat(Value x) { return is_int64(x) && ir_as_int_splat(x, &(int64_t){0}); }

static int leader(const Groups *g, int id) {
  while (g->leaders[id] != id) id = g->leaders[id] = g->leaders[g->leaders[id]];
  return id;
}

static void unite(const Groups *g, Value x, Value y) {
  g->in_use[x.id] = g->in_use[y.id] = true;
  g->leaders[leader(g, x.id)] = leader(g, y.id);
}

static void unite_all(const Groups *g, Value x, Values values) {
  for (int i = 0; i < values.count; i++)
    if (is_int64(values.at[i])) unite(g, x, values.at[i]);
}

static void find_groups(const Groups *g, const Region *region, Values results) {
  Values order = ir_schedule(region, results.at, results.count);
  for (int n = 0; n < order.count; n++) {
    Value x = order.at[n];
    const Node *node = ir_node(x);
    if (is_int64_splat(x)) continue;
    for (int i = 0; i < node->type_count; i++)
      g->in_use[x.id] |= node->types[i]->dtype == HLOW_INT64;
    for (int i = 0; i < node->operand_count; i++)
      if (is_int64(node->op == IR_RESULT ? x : node->operands[i]))
        unite(g, x, is_int64_splat(node->operands[i]) ? x : node->operands[i]);
    for (int r = 0; r < node->region_count; r++) {
      unite_all(g, x, node->regions[r]->parameters);
      unite_all(g, x, node->regions[r]->results);
      find_groups(g, node->regions[r], node->regions[r]->results);
    }
  }
}

static bool narrows(const Groups *g, Value x) {
  return g->in_use[x.id] && !g->wide[leader(g, x.id)];
}

// ---- Rebuilding

static Value narrow_constant(Value old) {
  int64_t count = ir_numel(old).value;
  int32_t *data = NEW_ARRAY(old.b->arena, int32_t, count);
  for (int64_t i = 0; i < count; i++)
    int_store(HLOW_INT32, int_load(HLOW_INT64, (const int64_t *)ir_node(old)->detail + i),
              data + i);
  return ir_constant(old.b, HLOW_INT32, ir_shape(old), data);
}

static Value splat_as(Value old, DType dtype) {
  int64_t value = 0;
  ir_as_int_splat(old, &value);
  return ir_broadcast(ir_int(old.b, dtype, value), ir_shape(old));
}

static Value rebuild(Value old, Node node, void *groups) {
  Builder *b = old.b;
  bool narrow = narrows(groups, old);
  DType integer = narrow ? HLOW_INT32 : HLOW_INT64;
  if (is_int64_splat(old)) return splat_as(old, integer);
  if (node.op == IR_CONSTANT && narrow) return narrow_constant(old);
  if (node.op == IR_PARAMETER && node.scope == b->top) return old;
  if (node.op == IR_PARAMETER)
    return ir_parameter(b, is_int64(old) ? integer : ir_dtype(old), ir_shape(old));

  Value *operands = COPY_ARRAY(b->arena, Value, node.operands, node.operand_count);
  for (int i = 0; i < node.operand_count; i++)
    if (is_int64_splat(ir_operand(old, i))) operands[i] = splat_as(ir_operand(old, i), integer);
  node.operands = operands;
  if (!narrow) return ir_emit(b, node);
  if (node.op == IR_CONVERT)
    return ir_convert(operands[0], is_int64(old) ? integer : ir_dtype(old));
  if (is_plain_extreme(old)) operands[1] = ((const Monoid *)node.detail)->identity(b, integer);

  const Type **types = COPY_ARRAY(b->arena, const Type *, node.types, node.type_count);
  for (int i = 0; i < node.type_count; i++)
    if (types[i]->dtype == HLOW_INT64) types[i] = ir_intern_type(b, integer, types[i]->shape);
  node.types = types;
  for (int r = 0; r < node.region_count; r++)
    if (node.regions[r]->isolated)
      node.regions[r] = ir_translate_isolated(node.regions[r], rebuild, groups);
  return ir_emit(b, node);
}

void pass_narrow(Module *module) {
  Builder *b = module->b;
  if (b->status) return;
  int count = b->nodes.count;
  Groups g = {NEW_ARRAY(b->arena, int, count), NEW_ARRAY(b->arena, bool, count),
              NEW_ARRAY(b->arena, bool, count)};
  for (int id = 0; id < count; id++) g.leaders[id] = id;
  Values results = ir_results(module);
  find_groups(&g, b->top, results);
  const bool *needs = needs_64_bits(module);
  for (int id = 0; id < count; id++) g.wide[leader(&g, id)] |= needs[id];
  for (int i = 0; i < module->arguments.count; i++)
    g.wide[leader(&g, module->arguments.at[i].value.id)] = true;
  for (int i = 0; i < results.count; i++)
    g.wide[leader(&g, results.at[i].id)] |= is_int64(results.at[i]);

  bool any = false;
  for (int id = 0; id < count; id++) any |= narrows(&g, (Value){b, id});
  if (any) ir_translate(module, rebuild, &g);
}
