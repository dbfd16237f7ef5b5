// Adds nodes, shares equal ones, and keeps track of regions.
#include <string.h>

#include "base/limits.h"
#include "ir/internal.h"

enum { POISON_ID, ABSENT_ID };

static void release_status(void *builder) { hlow_status_free(((Builder *)builder)->status); }

Builder *ir_builder_new(Arena *arena) {
  Builder *b = NEW(arena, Builder);
  b->arena = b->types.arena = b->shared.arena = b->key.arena = arena;
  b->top = b->scope = NEW(arena, Region);
  arena_defer(arena, release_status, b);
  const Type *scalar = ir_intern_type(b, HLOW_FLOAT32, (Shape){0});
  for (Opcode op = IR_POISON; op <= IR_ABSENT; op++) {
    Node *node = NEW(arena, Node);
    *node = (Node){op, .type_count = 1, .types = COPY_ARRAY(arena, const Type *, &scalar, 1),
                   .scope = b->top, .frozen = true};
    VEC_PUSH(arena, b->nodes, node);
  }
  return b;
}

// ---- Errors

Value ir_poison(Builder *b) { return (Value){b, POISON_ID}; }
Value ir_absent(Builder *b) { return (Value){b, ABSENT_ID}; }
bool ir_present(Value x) { return x.id != ABSENT_ID; }

void ir_spend(Builder *b, int64_t steps) {
  if (!b->overrun || (b->steps += steps) <= b->most_steps) return;
  if (!b->status)
    b->status = status_at(b->origin, HLOW_UNSUPPORTED,
                          "lowering is past the limit of %jd steps for a graph of this size",
                          (intmax_t)b->most_steps);
  longjmp(*b->overrun, 1);
}

Value ir_fail(Builder *b, hlow_code code, const char *format, ...) {
  ir_spend(b, 1);
  if (b->status) return ir_poison(b);
  va_list args;
  va_start(args, format);
  b->status = status_vat(b->origin, code, format, args);
  va_end(args);
  return ir_poison(b);
}

Status *ir_take_status(Builder *b) {
  Status *status = b->status;
  b->status = NULL;
  return status;
}

bool ir_check_dims(Value x, Axes dims, const char *what) {
  if (!axes_valid(dims, ir_rank(x)))
    ir_fail(x.b, HLOW_INVALID, "%s got a bad dimension for %s", what, ir_type_text(x));
  return !x.b->status;
}

bool ir_check_dtypes(Value x, Value y, const char *what) {
  if (ir_dtype(x) != ir_dtype(y))
    ir_fail(x.b, HLOW_INVALID, "%s needs one dtype, but got %s and %s", what, ir_type_text(x),
            ir_type_text(y));
  return !x.b->status;
}

bool ir_assume_le(Builder *b, Size low, Size high) {
  Truth known = size_le(low, high);
  if (known == UNKNOWN) VEC_PUSH(b->arena, b->assumptions, (Assumption){low, high});
  return known != NO;
}

Size ir_at_least_zero(Builder *b, Size size) {
  bool assumes =
      b->assumes_freely && !size_depends_on_data(size) && ir_assume_le(b, size_of(0), size);
  return assumes ? size : size_max(size, 0);
}

bool ir_assume_eq(Builder *b, Size x, Size y) {
  return size_is(x, y) || (ir_assume_le(b, x, y) && ir_assume_le(b, y, x));
}

bool ir_assume_shapes(Builder *b, Shape x, Shape y) {
  bool possible = x.rank == y.rank;
  for (int d = 0; possible && d < x.rank; d++) possible = ir_assume_eq(b, x.dims[d], y.dims[d]);
  return possible;
}

// ---- Types and attributes

static void check_type(Builder *b, DType dtype, const Shape *shape) {
  double count = 1;
  for (int d = 0; d < shape->rank; d++) {
    if (size_lt(shape->dims[d], 0) == YES)
      ir_fail(b, HLOW_INVALID, "the shape %s has a negative size", shape_text(b->arena, *shape));
    if (shape->dims[d].value > 0) count *= (double)shape->dims[d].value;
  }
  if (count * (double)hlow_dtype_size(dtype) > MOST_TENSOR_BYTES)
    ir_fail(b, HLOW_INVALID, "the shape %s is too large: the limit is 2^56 bytes",
            shape_text(b->arena, *shape));
  if (shape->rank == SHAPE_CAPACITY) ir_fail(b, HLOW_UNSUPPORTED, "too many dimensions");
  if (!hlow_dtype_name(dtype)) ir_fail(b, HLOW_INTERNAL, "a tensor has no dtype");
}

const Type *ir_intern_type(Builder *b, DType dtype, Shape shape) {
  Size key[SHAPE_CAPACITY + 1];
  key[0] = size_of(dtype);
  memcpy(key + 1, shape.dims, shape.rank * sizeof(Size));
  void **slot = map_slot(&b->types, key, (shape.rank + 1) * sizeof(Size));
  if (!*slot) {
    check_type(b, dtype, &shape);
    if (b->status) return ir_type(ir_poison(b));
    *slot = COPY_ARRAY(b->arena, Type, (&(Type){dtype, shape}), 1);
  }
  return *slot;
}

