// Decides how a sharded module's arguments and results lie on the devices. XLA decides the rest.
//
// An argument lies as it is first marked. A result lies as its operands or its users suggest, so
// that a sharded weight's gradient and optimizer state are sharded too. Any choice gives the same
// values.
#include <string.h>

#include "ir/collective.h"
#include "passes/passes.h"

typedef struct {
  Module *module;
  Map shardings;  // By value id.
} Partitioner;

static const Sharding *known(const Partitioner *p, Value x) {
  return map_get(&p->shardings, &x.id, sizeof x.id);
}

static void note(Partitioner *p, Value x, const Sharding *sharding) {
  *map_slot(&p->shardings, &x.id, sizeof x.id) = (void *)sharding;
}

static void add_mesh(Module *module, const Mesh *mesh) {
  for (int i = 0; i < module->meshes.count; i++)
    if (!memcmp(module->meshes.at[i], mesh, sizeof *mesh)) return;
  if (module->meshes.count && module->meshes.at[0]->device_count != mesh->device_count)
    ir_fail(module->b, HLOW_INVALID, "one program cannot use meshes of %d and of %d devices",
            module->meshes.at[0]->device_count, mesh->device_count);
  VEC_PUSH(module->b->arena, module->meshes, mesh);
}

static void find_marks(Partitioner *p, const Region *region, Values results) {
  Values nodes = ir_schedule(region, results.at, results.count);
  for (const Value *x = nodes.at; x < nodes.at + nodes.count; x++) {
    const Node *node = ir_node(*x);
    for (int r = 0; r < node->region_count; r++)
      find_marks(p, node->regions[r], node->regions[r]->results);
    if (node->op != IR_SHARD) continue;
    add_mesh(p->module, &ir_sharding_of(*x)->mesh);
    note(p, *x, ir_sharding_of(*x));
    Value operand = ir_operand(*x, 0);
    if (ir_is(operand, IR_PARAMETER) && !known(p, operand)) note(p, operand, ir_sharding_of(*x));
  }
}

// ---- From operands to results

// A dimension goes to the one that has as many elements before it, and so splits in the same way.
static Axes reshaped_dims(Shape from, Shape to) {
  Axes dims = {from.rank};
  for (int d = 0; d < from.rank; d++) {
    dims.at[d] = -1;
    Size before = shape_numel(shape_range(from, 0, d));
    for (int at = 0; at < to.rank; at++)
      if (!size_is(from.dims[d], 1) && size_is(shape_numel(shape_range(to, 0, at)), before))
        dims.at[d] = at;
  }
  return dims;
}

// Where each dimension of the operand is found in x, or -1.
static Axes surviving_dims(Value x, int index) {
  Value operand = ir_operand(x, index);
  Opcode op = ir_node(x)->op;
  if (op == IR_TRANSPOSE) return axes_inverse(ir_attribute_axes(x, 0));
  if (op == IR_RESHAPE) return reshaped_dims(ir_shape(operand), ir_shape(x));
  if (op == IR_BROADCAST) return ir_attribute_axes(x, 0);
  Axes kept = axes_range(0, ir_rank(operand)), dims = {ir_rank(operand)};
  int skipped = 0;
  if (op == IR_REDUCE) kept = axes_others(ir_attribute_axes(x, 0), ir_rank(operand));
  if (op == IR_DOT) {
    Axes summed = axes_join(ir_attribute_axes(x, index), ir_attribute_axes(x, 2 + index));
    kept = axes_join(ir_attribute_axes(x, index), axes_others(summed, ir_rank(operand)));
    skipped = index ? ir_rank(x) - kept.count : 0;
  }
  for (int d = 0; d < dims.count; d++) {
    int at = axes_find(kept, d);
    if (op == IR_DOT && at >= ir_attribute(x, 0).rank) at += skipped;
    bool fits = at >= 0 && at < ir_rank(x) && size_is(ir_dim(x, at), ir_dim(operand, d));
    dims.at[d] = fits ? at : -1;
  }
  return dims;
}

