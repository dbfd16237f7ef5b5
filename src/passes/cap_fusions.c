// XLA fuses a chain of elementwise operations of any length, as an unrolled loop makes. Its CPU
// code stops sharing their results past some 4,000 operations, or much sooner if they are read at
// several indices, and then takes time in proportion to the number of paths through the chain. It
// also repeats the chain before each costly operation that two fusions use. So when a fusion has
// grown large or tangled, a new segment of the program begins, and values from earlier segments
// reach it through something that XLA cannot fuse.
#include <math.h>

#include "passes/passes.h"

enum {
  LARGEST_FUSION = 1000,  // The margin is for the operations that XLA expands to several.
  LARGEST_REPEATED = 32,  // A value that takes no more is just computed again in each segment.
};

// A recurrence reaches these in 10 to 20 steps. Networks and random generators stay below them.
#define MOST_PATHS 0x1p24
#define MOST_REINDEXED_PATHS 0x1p18

// A fusible value. Others have zeros.
typedef struct {
  int bound;  // At least the size of its fusion, which has all that it fusibly depends on.
  int segment, visit;
  double paths;        // From the inputs of its fusion to it.
  const Origin *user;  // The last operator that took it.
  Value later;         // What later segments use in its place, once one has.
} Entry;

typedef struct {
  Map operators;       // From an origin to a number of paths.
  VEC(Entry) entries;  // By id.
  Values stack;
  int segment, visits;
} Segments;

static Entry *entry_of(Segments *s, Value x) {
  while (s->entries.count <= x.id) VEC_PUSH(x.b->arena, s->entries, (Entry){0});
  return &s->entries.at[x.id];
}

static bool is_fusible(Value x) {
  Opcode op = ir_node(x)->op;
  return ir_is_elementwise(op) || (op >= IR_BITCAST && op <= IR_GATHER) || op == IR_REDUCE;
}

// Nothing fuses into the body of a loop or a branch.
static Entry fused_operand(Segments *s, const Node *node, int index) {
  Value operand = node->operands[index];
  return ir_node(operand)->scope == node->scope ? *entry_of(s, operand) : (Entry){0};
}

static int fusion_size(Segments *s, Value root) {
  int size = 0, visit = ++s->visits;
  VEC_PUSH(root.b->arena, s->stack, root);
  for (; s->stack.count; size++) {
    const Node *node = ir_node(s->stack.at[--s->stack.count]);
    for (int i = 0; i < node->operand_count; i++) {
      Entry *entry = entry_of(s, node->operands[i]);
      if (!fused_operand(s, node, i).bound || entry->visit == visit) continue;
      entry->visit = visit;
      VEC_PUSH(root.b->arena, s->stack, node->operands[i]);
    }
  }
  return size;
}

// A loop of one round that changes nothing. Barriers alone would not do, as XLA's CPU compiler
// removes them before it fuses, but they keep it from removing the loop.
static Value materialized(Value x) {
  if (ir_is(x, IR_BROADCAST)) return ir_with_operands(x, (Value[]){materialized(ir_operand(x, 0))});
  Loop loop = ir_while(VALUES(x, ir_barrier(ir_int(x.b, HLOW_BOOL, true))));
  ir_do(&loop, loop.state[1]);
  ir_end_while(&loop, (Value[]){ir_barrier(loop.state[0]), ir_not(loop.state[1])});
  return loop.state[0];
}

static Value in_this_segment(Segments *s, Value x) {
  Entry entry = *entry_of(s, x);
  if (!entry.bound || entry.segment == s->segment || ir_node(x)->scope != x.b->scope) return x;
  if (!entry.later.b) {
    bool is_cheap = entry.paths <= MOST_REINDEXED_PATHS && fusion_size(s, x) <= LARGEST_REPEATED;
    entry.later = is_cheap ? x : materialized(x);
  }
  return entry_of(s, x)->later = entry.later;
}

// The paths to the inputs of the PyTorch operator that `x` is a part of, as far as it has been
// seen.
static double paths_to_operator(Segments *s, Value x) {
  const Node *node = ir_node(x);
  void **slot = map_slot(&s->operators, &node->origin, sizeof(const Origin *));
  if (!*slot) *slot = NEW_ARRAY(x.b->arena, double, 1);
  double *paths = *slot;
  for (int i = 0; i < node->operand_count; i++) {
    Value operand = node->operands[i];
    if (ir_node(operand)->origin == node->origin || entry_of(s, operand)->user == node->origin)
      continue;
    entry_of(s, operand)->user = node->origin;
    *paths += fused_operand(s, node, i).paths;
  }
  return *paths;
}

// Those within one operator do not multiply without end, so they are not counted. A reduction that
// is used twice is computed once.
static double count_paths(Segments *s, Value x) {
  const Node *node = ir_node(x);
  double paths = 0;
  for (int i = 0; node->op != IR_REDUCE && i < node->operand_count; i++)
    paths += fused_operand(s, node, i).paths;
  return fmax(1, fmin(paths, paths_to_operator(s, x)));
}

static bool reindexes_tangle(Segments *s, Value x) {
  const Node *node = ir_node(x);
  for (int i = 0; node->op >= IR_TRANSPOSE && node->op <= IR_GATHER && i < node->operand_count;
       i++) {
    Entry entry = fused_operand(s, node, i);
    if (entry.segment == s->segment && entry.paths > MOST_REINDEXED_PATHS) return true;
  }
  return false;
}

static Value cap(Value x, void *segments) {
  Segments *s = segments;
  const Node *node = ir_node(x);
  if (!is_fusible(x) && node->op != IR_MARK && node->op != IR_RESULT) return x;
  if (reindexes_tangle(s, x)) s->segment++;
  if (s->segment && is_fusible(x)) {
    Value *operands = NEW_ARRAY(x.b->arena, Value, node->operand_count);
    for (int i = 0; i < node->operand_count; i++)
      operands[i] = in_this_segment(s, node->operands[i]);
    x = ir_with_operands(x, operands);
    node = ir_node(x);
  }
  // The sum counts shared operands many times, but spares most values the walk.
  int bound = 1;
  for (int i = 0; i < node->operand_count && bound <= LARGEST_FUSION; i++)
    bound += fused_operand(s, node, i).bound;
  if (bound > LARGEST_FUSION) bound = fusion_size(s, x);
  double paths = count_paths(s, x);
  *entry_of(s, x) = (Entry){bound, s->segment, .paths = paths};
  if (bound > LARGEST_FUSION || paths > MOST_PATHS) s->segment++;
  return x;
}

void pass_cap_fusions(Module *module) { ir_rewrite(module, cap, &(Segments){{module->b->arena}}); }
