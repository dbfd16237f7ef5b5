// A module that another tool wrote cannot be lowered, only called. So the lowered module has one
// opaque operation, which keeps the arguments alive, and the plugin gets the foreign one instead.
#include "lower/lowering.h"

static Port port_of(const Module *module, Value argument) {
  int i = 0;
  while (i + 1 < module->arguments.count && !ir_same(module->arguments.at[i].value, argument)) i++;
  return module->arguments.at[i];
}

void lower_foreign(Lowering *l) {
  Builder *b = l->b;
  Module *module = &l->out->module, ordered = {b};
  const GraphNode *node = &l->graph->blocks.at[0].nodes.at[0];
  Value *operands = NEW_ARRAY(b->arena, Value, node->arg_count);
  for (int i = 0; i < node->arg_count; i++) {
    operands[i] = tensor_read(l->values[node->args[i].value].tensor);
    VEC_PUSH(b->arena, ordered.arguments, port_of(module, operands[i]));
  }
  module->arguments = ordered.arguments;

  const Type **types = NEW_ARRAY(b->arena, const Type *, node->result_count);
  for (int i = 0; i < node->result_count; i++) {
    const hlow_port *output = &l->graph->outputs.at[i];
    types[i] = ir_intern_type(b, output->dtype, shape_of(output->shape, output->rank));
  }
  Value call =
      ir_emit(b, (Node){IR_CUSTOM_CALL, .operands = operands, .operand_count = node->arg_count,
                        .types = types, .type_count = node->result_count, .detail = "main"});
  for (int i = 0; i < node->result_count; i++)
    l->values[node->results[i]] = as_tensor(ir_result(call, i));
}
