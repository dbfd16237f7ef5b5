// Drops the arguments that nothing uses.
#include "passes/passes.h"

void pass_prune_arguments(Module *module) {
  bool *live = NEW_ARRAY(module->b->arena, bool, module->b->nodes.count);
  Values nodes = ir_live_nodes(module);
  for (int i = 0; i < nodes.count; i++) live[nodes.at[i].id] = true;
  int kept = 0;
  for (int i = 0; i < module->arguments.count; i++) {
    Port argument = module->arguments.at[i];
    if (live[argument.value.id]) module->arguments.at[kept++] = argument;
  }
  module->arguments.count = kept;
}
