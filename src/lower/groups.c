// Finds the ranks among which a collective runs, and lays them out as replica groups.
#include <string.h>

#include "lower/collective.h"
#include "lower/lowering.h"

static const hlow_world *world_of(const Call *c) { return &c->lowering->graph->world; }

int world_size(Call *c) {
  Lowering *l = c->lowering;
  if (!l->world_size) l->world_size = graph_world_size(l->graph);
  return l->world_size;
}

bool has_transport(const Call *c) {
  const Lowering *l = c->lowering;
  return world_of(c)->communicate && (l->request->to_run || l->report) &&
         !l->request->plugin_communicates;
}

static int position_in(const hlow_group *group, int64_t rank) {
  for (size_t i = 0; i < group->size; i++)
    if (group->ranks[i] == rank) return (int)i;
  return -1;
}

// ---- Finding the team

static void add_group(Call *c, Team *team, hlow_group group) {
  team->is_uniform = !team->groups.count || (team->is_uniform && (int)group.size == team->size);
  if ((int)group.size > team->size) team->size = (int)group.size;
  VEC_PUSH(c->b->arena, team->groups, group);
}

static Team named_team(Call *c, const char *name) {
  const hlow_world *world = world_of(c);
  Team team = {0};
  for (size_t i = 0; i < world->group_count; i++)
    if (!strcmp(world->groups[i].name, name)) add_group(c, &team, world->groups[i]);
  if (!team.groups.count)
    invalid(c,
            "the ranks of the process group '%s' are unknown: give them, as in --replicas 2 "
            "--group %s=0,1, or in Python set up torch.distributed or pass `groups`",
            name, name);
  return team;
}

// `ranks` holds one group after another.
static Team listed_team(Call *c) {
  Args list = arg_list(c, "ranks");
  int64_t size = arg_int(c, "group_size"), *ranks = NEW_ARRAY(c->b->arena, int64_t, list.count);
  bool *seen = NEW_ARRAY(c->b->arena, bool, world_size(c));
  for (int i = 0; i < list.count && !failed(c); i++) {
    ranks[i] = to_int(c, &list.at[i]);
    if (ranks[i] < 0 || ranks[i] >= world_size(c))
      invalid(c, "the collective names rank %jd, but ranks run from 0 to %d", (intmax_t)ranks[i],
              world_size(c) - 1);
    else if (seen[ranks[i]])
      invalid(c, "the collective names rank %jd twice", (intmax_t)ranks[i]);
    else
      seen[ranks[i]] = true;
  }
  if (!list.count || size < 1 || list.count % size)
    invalid(c, "%d ranks do not make groups of %jd", list.count, (intmax_t)size);
  Team team = {0};
  for (int64_t i = 0; i < list.count && !failed(c); i += size)
    add_group(c, &team, (hlow_group){NULL, ranks + i, size});
  return team;
}

static bool is_same_group(const hlow_group *known, const hlow_group *wanted) {
  return (!wanted->name || !strcmp(known->name, wanted->name)) && known->size == wanted->size &&
         !memcmp(known->ranks, wanted->ranks, known->size * sizeof(int64_t));
}

// A transport knows groups by name, so one that the operator lists must be one of the world's.
static Team own_team(Call *c, const Team *all) {
  const hlow_world *world = world_of(c);
  for (const hlow_group *g = all->groups.at; g < all->groups.at + all->groups.count; g++) {
    Team team = {.position = position_in(g, world->rank)};
    for (; team.position >= 0 && team.index < (int)world->group_count; team.index++) {
      if (!is_same_group(&world->groups[team.index], g)) continue;
      add_group(c, &team, *g);
      return team;
    }
  }
  invalid(c, "rank %d belongs to no process group that has this collective's ranks", world->rank);
  return (Team){0};
}

Team whole_world(Call *c) {
  int64_t *ranks = NEW_ARRAY(c->b->arena, int64_t, world_size(c));
  for (int i = 0; i < world_size(c); i++) ranks[i] = i;
  Team team = {0};
  add_group(c, &team, (hlow_group){NULL, ranks, world_size(c)});
  return team;
}

