// The collectives that rules are made of, among replicas and through a transport.
//
// A replica that has failed a check still takes part in every collective, or the others would wait
// for it. So before each one, it tells them, and they fail too.
#include "lower/collective.h"

#include <string.h>

#include "ir/exchange.h"
#include "lower/lowering.h"

static const BinaryFunction combiners[] = {
    [HLOW_SUM] = ir_add,     [HLOW_PRODUCT] = ir_mul, [HLOW_MIN] = ir_min,     [HLOW_MAX] = ir_max,
    [HLOW_BIT_AND] = ir_and, [HLOW_BIT_OR] = ir_or,   [HLOW_BIT_XOR] = ir_xor,
};

static bool runs(const Call *c) { return c->lowering->request->to_run; }
// Replicas in other processes may be running other programs.
static bool spans_processes(const Call *c) { return c->lowering->graph->world.communicate; }

// Ranks would pad a size that depends on data in different ways, so it is read first.
static void require_exact_shape(Call *c, Value x) {
  if (!runs(c) || !c->lowering->request->inputs) return;
  for (int d = 0; d < ir_rank(x); d++) constant_from(c, ir_dim(x, d));
}

// ---- Through the transport

static Value exchange_argument(Lowering *l) {
  if (l->exchange.b) return l->exchange;
  l->exchange = ir_argument(l->b, HLOW_UINT64, (Shape){0}, false);
  VEC_PUSH(l->b->arena, l->out->module.arguments, (Port){l->exchange, PORT_EXCHANGE});
  return l->exchange;
}

static int64_t element_count(Call *c, Shape shape) { return constant_from(c, shape_numel(shape)); }

// `counts` is NULL, or the elements sent to each rank and then those received from each.
static Value exchange(Call *c, const Team *team, ExchangeParameters p, Value x, Shape shape,
                      const int64_t *counts) {
  Lowering *l = c->lowering;
  Builder *b = c->b;
  p.group = team->index;
  p.dtype = ir_dtype(x);
  p.input_count = element_count(c, ir_shape(x));
  p.output_count = element_count(c, shape);
  if (failed(c)) return ir_poison(b);
  p.check = 1 + VEC_PUSH(b->arena, l->out->checks, (Check){PEER_FAILED, b->origin});
  int extra = counts ? 2 * team->size : 0;
  int64_t *words = NEW_ARRAY(b->arena, int64_t, EXCHANGE_PARAMETER_COUNT + extra);
  memcpy(words, &p, sizeof p);
  for (int i = 0; i < extra; i++) words[EXCHANGE_PARAMETER_COUNT + i] = counts[i];
  const Type *types[] = {ir_intern_type(b, ir_dtype(x), shape), ir_type(l->failure)};
  Value call = ir_emit(b, (Node){IR_CUSTOM_CALL, OPERANDS(x, l->failure, exchange_argument(l)),
                                 ATTRIBUTES(ir_ints(b, words, EXCHANGE_PARAMETER_COUNT + extra)),
                                 .types = types, .type_count = 2, .detail = EXCHANGE_TARGET});
  if (failed(c)) return call;
  if (runs(c)) l->failure = ir_result(call, 1);
  return ir_result(call, 0);
}

// ---- Among replicas

static Value on_any(Call *c, const Team *team, Value flag) {
  return ir_all_reduce(flag, padded_groups(c, team), ir_or);
}

static void share_failure(Call *c, const Team *team) {
  Lowering *l = c->lowering;
  if (spans_processes(c)) {
    check(c, ir_not(on_any(c, team, ir_not(effects_all_passed(c)))), PEER_FAILED);
  } else if (!ir_is_splat_of(l->failure, 0) && l->failure.id != l->shared_failure) {
    Team world = whole_world(c);
    check(c, ir_not(on_any(c, &world, ir_not(effects_all_passed(c)))), PEER_FAILED);
    l->shared_failure = l->failure.id;
  }
}

// With `leave`, this chains the collectives of a process to one another and to its results, as the
// compiler would otherwise reorder them and drop those that only other processes need.
static Value enter(Call *c, const Team *team, Value x) {
  Lowering *l = c->lowering;
  l->out->module.replicas = world_size(c);
  l->collective_count++;
  require_exact_shape(c, x);
  if (!runs(c)) return x;
  share_failure(c, team);
  return spans_processes(c) ? ir_select(effects_all_passed(c), x, ir_like(x, 0)) : x;
}

