// What running a plan needs of it, as JSON, so that another process need not lower the graph again.
// Only the same build of hlow may read it.
//
//   arguments    [kind, index, dtype, shape, dim, checks before, part, donated, dense shape]
//   results      the same
//   by_address   the kind and the index of each entry, in turn
//   prepared     [dtype, shape]
//   sizes        [formula, input]
//   conditions   formulas
//   checks       [message, op, node, file, source, line, module]
//   outputs      [kind, value]
//   strides      of each input; absent unless the answer depends on them
#pragma once

#include "compile/plan.h"
#include "files/json.h"

// The arena owns it. NULL for a plan that this form cannot hold, such as one for several devices.
json_t *plan_to_json(Arena *arena, const Graph *graph, const Plan *plan);
// The plan's values are placeholders, and its preparations have only their types. What a variant
// borrows from a graph, it here borrows from `lasting`.
Status *plan_from_json(Arena *arena, Arena *lasting, const Graph *graph, const json_t *json,
                       Plan *out);
