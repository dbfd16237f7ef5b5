// torch.distributed's functional collectives. Those of _c10d_functional name their group, and those
// of c10d_functional list its ranks. Each is complete when its node is, so waiting does nothing.
#include <string.h>

#include "lower/collective.h"

// ---- Reductions

typedef struct {
  hlow_reduction kind;
  bool averages;
} ReduceOp;

// On bools a sum is any and a product is all.
static ReduceOp arg_reduction(Call *c, Value x) {
  static const hlow_reduction on_bools[] = {HLOW_MAX, HLOW_MIN, HLOW_MIN,    HLOW_MAX,
                                            HLOW_MIN, HLOW_MAX, HLOW_BIT_XOR};
  const char *name = arg_given(c, "reduceOp") ? "reduceOp" : "reduce_op";
  int choice = arg_choice(c, name, "sum product min max band bor bxor avg");
  if (failed(c)) return (ReduceOp){0};
  bool averages = choice > HLOW_BIT_XOR;
  DTypes accepted = averages                 ? INEXACT
                    : choice >= HLOW_BIT_AND ? EXACT
                    : choice == HLOW_SUM     ? ANY_DTYPE
                                             : ORDERED;
  if (!ir_dtype_in(x, accepted))
    invalid(c, "the reduction '%s' does not apply to %s", arg_string(c, name),
            hlow_dtype_name(ir_dtype(x)));
  hlow_reduction kind = averages ? HLOW_SUM : (hlow_reduction)choice;
  return (ReduceOp){ir_dtype_in(x, BOOLS) ? on_bools[kind] : kind, averages};
}

static Value finish(Call *c, const Team *team, ReduceOp reduction, Value total) {
  if (!reduction.averages) return total;
  Value wide = widen(total);
  return cast(ir_div(wide, cast(team_size(c, team), ir_dtype(wide))), ir_dtype(total));
}

// ---- One tensor

static Value all_reduce(Call *c, const Team *team, Value x) {
  ReduceOp reduction = arg_reduction(c, x);
  return finish(c, team, reduction, team_all_reduce(c, team, x, reduction.kind));
}

static Value all_gather(Call *c, const Team *team, Value x) {
  return team_all_gather(c, team, ir_rank(x) ? x : ir_unsqueeze(x, 0));
}

static bool splits_evenly(Call *c, const Team *team, Value x) {
  if (!ir_rank(x)) invalid(c, "a tensor with no dimensions cannot be split among ranks");
  return REQUIRE_EQ(c, size_mod(ir_dim(x, 0), team->size), 0,
                    "the first dimension of %s must be a multiple of the group's size, %d",
                    ir_type_text(x), team->size);
}

static Value reduce_scatter(Call *c, const Team *team, Value x) {
  ReduceOp reduction = arg_reduction(c, x);
  if (!splits_evenly(c, team, x)) return x;
  return finish(c, team, reduction, team_reduce_scatter(c, team, x, reduction.kind));
}

static int arg_root(Call *c, const Team *team) {
  int64_t root = arg_int(c, arg_given(c, "src") ? "src" : "dst");
  for (int i = 0; i < team->groups.count; i++)
    if (root < 0 || root >= (int64_t)team->groups.at[i].size)
      invalid(c, "a group of %zu has no rank %jd", team->groups.at[i].size, (intmax_t)root);
  return failed(c) ? 0 : (int)root;
}

static Value broadcast(Call *c, const Team *team, Value x) {
  return team_broadcast(c, team, x, arg_root(c, team));
}

static Value only_on_root(Call *c, const Team *team, Value y) {
  Value position = team_position(c, team);
  return ir_select(ir_eq(position, ir_like(position, arg_root(c, team))), y, ir_like(y, 0));
}

static Value reduce(Call *c, const Team *team, Value x) {
  return only_on_root(c, team, all_reduce(c, team, x));
}

static Value gather(Call *c, const Team *team, Value x) {
  return only_on_root(c, team, all_gather(c, team, x));
}

static Value scatter(Call *c, const Team *team, Value x) {
  if (!splits_evenly(c, team, x)) return x;
  Size rows = size_div(ir_dim(x, 0), team->size);
  Value start = ir_mul(team_position(c, team), ir_size(c->b, HLOW_INT64, rows));
  return ir_dynamic_narrow(broadcast(c, team, x), 0, start, rows);
}