static Value leave(Call *c, Value y) {
  if (!runs(c) || !spans_processes(c) || ir_is_empty(y)) return y;
  Value first = ir_pick(ir_flatten(y), 0, size_of(0));
  Value bit = ir_barrier(ir_convert(ir_convert(first, HLOW_BOOL), HLOW_INT32));
  check(c, ir_ne(bit, ir_like(bit, 2)), PEER_FAILED);
  return y;
}

static Value unless_outside(Call *c, const Team *team, Value y, Value otherwise) {
  int members = 0;
  for (int i = 0; i < team->groups.count; i++) members += (int)team->groups.at[i].size;
  if (members == world_size(c)) return y;
  Value position = team_position(c, team);
  return ir_select(ir_ge(position, ir_like(position, 0)), y, otherwise);
}

// The x of each rank in the group, along a new first dimension.
static Value stacked(Call *c, const Team *team, Value x) {
  ReplicaGroups groups;
  if (even_groups(c, team, &groups)) return ir_all_gather(ir_unsqueeze(x, 0), groups);
  Team world = whole_world(c);
  return ir_take(stacked(c, &world, x), 0, team_ranks(c, team));
}

// Dimension `dim` as one block for each rank, and a dimension within the block.
static Value in_blocks(Value x, int dim, int count) {
  Shape shape = shape_with(ir_shape(x), dim, size_div(ir_dim(x, dim), count));
  return ir_reshape(x, shape_insert(shape, dim, size_of(count)));
}

static Value own_block(Call *c, const Team *team, Value x, int dim) {
  return ir_take(in_blocks(x, dim, team->size), dim, team_position(c, team));
}

// XLA's CPU collectives refuse bitwise reductions and 8-bit floats, and drop NaN from extremes.
static bool plugin_reduces(const Call *c, Value x, hlow_reduction reduction) {
  if (!runs(c)) return true;
  if (reduction >= HLOW_BIT_AND) return false;
  return !ir_dtype_in(x, FLOATS) || (reduction < HLOW_MIN && dtype_bits(ir_dtype(x)) > 8);
}

static Value reduce_gathered(Call *c, const Team *team, Value x, BinaryFunction combine) {
  Value all = stacked(c, team, x), size = team_size(c, team), total = ir_pick(all, 0, size_of(0));
  for (int i = 1; i < team->size; i++) {
    Value more = combine(total, ir_pick(all, 0, size_of(i)));
    total = ir_select(ir_gt(size, ir_like(size, i)), more, total);
  }
  return unless_outside(c, team, total, x);
}

static Value reduce_among(Call *c, const Team *team, Value x, hlow_reduction reduction) {
  return plugin_reduces(c, x, reduction)
             ? ir_all_reduce(x, padded_groups(c, team), combiners[reduction])
             : reduce_gathered(c, team, x, combiners[reduction]);
}

static void require_uniform(Call *c, const Team *team) {
  if (!team->is_uniform) invalid(c, "this collective needs groups of one size");
}

// ---- The collectives

static Shape with_rows(Value x, Size rows) { return shape_with(ir_shape(x), 0, rows); }

Value team_all_reduce(Call *c, const Team *team, Value x, hlow_reduction reduction) {
  ExchangeParameters p = {HLOW_ALL_REDUCE, reduction};
  if (has_transport(c)) return exchange(c, team, p, x, ir_shape(x), NULL);
  return leave(c, reduce_among(c, team, enter(c, team, x), reduction));
}

Value team_all_gather(Call *c, const Team *team, Value x) {
  Shape shape = with_rows(x, size_mul(ir_dim(x, 0), team->size));
  if (has_transport(c))
    return exchange(c, team, (ExchangeParameters){HLOW_ALL_GATHER}, x, shape, NULL);
  require_uniform(c, team);
  x = enter(c, team, x);
  ReplicaGroups groups;
  Value y = even_groups(c, team, &groups) && size_is_constant(ir_dim(x, 0))
                ? ir_all_gather(x, groups)
                : ir_reshape(stacked(c, team, x), shape);
  return leave(c, unless_outside(c, team, y, ir_like(y, 0)));
}

Value team_reduce_scatter(Call *c, const Team *team, Value x, hlow_reduction reduction) {
  Shape shape = with_rows(x, size_div(ir_dim(x, 0), team->size));
  if (has_transport(c))
    return exchange(c, team, (ExchangeParameters){HLOW_REDUCE_SCATTER, reduction}, x, shape, NULL);
  require_uniform(c, team);
  x = enter(c, team, x);
  ReplicaGroups groups;
  Value y;
  if (even_groups(c, team, &groups) && plugin_reduces(c, x, reduction)) {
    Value blocks = size_is_constant(ir_dim(x, 0)) ? x : in_blocks(x, 0, team->size);
    y = ir_reshape(ir_reduce_scatter(blocks, groups, combiners[reduction]), shape);
  } else {
    y = own_block(c, team, reduce_among(c, team, x, reduction), 0);
  }
  return leave(c, unless_outside(c, team, y, ir_like(y, 0)));
}