static void propagate(Partitioner *p, Value x) {
  for (int i = 0; !known(p, x) && i < ir_node(x)->operand_count; i++) {
    const Sharding *operand = known(p, ir_operand(x, i));
    if (!operand) continue;
    Sharding moved = sharding_moved(operand, surviving_dims(x, i).at);
    if (moved.split_count) note(p, x, COPY_ARRAY(x.b->arena, Sharding, &moved, 1));
  }
}

// ---- From results to operands

static const Port *counterpart(const Port *port, const Port *others, int count) {
  for (int i = 0; (port->kind == PORT_INPUT || port->kind == PORT_WEIGHT) && i < count; i++)
    if (others[i].kind == port->kind && others[i].index == port->index) return &others[i];
  return NULL;
}

// An argument that is only read would have to be moved again in every call.
static bool may_move(const Module *module, Value x) {
  for (int i = 0; ir_is(x, IR_PARAMETER) && i < module->arguments.count; i++)
    if (ir_same(module->arguments.at[i].value, x))
      return counterpart(&module->arguments.at[i], module->results.at, module->results.count);
  return true;
}

static void propagate_back(Partitioner *p, Value x) {
  const Node *node = ir_node(x);
  for (int i = 0; ir_is_elementwise(node->op) && known(p, x) && i < node->operand_count; i++) {
    Value operand = node->operands[i];
    if (!known(p, operand) && ir_rank(operand) == ir_rank(x) && may_move(p->module, operand))
      note(p, operand, known(p, x));
  }
}

// ---- Ports

// A buffer has equal blocks, so a dimension that does not divide stays whole between calls.
static const Sharding *for_port(const Partitioner *p, Value x) {
  Sharding sharding = {*p->module->meshes.at[0]};
  const Sharding *wanted = known(p, x);
  if (wanted) {
    Axes dims = axes_range(0, ir_rank(x));
    for (int d = 0; d < dims.count; d++)
      if (!size_is(size_mod(ir_dim(x, d), sharding_block_count(wanted, d)), 0) || ir_is_empty(x))
        dims.at[d] = -1;
    sharding = sharding_moved(wanted, dims.at);
  }
  return COPY_ARRAY(x.b->arena, Sharding, &sharding, 1);
}

// What replaces an argument lies as it does, so that it can take its memory.
static const Sharding *for_result(const Partitioner *p, const Port *result) {
  const Port *replaced = counterpart(result, p->module->arguments.at, p->module->arguments.count);
  return replaced ? replaced->sharding : for_port(p, result->value);
}

void pass_partition(Module *module) {
  Partitioner p = {module, {module->b->arena}};
  if (module->b->status) return;
  find_marks(&p, module->b->top, ir_results(module));
  for (Port *port = module->arguments.at; port < module->arguments.at + module->arguments.count;
       port++) {
    if (!port->sharding || known(&p, port->value)) continue;
    if (port->sharding->split_count || !module->meshes.count)
      add_mesh(module, &port->sharding->mesh);
    if (port->sharding->split_count) note(&p, port->value, port->sharding);
  }
  if (!module->meshes.count) return;
  if (module->replicas)
    ir_fail(module->b, HLOW_UNSUPPORTED, "one program cannot have both sharding and collectives");
  Values nodes = ir_live_nodes(module);
  for (int i = 0; i < nodes.count; i++) propagate(&p, nodes.at[i]);
  for (int i = nodes.count - 1; i >= 0; i--) propagate_back(&p, nodes.at[i]);
  for (int i = 0; i < module->arguments.count; i++)
    module->arguments.at[i].sharding = for_port(&p, module->arguments.at[i].value);
  for (int i = 0; i < module->results.count; i++)
    module->results.at[i].sharding = for_result(&p, &module->results.at[i]);
}