Attribute ir_sizes(Builder *b, Shape sizes) {
  return (Attribute){sizes.rank, COPY_ARRAY(b->arena, Size, sizes.dims, sizes.rank)};
}

Attribute ir_axes(Builder *b, Axes axes) {
  Size *items = NEW_ARRAY(b->arena, Size, axes.count);
  for (int i = 0; i < axes.count; i++) items[i] = size_of(axes.at[i]);
  return (Attribute){axes.count, items};
}

Attribute ir_ints(Builder *b, const int64_t *values, int count) {
  Size *items = NEW_ARRAY(b->arena, Size, count);
  for (int i = 0; i < count; i++) items[i] = size_of(values[i]);
  return (Attribute){count, items};
}

Attribute ir_one_int(Builder *b, int64_t value) { return ir_ints(b, &value, 1); }

// ---- Adding nodes

static size_t constant_bytes(const Node *node) {
  return shape_numel(node->types[0]->shape).value * hlow_dtype_size(node->types[0]->dtype);
}

#define KEY_ADD(b, field) text_append(&(b)->key, (const char *)&(field), sizeof(field))

// Everything that tells a node from another. It begins with room for the scope.
static void write_key(Builder *b, const Node *node) {
  b->key.size = 0;
  KEY_ADD(b, b->scope);
  int counts[] = {node->op, node->operand_count, node->attribute_count, node->type_count};
  KEY_ADD(b, counts);
  for (int i = 0; i < node->operand_count; i++) KEY_ADD(b, node->operands[i].id);
  for (int i = 0; i < node->type_count; i++) KEY_ADD(b, node->types[i]);
  for (int i = 0; i < node->attribute_count; i++) {
    const Attribute *attribute = &node->attributes[i];
    KEY_ADD(b, attribute->count);
    text_append(&b->key, (const char *)attribute->at, attribute->count * sizeof(Size));
  }
  if (node->op == IR_CONSTANT)
    text_append(&b->key, node->detail, constant_bytes(node));
  else if (node->detail)
    KEY_ADD(b, node->detail);
  else
    KEY_ADD(b, node->regions);
}

static void inherit(Builder *b, Node *node, const Value *values, int count) {
  for (int i = 0; i < count; i++) {
    const Node *used = ir_node(values[i]);
    node->frozen &= used->frozen;
    node->from_weight |= used->from_weight;
    const Region *scope = b->scope;
    while (scope != used->scope && scope->parent && !scope->isolated) scope = scope->parent;
    if (scope != used->scope && ir_present(values[i]))
      ir_fail(b, HLOW_INTERNAL, "a value is used outside its region");
  }
}

static Value append(Builder *b, Node node) {
  Arena *arena = b->arena;
  node.operands = COPY_ARRAY(arena, Value, node.operands, node.operand_count);
  node.attributes = COPY_ARRAY(arena, Attribute, node.attributes, node.attribute_count);
  node.types = COPY_ARRAY(arena, const Type *, node.types, node.type_count);
  if (node.op == IR_CONSTANT)
    node.detail = arena_copy(arena, node.detail, constant_bytes(&node), 1);
  node.origin = b->origin;
  node.uses = node.visit = 0;
  Node *added = COPY_ARRAY(arena, Node, &node, 1);
  return (Value){b, VEC_PUSH(arena, b->nodes, added)};
}

static void check_operands(Builder *b, const Node *node) {
  for (int i = 0; i < node->operand_count; i++) {
    Value operand = node->operands[i];
    if (!ir_present(operand) && node->op != IR_COMPOSITE && node->op != IR_TUPLE)
      ir_fail(b, HLOW_INVALID, "a tensor that is needed is None");
    if (ir_is(operand, IR_POISON))
      ir_fail(b, HLOW_INTERNAL, "a value outlived the error that made it");
    if (ir_node(operand)->type_count != 1 && node->op != IR_RESULT)
      ir_fail(b, HLOW_INTERNAL, "an operand has several results");
  }
}

static bool any_formula(const Size *sizes, int count) {
  for (int i = 0; i < count; i++)
    if (sizes[i].formula) return true;
  return false;
}

bool ir_has_formula(const Node *node) {
  bool found = false;
  for (int i = 0; i < node->type_count; i++)
    found |= any_formula(node->types[i]->shape.dims, node->types[i]->shape.rank);
  for (int i = 0; i < node->operand_count; i++) {
    const Shape *shape = &ir_type(node->operands[i])->shape;
    found |= any_formula(shape->dims, shape->rank);
  }
  for (int i = 0; i < node->attribute_count; i++)
    found |= any_formula(node->attributes[i].at, node->attributes[i].count);
  return found;
}