// ---- All to all

// None and [] mean equal shares.
static Size *arg_splits(Call *c, const char *name, const Team *team, Value x) {
  Args list = arg_list(c, name);
  if (!list.count) splits_evenly(c, team, x);
  if (list.count && list.count != team->size)
    invalid(c, "'%s' has %d sizes, but the group has %d ranks", name, list.count, team->size);
  Size *splits = NEW_ARRAY(c->b->arena, Size, team->size);
  for (int i = 0; i < team->size && !failed(c); i++) {
    splits[i] = list.count ? to_size(c, &list.at[i]) : size_div(ir_dim(x, 0), team->size);
    REQUIRE_LE(c, 0, splits[i], "'%s' has a negative size", name);
  }
  return splits;
}

static const int64_t *constants_from(Call *c, const Size *sizes, int count) {
  int64_t *values = NEW_ARRAY(c->b->arena, int64_t, count);
  for (int i = 0; i < count; i++) values[i] = constant_from(c, sizes[i]);
  return values;
}

static Value all_to_all(Call *c, const Team *team, Value x) {
  if (!ir_rank(x)) return invalid(c, "a tensor with no dimensions cannot be split among ranks");
  const Size *sent = arg_splits(c, "input_split_sizes", team, x);
  const Size *received = arg_splits(c, "output_split_sizes", team, x);
  Size total = size_of(0);
  bool even = true;
  for (int i = 0; i < team->size; i++) {
    total = size_add(total, sent[i]);
    even &= size_is(sent[i], sent[0]) && size_is(received[i], sent[0]);
  }
  if (!REQUIRE_EQ(c, total, ir_dim(x, 0),
                  "the input's splits do not add up to its first dimension"))
    return x;
  if (even) return team_all_to_all(c, team, x);
  if (!has_transport(c))
    return unsupported(c,
                       "uneven splits describe one rank only, so they need a CPU process for each "
                       "rank; for a permutation, use hlow.distributed.permute");
  return team_all_to_all_uneven(c, team, x, constants_from(c, sent, team->size),
                                constants_from(c, received, team->size));
}

// ---- Rules

typedef struct {
  Value (*apply)(Call *c, const Team *team, Value x);
} Collective;

static const Collective ALL_REDUCE = {all_reduce}, ALL_GATHER = {all_gather},
                        REDUCE_SCATTER = {reduce_scatter}, ALL_TO_ALL = {all_to_all},
                        BROADCAST = {broadcast}, REDUCE = {reduce}, GATHER = {gather},
                        SCATTER = {scatter};

static Value dense_result(Call *c, Value y) { return result_alias(c, tensor_dense(y)); }

// The first argument is a tensor, or a list of them.
static Value each(Call *c) {
  const Collective *collective = c->op->data;
  Team team = arg_team(c, "group_name");
  Args tensors = arg_list(c, "0");
  for (int i = 0; i < tensors.count && !failed(c); i++)
    dense_result(c, collective->apply(c, &team, to_tensor(c, &tensors.at[i])));
  return no_result(c);
}

// `out` may also have a dimension for the ranks.
static Value into_out(Call *c) {
  const Collective *collective = c->op->data;
  Team team = arg_team(c, "group_name");
  Tensor *out = arg_alias(c, "out");
  Value y = collective->apply(c, &team, arg_tensor(c, "input"));
  if (ir_dtype(y) != tensor_dtype(out) ||
      size_eq(ir_numel(y), shape_numel(tensor_shape(out))) == NO)
    return invalid(c, "'out' cannot hold the result, which is %s", ir_type_text(y));
  write_tensor(c, out, ir_reshape(y, tensor_shape(out)));
  return result_alias(c, out);
}

