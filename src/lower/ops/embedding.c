// Tables of vectors, and the rows that indices pick from them.
#include "lower/ops/gather.h"

static Value table_arg(Call *c, const char *name) {
  Value table = arg_tensor(c, name);
  if (ir_rank(table) == 2) return table;
  return invalid(c, "the weight must be a matrix, not %s", ir_type_text(table));
}

static Value embedding(Call *c) {
  Value weight = table_arg(c, "weight");
  return ir_take(weight, 0, arg_index(c, "indices", ir_dim(weight, 0), false));
}

const Op embedding_ops[] = {
    {"aten.embedding.default", embedding},
    {0},
};
