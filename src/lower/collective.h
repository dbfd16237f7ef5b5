// What the rules for collectives build on. The same call becomes one of StableHLO's collectives, or
// a call to the process's transport, as the graph's world says.
#pragma once

#include "ir/collective.h"
#include "lower/rule.h"

// ---- groups.c

// The disjoint groups in which one collective runs.
typedef struct {
  VEC(hlow_group) groups;  // With a transport, only this rank's.
  int size;                // Of the largest.
  bool is_uniform;         // They all have that size.
  int index;               // With a transport: the group's place in the world,
  int position;            // and this rank's in the group.
} Team;

int world_size(Call *c);
bool has_transport(const Call *c);

// From `group_name`, or from `ranks` and `group_size`. `name` is where the former is.
Team arg_team(Call *c, const char *name);
Team whole_world(Call *c);

// The groups, and then the ranks outside them, each alone.
ReplicaGroups padded_groups(Call *c, const Team *team);
// The groups, and then the ranks outside them in groups of the same size. False if they do not fit.
bool even_groups(Call *c, const Team *team, ReplicaGroups *out);
// Where this rank is in its group, as an int64 scalar. -1 for one that is in none.
Value team_position(Call *c, const Team *team);
Value team_size(Call *c, const Team *team);   // The same for its group's size, which is then 1.
Value team_ranks(Call *c, const Team *team);  // Its group's ranks, as int64[team->size].

// ---- collective.c. A rank outside the groups keeps its tensor, or gets zeros if the shape
// changes.

Value team_all_reduce(Call *c, const Team *team, Value x, hlow_reduction reduction);
// These three work along dimension 0. For the last two, the group's size divides it.
Value team_all_gather(Call *c, const Team *team, Value x);
Value team_reduce_scatter(Call *c, const Team *team, Value x, hlow_reduction reduction);
Value team_all_to_all(Call *c, const Team *team, Value x);
// With a transport only: rows in the given numbers go to each rank and come from each.
Value team_all_to_all_uneven(Call *c, const Team *team, Value x, const int64_t *sent,
                             const int64_t *received);
Value team_broadcast(Call *c, const Team *team, Value x, int root);
// The rank at position i sends to targets[i], unless that is -1. One that gets nothing has zeros.
Value team_permute(Call *c, const Team *team, Value x, const int64_t *targets);

// How many collectives have been lowered that every replica must reach.
int collective_count(const Call *c);
// A condition for a branch or a loop that holds such collectives. It is the same on all replicas,
// and the call fails if it would not have been.
Value agreed_condition(Call *c, Value condition);