Value team_all_to_all(Call *c, const Team *team, Value x) {
  if (has_transport(c)) {
    int64_t *rows = NEW_ARRAY(c->b->arena, int64_t, team->size);
    for (int i = 0; i < team->size; i++) rows[i] = constant_from(c, ir_dim(x, 0)) / team->size;
    return team_all_to_all_uneven(c, team, x, rows, rows);
  }
  require_uniform(c, team);
  x = enter(c, team, x);
  ReplicaGroups groups;
  Value y =
      even_groups(c, team, &groups)
          ? ir_all_to_all(size_is_constant(ir_dim(x, 0)) ? x : in_blocks(x, 0, team->size), groups)
          : own_block(c, team, stacked(c, team, x), 1);
  return leave(c, unless_outside(c, team, ir_reshape(y, ir_shape(x)), x));
}

Value team_all_to_all_uneven(Call *c, const Team *team, Value x, const int64_t *sent,
                             const int64_t *received) {
  int64_t row = element_count(c, with_rows(x, size_of(1)));
  int64_t *counts = NEW_ARRAY(c->b->arena, int64_t, 2 * (size_t)team->size);
  Size rows = size_of(0);
  for (int i = 0; i < team->size; i++) {
    counts[i] = size_mul(size_of(sent[i]), row).value;
    counts[team->size + i] = size_mul(size_of(received[i]), row).value;
    rows = size_add(rows, received[i]);
  }
  return exchange(c, team, (ExchangeParameters){HLOW_ALL_TO_ALL}, x, with_rows(x, rows), counts);
}

// XLA's CPU plugin has no collective_broadcast.
Value team_broadcast(Call *c, const Team *team, Value x, int root) {
  if (has_transport(c))
    return exchange(c, team, (ExchangeParameters){HLOW_BROADCAST, .root = root}, x, ir_shape(x),
                    NULL);
  x = enter(c, team, x);
  return leave(c, unless_outside(c, team, ir_pick(stacked(c, team, x), 0, size_of(root)), x));
}

// An all-to-all in which each rank has one partner, as in PyTorch's permute_tensor.
static Value permute_by_transport(Call *c, const Team *team, Value x, const int64_t *targets) {
  int64_t *sent = NEW_ARRAY(c->b->arena, int64_t, team->size);
  int64_t *received = NEW_ARRAY(c->b->arena, int64_t, team->size);
  int64_t target = targets[team->position];
  if (target >= 0) sent[target] = 1;
  for (int i = 0; i < team->size; i++) received[i] = targets[i] == team->position;
  Value rows = ir_narrow(ir_unsqueeze(x, 0), 0, size_of(0), size_of(target >= 0));
  Value y = team_all_to_all_uneven(c, team, rows, sent, received);
  return size_is(ir_dim(y, 0), 1) ? ir_squeeze(y, 0) : ir_full_like(x, 0);
}

Value team_permute(Call *c, const Team *team, Value x, const int64_t *targets) {
  if (has_transport(c)) return permute_by_transport(c, team, x, targets);
  require_uniform(c, team);
  VEC(int64_t) pairs = {0};
  for (const hlow_group *g = team->groups.at; g < team->groups.at + team->groups.count; g++) {
    for (int i = 0; i < team->size && !failed(c); i++) {
      if (targets[i] < 0) continue;
      VEC_PUSH(c->b->arena, pairs, g->ranks[i]);
      VEC_PUSH(c->b->arena, pairs, g->ranks[targets[i]]);
    }
  }
  x = enter(c, team, x);
  Value y = ir_permute(x, (ReplicaGroups){pairs.count / 2, 2, pairs.at});
  return leave(c, unless_outside(c, team, y, x));
}

// ---- Branches and loops

int collective_count(const Call *c) { return c->lowering->collective_count; }

Value agreed_condition(Call *c, Value condition) {
  if (!runs(c) || spans_processes(c)) return condition;
  Team world = whole_world(c);
  share_failure(c, &world);
  Value any = on_any(c, &world, condition), all = ir_not(on_any(c, &world, ir_not(condition)));
  check(c, ir_eq(any, all),
        "the replicas disagree on the condition of a branch or a loop that has a collective in it");
  return all;
}
