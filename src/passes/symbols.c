// Computes formulas in the program.
#include "passes/symbols.h"

#include "size/formula.h"

void symbols_define(Symbols *symbols, Value definition, Value value) {
  Value *kept = COPY_ARRAY(symbols->b->arena, Value, &value, 1);
  *map_slot_string(&symbols->values, size_symbol_name(ir_attribute(definition, 0).dims[0])) = kept;
}

static Value atom_value(const Symbols *symbols, const Atom *atom) {
  if (atom->kind == ATOM_SYMBOL) {
    const Value *value = map_get_string(&symbols->values, atom->name);
    return value ? *value
                 : ir_fail(symbols->b, HLOW_UNSUPPORTED, "the size %s follows from no input's size",
                           atom->name);
  }
  Value a = symbols_value(symbols, atom->a), b = symbols_value(symbols, atom->b);
  if (atom->kind == ATOM_MIN) return ir_min(a, b);
  if (atom->kind == ATOM_MAX) return ir_max(a, b);
  bool rounds_down = size_range(atom->a).min >= 0 && size_range(atom->b).min >= 0;
  Value rest = rounds_down ? ir_rem(a, b) : ir_rem(ir_add(ir_rem(a, b), b), b);
  return atom->kind == ATOM_MOD ? rest : ir_div(rounds_down ? a : ir_sub(a, rest), b);
}

Value symbols_value(const Symbols *symbols, Size size) {
  Value sum = ir_int(symbols->b, HLOW_INT64, size.value);
  for (int i = 0; size.formula && i < size.formula->count; i++) {
    const Term *term = &size.formula->terms[i];
    Value product = ir_int(symbols->b, HLOW_INT64, term->coefficient);
    for (int k = 0; k < term->degree; k++)
      product = ir_mul(product, atom_value(symbols, term->atoms[k]));
    sum = ir_add(sum, product);
  }
  return sum;
}

Value symbols_vector(const Symbols *symbols, Shape sizes) {
  Value items[SHAPE_CAPACITY];
  for (int d = 0; d < sizes.rank; d++) items[d] = symbols_value(symbols, sizes.dims[d]);
  return ir_stack(items, sizes.rank, 0);
}

void add_true_shapes(Module *module, const Symbols *symbols, Values before) {
  for (int i = 0; i < before.count && !module->b->status; i++) {
    Port port = module->results.at[i];
    Shape shape = ir_shape(before.at[i]);
    if (shape_is_constant(shape) || port.kind != PORT_OUTPUT || port.dense_shape) continue;
    Port sizes = {symbols_vector(symbols, shape), PORT_EXTENT, port.index};
    VEC_PUSH(module->b->arena, module->results, sizes);
  }
}

void drop_definitions(Module *module) {
  int kept = 0;
  for (int i = 0; i < module->results.count; i++)
    if (module->results.at[i].kind != PORT_DEFINITION)
      module->results.at[kept++] = module->results.at[i];
  module->results.count = kept;
}
