// Operators that take a subgraph.
#include "lower/rule.h"

// Runs the first subgraph among the arguments on those that follow it.
static Value call_subgraph(Call *c) {
  for (int i = 0; i < c->args.count; i++) {
    if (c->args.at[i].kind != ARG_BLOCK) continue;
    c->results = apply_block(c, c->args.at[i].block, c->args.at + i + 1, c->args.count - i - 1);
    return no_result(c);
  }
  return invalid(c, "the subgraph is missing");
}

const Op higher_order_ops[] = {
    {"higher_order.wrap_with_set_grad_enabled", call_subgraph},
    {0},
};