Team arg_team(Call *c, const char *name) {
  Team team = arg_given(c, "ranks") ? listed_team(c) : named_team(c, arg_string(c, name));
  if (has_transport(c) && !failed(c)) team = own_team(c, &team);
  if (arg_given(c, "group_size") && (!team.is_uniform || arg_int(c, "group_size") != team.size))
    invalid(c, "the collective was traced for a group of %jd, but its group has %d",
            (intmax_t)arg_int(c, "group_size"), team.size);
  return failed(c) ? whole_world(c) : team;
}

// ---- Tables by rank

typedef struct {
  const hlow_group *group;  // NULL for a rank that is in none.
  int position;
} Member;

static Member *members_of(Call *c, const Team *team) {
  Member *members = NEW_ARRAY(c->b->arena, Member, world_size(c));
  for (const hlow_group *g = team->groups.at; g < team->groups.at + team->groups.count; g++)
    for (size_t i = 0; i < g->size; i++) members[g->ranks[i]] = (Member){g, (int)i};
  return members;
}

typedef VEC(int64_t) Ranks;

static void add_row(Call *c, Ranks *rows, const int64_t *ranks, size_t count, int width) {
  for (int i = 0; i < width; i++) VEC_PUSH(c->b->arena, *rows, i < (int)count ? ranks[i] : -1);
}

static ReplicaGroups rows_of(Call *c, const Team *team, int outsider_width) {
  Ranks rows = {0};
  for (int i = 0; i < team->groups.count; i++)
    add_row(c, &rows, team->groups.at[i].ranks, team->groups.at[i].size, team->size);
  const Member *members = members_of(c, team);
  for (int64_t rank = 0; rank < world_size(c); rank++)
    if (!members[rank].group) add_row(c, &rows, &rank, 1, outsider_width);
  return (ReplicaGroups){rows.count / team->size, team->size, rows.at};
}

ReplicaGroups padded_groups(Call *c, const Team *team) { return rows_of(c, team, team->size); }

bool even_groups(Call *c, const Team *team, ReplicaGroups *out) {
  *out = rows_of(c, team, 1);
  return team->is_uniform && world_size(c) % team->size == 0;
}

// This replica's row of a table that has `width` entries for each rank.
static Value own_row(Call *c, const int64_t *table, int width) {
  Value all = ir_constant(c->b, HLOW_INT64, SHAPE(size_of(world_size(c)), size_of(width)), table);
  return ir_flatten(ir_dynamic_narrow(all, 0, ir_replica_id(c->b), size_of(1)));
}

static Value own_entry(Call *c, const int64_t *table) {
  bool same = true;
  for (int rank = 1; rank < world_size(c); rank++) same &= table[rank] == table[0];
  return same ? ir_int(c->b, HLOW_INT64, table[0]) : ir_squeeze(own_row(c, table, 1), 0);
}

Value team_position(Call *c, const Team *team) {
  if (has_transport(c)) return ir_int(c->b, HLOW_INT64, team->position);
  const Member *members = members_of(c, team);
  int64_t *table = NEW_ARRAY(c->b->arena, int64_t, world_size(c));
  for (int r = 0; r < world_size(c); r++) table[r] = members[r].group ? members[r].position : -1;
  return own_entry(c, table);
}

Value team_size(Call *c, const Team *team) {
  if (has_transport(c)) return ir_int(c->b, HLOW_INT64, team->size);
  const Member *members = members_of(c, team);
  int64_t *table = NEW_ARRAY(c->b->arena, int64_t, world_size(c));
  for (int r = 0; r < world_size(c); r++)
    table[r] = members[r].group ? (int64_t)members[r].group->size : 1;
  return own_entry(c, table);
}

Value team_ranks(Call *c, const Team *team) {
  const Member *members = members_of(c, team);
  Ranks table = {0};
  for (const Member *m = members; m < members + world_size(c); m++)
    add_row(c, &table, m->group ? m->group->ranks : NULL, m->group ? m->group->size : 0,
            team->size);
  return own_row(c, table.at, team->size);
}
