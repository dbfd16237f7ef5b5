// Marks and calls, and the text that calls carry.
#include "ir/call.h"

#include <string.h>

#include "ir/internal.h"

Value ir_mark_input(Value x, const Boundary *boundary, int position) {
  Node node = {IR_MARK, OPERANDS(x), ATTRIBUTES(ir_one_int(x.b, position)), .detail = boundary};
  return ir_emit_typed(x.b, node, ir_dtype(x), ir_shape(x));
}

// The inputs are operands too, so that one that goes unused keeps its place in the signature.
Value ir_mark_results(const Boundary *boundary, Values results, Values inputs) {
  Builder *b = results.at[0].b;
  const Type **types = NEW_ARRAY(b->arena, const Type *, results.count);
  Values all = {0};
  for (int i = 0; i < results.count; i++) VEC_PUSH(b->arena, all, results.at[i]);
  for (int i = 0; i < results.count; i++) types[i] = ir_type(results.at[i]);
  for (int i = 0; i < inputs.count; i++) VEC_PUSH(b->arena, all, inputs.at[i]);
  return ir_emit(b, (Node){IR_MARK, .operands = all.at, .operand_count = all.count, .types = types,
                           .type_count = results.count, .detail = boundary});
}

bool ir_is_input_mark(Value x) { return ir_is(x, IR_MARK) && ir_node(x)->attribute_count; }

Value ir_call(Builder *b, const char *form, Values operands, const Type *const *types, int count) {
  return ir_emit(
      b, (Node){IR_CALL, .operands = operands.at, .operand_count = operands.count, .types = types,
                .type_count = count, .detail = arena_strdup(b->arena, form)});
}

Value ir_call_conversion(const char *operation, Value x, const Type *type, const char *element) {
  Type *spelled = COPY_ARRAY(x.b->arena, Type, type, 1);
  spelled->element = element;
  const Type *result = element ? spelled : type;
  const char *form = arena_printf(x.b->arena, "stablehlo.%s $* : $T", operation);
  return ir_call(x.b, form, (Values){&x, 1}, &result, 1);
}

// XLA gets this bitcast wrong when it folds it, and a consumer may make any argument a constant.
Value ir_call_nibbles(Value bytes) {
  Shape shape = shape_insert(ir_shape(bytes), ir_rank(bytes), size_of(2));
  const Type *pairs = ir_intern_type(bytes.b, HLOW_INT8, shape);
  Value narrow = ir_call_conversion("bitcast_convert", ir_barrier(bytes), pairs, "i4");
  return ir_call_conversion("convert", narrow, pairs, NULL);
}

static void add_layout(Text *form, int position, Axes layout, int rank) {
  text_add(form, position ? ", dense<[" : "dense<[");
  for (int d = 0; d < rank; d++)
    text_printf(form, "%s%d", d ? ", " : "", layout.count ? layout.at[d] : rank - 1 - d);
  text_printf(form, "]> : tensor<%dxindex>", rank);
}

void ir_form_layouts(Text *form, Values operands, const Type *const *types, const Axes *layouts,
                     int count) {
  text_add(form, "operand_layouts = [");
  for (int i = 0; i < operands.count; i++) add_layout(form, i, (Axes){0}, ir_rank(operands.at[i]));
  text_add(form, "], result_layouts = [");
  for (int i = 0; i < count; i++)
    add_layout(form, i, layouts ? layouts[i] : (Axes){0}, types[i]->shape.rank);
  text_add(form, "]");
}

Value ir_configured_call(const char *target, const char *configuration, Values operands,
                         const Type *const *types, const Axes *layouts, int count) {
  Builder *b = operands.at[0].b;
  Text form = {.arena = b->arena};
  text_add(&form, "stablehlo.custom_call @");
  ir_form_name(&form, target);
  text_add(&form, "($*) {api_version = 2 : i32, backend_config = ");
  ir_form_string(&form, configuration);
  text_add(&form, ", ");
  ir_form_layouts(&form, operands, types, layouts, count);
  text_add(&form, "} : $T");
  return ir_call(b, text_string(&form), operands, types, count);
}

// The printer would take $ and ? for its own directives.
void ir_form_string(Text *form, const char *string) {
  Text quoted = {.arena = form->arena};
  ir_print_string(&quoted, string);
  for (const char *c = text_string(&quoted); *c; c++)
    text_printf(form, *c == '$' || *c == '?' ? "\\%02X" : "%c", *c);
}

void ir_form_name(Text *form, const char *name) {
  static const char plain[] = "0123456789.ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz";
  if (*name > '9' && !name[strspn(name, plain)])
    text_add(form, name);
  else
    ir_form_string(form, name);
}

void ir_form_numbers(Text *form, DType dtype, const void *data, int64_t count) {
  ir_print_elements(form, &(hlow_tensor){dtype, count >= 0, &count, NULL, (void *)data});
}
