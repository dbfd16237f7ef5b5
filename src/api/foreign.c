// Compiles a module that another tool wrote. What its directory says of it is not taken on trust.
#include "api/program.h"

Status *foreign_compile(Program *program, const Module *module, Executable **out) {
  const Graph *graph = program->graph;
  hlow_tensor *types = NEW_ARRAY(module->b->arena, hlow_tensor, graph->outputs.count);
  for (int i = 0; i < graph->outputs.count; i++) {
    const hlow_port *port = &graph->outputs.at[i];
    types[i] = (hlow_tensor){port->dtype, port->rank, port->shape};
  }
  Bytes code = graph->foreign->artifact;
  TRY(executable_compile(program->engine, code.data, code.size, true, out));
  Status *status = executable_check_results(*out, types, graph->outputs.count);
  if (!status) return NULL;
  executable_free(*out);
  *out = NULL;
  return status;
}
