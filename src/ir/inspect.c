// Reads a value's type, operands and attributes.
#include "ir/internal.h"

const Node *ir_node(Value x) { return x.b->nodes.at[x.id]; }
const Type *ir_type(Value x) { return ir_node(x)->types[0]; }
DType ir_dtype(Value x) { return ir_type(x)->dtype; }
bool ir_dtype_in(Value x, DTypes classes) { return dtype_in(ir_dtype(x), classes); }
Shape ir_shape(Value x) { return ir_type(x)->shape; }
int ir_rank(Value x) { return ir_type(x)->shape.rank; }
Size ir_numel(Value x) { return shape_numel(ir_shape(x)); }
bool ir_is_empty(Value x) { return shape_is_empty(ir_shape(x)); }

Size ir_dim(Value x, int dim) {
  const Shape *shape = &ir_type(x)->shape;
  if (dim < 0) dim += shape->rank;
  return dim >= 0 && dim < shape->rank ? shape->dims[dim] : size_of(1);
}

const char *ir_type_text(Value x) {
  Arena *arena = x.b->arena;
  return arena_printf(arena, "%s%s", hlow_dtype_name(ir_dtype(x)), shape_text(arena, ir_shape(x)));
}

bool ir_is(Value x, Opcode op) { return ir_node(x)->op == op; }
bool ir_same(Value x, Value y) { return x.id == y.id; }

Value ir_operand(Value x, int index) {
  const Node *node = ir_node(x);
  return index >= 0 && index < node->operand_count ? node->operands[index] : ir_absent(x.b);
}

static Attribute attribute_of(Value x, int index) {
  const Node *node = ir_node(x);
  return index >= 0 && index < node->attribute_count ? node->attributes[index] : (Attribute){0};
}

Shape attribute_sizes(Attribute attribute) {
  Shape sizes = {0};
  for (int i = 0; i < attribute.count; i++) shape_push(&sizes, attribute.at[i]);
  return sizes;
}

Axes attribute_axes(Attribute attribute) {
  Axes axes = {0};
  for (int i = 0; i < attribute.count; i++) axes_push(&axes, (int)attribute.at[i].value);
  return axes;
}

Shape ir_attribute(Value x, int index) { return attribute_sizes(attribute_of(x, index)); }
Axes ir_attribute_axes(Value x, int index) { return attribute_axes(attribute_of(x, index)); }

int64_t ir_attribute_int(Value x, int index) {
  Attribute attribute = attribute_of(x, index);
  return attribute.count ? attribute.at[0].value : 0;
}

Value ir_splat_source(Value x) {
  if (ir_is(x, IR_BROADCAST)) x = ir_operand(x, 0);
  return ir_is(x, IR_CONSTANT) && ir_rank(x) == 0 ? x : ir_absent(x.b);
}

bool ir_as_int_splat(Value x, int64_t *value) {
  Value scalar = ir_splat_source(x);
  if (!ir_present(scalar) || !ir_dtype_in(x, EXACT)) return false;
  *value = int_load(ir_dtype(x), ir_node(scalar)->detail);
  return true;
}

bool ir_as_splat(Value x, double *value) {
  int64_t whole;
  if (ir_as_int_splat(x, &whole)) {
    *value = ir_dtype(x) == HLOW_UINT64 ? (double)(uint64_t)whole : (double)whole;
    return true;
  }
  Value scalar = ir_splat_source(x);
  if (!ir_present(scalar)) return false;
  const char *element = ir_node(scalar)->detail;
  DType part = dtype_real(ir_dtype(x));
  *value = float_load(part, element);
  return part == ir_dtype(x) || float_load(part, element + hlow_dtype_size(part)) == 0;
}

bool ir_is_splat_of(Value x, double value) {
  double actual;
  return ir_as_splat(x, &actual) && actual == value;
}