// Through a transport, tensors of one dtype go as one message, as they do in Gloo.
static Value all_reduce_coalesced(Call *c) {
  Values xs = arg_tensors(c, "0");
  bool joins = has_transport(c) && xs.count > 1;
  for (int i = 0; i < xs.count; i++) joins &= ir_dtype(xs.at[i]) == ir_dtype(xs.at[0]);
  if (!joins) return each(c);
  Team team = arg_team(c, "group_name");
  Value *flat = NEW_ARRAY(c->b->arena, Value, xs.count);
  for (int i = 0; i < xs.count; i++) flat[i] = ir_flatten(xs.at[i]);
  Value total = all_reduce(c, &team, ir_concat(flat, xs.count, 0));
  Size start = size_of(0);
  for (int i = 0; i < xs.count; i++) {
    dense_result(c, ir_reshape(ir_narrow(total, 0, start, ir_numel(flat[i])), ir_shape(xs.at[i])));
    start = size_add(start, ir_numel(flat[i]));
  }
  return no_result(c);
}

static Value wait_for(Call *c) {
  c->results = arg_list(c, "0");
  return no_result(c);
}

// shard_dim_alltoall: from blocks of `gather_dim` to blocks of `shard_dim`.
static Value reshard(Call *c) {
  Team team = arg_team(c, "group_name");
  Value x = arg_tensor(c, "input");
  int gathered = arg_dim(c, "gather_dim", ir_rank(x)), split = arg_dim(c, "shard_dim", ir_rank(x));
  Value moved = ir_move_dim(x, split, 0);
  if (!splits_evenly(c, &team, moved)) return x;
  Value all = team_all_to_all(c, &team, moved), *parts = NEW_ARRAY(c->b->arena, Value, team.size);
  Size rows = size_div(ir_dim(moved, 0), team.size);
  for (int i = 0; i < team.size; i++)
    parts[i] = ir_move_dim(ir_narrow(all, 0, size_mul(rows, i), rows), 0, split);
  return dense_result(c, ir_concat(parts, team.size, gathered));
}

// hlow.permute(x, targets, group_name)
static Value permute(Call *c) {
  Team team = arg_team(c, "2");
  Args list = arg_list(c, "1");
  if (list.count != team.size)
    return invalid(c, "a permutation needs a target for each of the group's %d ranks, but has %d",
                   team.size, list.count);
  int64_t *targets = NEW_ARRAY(c->b->arena, int64_t, team.size);
  bool *taken = NEW_ARRAY(c->b->arena, bool, team.size);
  for (int i = 0; i < team.size; i++) {
    int64_t target = targets[i] = to_int(c, &list.at[i]);
    if (target < -1 || target >= team.size || (target >= 0 && taken[target]))
      return invalid(c, "%jd is not a rank of the group, or is a target twice", (intmax_t)target);
    if (target >= 0) taken[target] = true;
  }
  return dense_result(c, team_permute(c, &team, arg_tensor(c, "0"), targets));
}

#define NAMED(name) "_c10d_functional." name ".default "
#define BOTH(name) NAMED(name) "c10d_functional." name ".default "
#define WITH_AUTOGRAD(name) BOTH(name) "_c10d_functional_autograd." name ".default "

const Op collectives_ops[] = {
    {BOTH("all_reduce"), each, .data = &ALL_REDUCE},
    {BOTH("all_reduce_coalesced"), all_reduce_coalesced, .data = &ALL_REDUCE},
    {WITH_AUTOGRAD("all_gather_into_tensor") BOTH("all_gather_into_tensor_coalesced"), each,
     .data = &ALL_GATHER},
    {NAMED("all_gather_into_tensor_out"), into_out, .data = &ALL_GATHER},
    {WITH_AUTOGRAD("reduce_scatter_tensor") BOTH("reduce_scatter_tensor_coalesced"), each,
     .data = &REDUCE_SCATTER},
    {NAMED("reduce_scatter_tensor_out"), into_out, .data = &REDUCE_SCATTER},
    {WITH_AUTOGRAD("all_to_all_single"), each, .data = &ALL_TO_ALL},
    {BOTH("broadcast"), each, .data = &BROADCAST},
    {NAMED("reduce"), each, .data = &REDUCE},
    {NAMED("gather"), each, .data = &GATHER},
    {NAMED("scatter"), each, .data = &SCATTER},
    {BOTH("wait_tensor") NAMED("wait_tensors") NAMED("_wrap_tensor_autograd"), wait_for},
    {"_dtensor.shard_dim_alltoall.default", reshard},
    {"hlow.permute.default", permute},
    {0},
};
