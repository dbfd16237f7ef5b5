// Attention's scores take memory in proportion to the square of the length. A loop over blocks of
// queries needs only those of one block at a time, and gives the same values.
#include "ir/attention.h"
#include "passes/passes.h"

enum { MOST_SCORES = 1 << 25, FEWEST_QUERIES = 32 };

// The queries from `start`, an int64 scalar.
typedef struct {
  Value composite, start;
  Size length;
} QueryBlock;

static int query_dim(const QueryBlock *block) { return ir_rank(block->composite) - 2; }

static Value part_of(const QueryBlock *block, Value x) {
  bool is_shared = !ir_present(x) || size_is(ir_dim(x, query_dim(block)), 1);
  return is_shared ? x : ir_dynamic_narrow(x, query_dim(block), block->start, block->length);
}

static Value stored(const QueryBlock *block, Value all, Value part) {
  return ir_dynamic_update_dim(all, ir_convert(part, ir_dtype(all)), query_dim(block),
                               block->start);
}

// Adds the block's share to each of the composite's results.
static const Value *add_block(const QueryBlock *block, const Value *results) {
  Value x = block->composite, *next = NEW_ARRAY(x.b->arena, Value, ir_node(x)->type_count);
  Attention a = ir_attention_of(x);
  a.q = part_of(block, a.q);
  a.bias = part_of(block, a.bias);
  a.first_query = ir_convert(block->start, HLOW_INT32);
  if (!ir_is_composite(x, &ATTENTION_GRADIENT)) {
    next[0] = stored(block, results[0], attention_output(&a));
    if (ir_is_composite(x, &ATTENTION_WITH_STATISTICS))
      next[1] =
          stored(block, results[1], attention_log_sum_exp(&a, ir_operand(x, ATTENTION_OPERANDS)));
    return next;
  }
  AttentionSaved saved = ir_attention_saved_of(x);
  saved = (AttentionSaved){part_of(block, saved.grad), part_of(block, saved.out),
                           part_of(block, saved.log_sum_exp)};
  AttentionGradients d = attention_gradients(&a, &saved);
  next[0] = stored(block, results[0], d.q);
  next[1] = ir_add(results[1], d.k);
  next[2] = ir_add(results[2], d.v);
  return next;
}

static Value attention_in_blocks(Value x) {
  Attention a = ir_attention_of(x);
  if (!shape_is_constant(ir_shape(a.q)) || !shape_is_constant(ir_shape(a.k))) return x;
  Builder *b = x.b;
  int64_t queries = ir_dim(a.q, -2).value, length = FEWEST_QUERIES;
  int64_t scores_each = shape_numel(shape_range(ir_shape(a.k), 0, ir_rank(a.k) - 1)).value;
  if (queries <= FEWEST_QUERIES || queries <= MOST_SCORES / scores_each) return x;
  while (2 * length <= MOST_SCORES / scores_each) length *= 2;

  const Node *node = ir_node(x);
  Value results[3];
  for (int i = 0; i < node->type_count; i++)
    results[i] = ir_full(b, !i && a.rounded ? a.rounded : ir_dtype(x), node->types[i]->shape, 0);
  Loop loop = ir_for(size_of(queries / length), results, node->type_count);
  QueryBlock block = {x, ir_scale(loop.index, (double)length), size_of(length)};
  ir_end_for(&loop, add_block(&block, loop.state));

  QueryBlock rest = {x, ir_int(b, HLOW_INT64, queries - queries % length),
                     size_of(queries % length)};
  const Value *whole = queries % length ? add_block(&rest, loop.state) : loop.state;
  for (int i = 0; i < node->type_count; i++) results[i] = ir_convert(whole[i], ir_dtype(x));
  return ir_tuple(results, node->type_count);
}

static Value rewrite(Value x, void *context) {
  (void)context;
  return ir_is_attention(x) ? attention_in_blocks(x) : x;
}

void pass_attention_in_blocks(Module *module) {
  if (ir_may_have_composite(module, ir_is_attention)) ir_rewrite(module, rewrite, NULL);
}