Value ir_emit(Builder *b, Node node) {
  ir_spend(b, 1);
  check_operands(b, &node);
  if (b->status) return ir_poison(b);
  Value folded = ir_fold(b, &node);
  if (ir_present(folded)) return folded;

  node.frozen = !ir_involves_devices(node.op) && (node.op != IR_CUSTOM_CALL || node.may_freeze);
  node.from_weight = false;
  inherit(b, &node, node.operands, node.operand_count);
  for (int i = 0; i < node.region_count; i++)
    inherit(b, &node, node.regions[i]->captures.at, node.regions[i]->captures.count);
  if (b->status) return ir_poison(b);
  node.frozen = node.frozen && node.op != IR_CALL && !ir_has_formula(&node);
  node.scope = node.frozen && !b->scope->isolated ? b->top : b->scope;

  write_key(b, &node);
  for (const Region *scope = node.scope; scope; scope = scope->isolated ? NULL : scope->parent) {
    memcpy(b->key.data, &scope, sizeof(Region *));
    const Value *equal = map_get(&b->shared, b->key.data, b->key.size);
    if (equal) return *equal;
  }
  memcpy(b->key.data, &node.scope, sizeof(Region *));
  Value added = append(b, node);
  *map_slot(&b->shared, b->key.data, b->key.size) = COPY_ARRAY(b->arena, Value, &added, 1);
  return added;
}

Value ir_emit_typed(Builder *b, Node node, DType dtype, Shape shape) {
  const Type *type = ir_intern_type(b, dtype, shape);
  node.types = &type;
  node.type_count = 1;
  return ir_emit(b, node);
}

Value ir_with_operands(Value x, const Value *operands) {
  Node node = *ir_node(x);
  node.operands = operands;
  return ir_emit(x.b, node);
}

Value ir_tuple(const Value *values, int count) {
  Builder *b = values[0].b;
  if (count == 1) return values[0];
  const Type **types = NEW_ARRAY(b->arena, const Type *, count);
  for (int i = 0; i < count; i++) types[i] = ir_type(values[i]);
  return ir_emit(b, (Node){IR_TUPLE, .operands = values, .operand_count = count, .types = types,
                           .type_count = count});
}

Value ir_result(Value x, int index) {
  const Node *node = ir_node(x);
  if (index < 0 || index >= node->type_count)
    return ir_fail(x.b, HLOW_INTERNAL, "there is no result %d", index);
  if (node->type_count == 1) return x;
  return ir_emit(x.b, (Node){IR_RESULT, OPERANDS(x), ATTRIBUTES(ir_one_int(x.b, index)),
                             .types = &node->types[index], .type_count = 1});
}

// ---- Parameters and regions

static Value add_parameter(Builder *b, Region *scope, DType dtype, Shape shape, bool frozen) {
  const Type *type = ir_intern_type(b, dtype, shape);
  if (b->status) return ir_poison(b);
  return append(b, (Node){IR_PARAMETER, .types = &type, .type_count = 1, .scope = scope,
                          .frozen = frozen, .from_weight = frozen});
}

Value ir_argument(Builder *b, DType dtype, Shape shape, bool frozen) {
  return add_parameter(b, b->top, dtype, shape, frozen);
}

Value ir_parameter(Builder *b, DType dtype, Shape shape) {
  Value parameter = add_parameter(b, b->scope, dtype, shape, false);
  VEC_PUSH(b->arena, b->scope->parameters, parameter);
  return parameter;
}

Region *ir_open(Builder *b, bool isolated) {
  Region *region = NEW(b->arena, Region);
  *region = (Region){b->scope, isolated || b->scope->isolated};
  return b->scope = region;
}

static Value last_operand(Value self) { return ir_operand(self, ir_node(self)->operand_count - 1); }

const Composite AFTER_DEFINITIONS = {"after_definitions", last_operand, .expands_early = true};

// A walk of the region then meets each symbol's value before any node that has it in a formula.
static const Value *after_definitions(Builder *b, const Value *results, int count) {
  Values operands = b->scope->definitions;
  if (!operands.count || !count) return results;
  VEC_PUSH(b->arena, operands, results[0]);
  Node node = {IR_COMPOSITE, operands.count, .operands = operands.at, .detail = &AFTER_DEFINITIONS};
  Value *all = COPY_ARRAY(b->arena, Value, results, count);
  all[0] = ir_emit_typed(b, node, ir_dtype(results[0]), ir_shape(results[0]));
  return all;
}

void ir_close(Builder *b, const Value *results, int count) {
  Region *region = b->scope;
  results = after_definitions(b, results, count);
  Node end = {IR_POISON, .operands = results, .operand_count = count};
  check_operands(b, &end);
  inherit(b, &end, results, count);
  for (int i = 0; i < count; i++) VEC_PUSH(b->arena, region->results, results[i]);
  ir_walk(region, results, count, &(Values){0}, &region->captures);
  if (region->parent) b->scope = region->parent;
}
