// Lowers composites to plain operations, and drops unused arguments.
#include "passes/passes.h"

static Value expand(Value x, void *found) {
  if (!ir_is(x, IR_COMPOSITE)) return x;
  *(bool *)found = true;
  return ((const Composite *)ir_node(x)->detail)->expand(x);
}

// An expansion may itself use composites.
void pass_expand(Module *module) {
  for (bool found = true; found;) {
    found = false;
    ir_rewrite(module, expand, &found);
  }
}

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
