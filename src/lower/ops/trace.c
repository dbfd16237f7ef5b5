// Operators of hlow's own, for a tracer that builds graphs as PyTorch runs.
#include <stdlib.h>

#include "lower/rule.h"

// Random numbers that start afresh for each operator do not depend on where a trace is cut.
static Value reseed(Call *c) {
  random_restart(c, ir_convert(arg_number(c, "0"), HLOW_INT64));
  return no_result(c);
}

static bool operand_named(void *call, const char *symbol, Size *out) {
  Call *c = call;
  char *end;
  long index = symbol[0] == 's' ? strtol(symbol + 1, &end, 10) : -1;
  if (index < 0 || *end || index >= c->args.count - 1) return false;
  *out = to_size(c, &c->args.at[index + 1]);
  return true;
}

// size("2*s0 + s1", a, b) is 2*a + b.
static Value size(Call *c) {
  const char *formula = arg_string(c, "0");
  Size value;
  if (!size_substitute(size_parse(size_pool_new(c->b->arena), formula), operand_named, c, &value))
    return invalid(c, "'%s' is not a formula over the other arguments", formula);
  return result_size(c, value);
}

const Op trace_ops[] = {
    {"hlow.reseed", reseed},
    {"hlow.size", size},
    {0},
};
