// What a program shares with its entries and not with its clones: the weights that calls write to,
// the choice of frozen ones, and the random numbers.
#pragma once

#include "program/program.h"

typedef struct {
  atomic_int references;
  // Held for all of a call if its program has state. Take it with engine_lock, and before the
  // model's. It guards these.
  pthread_mutex_t turn;
  Provenance provenance;
  Bytes *pages;  // By slot: those behind a buffer that started as zeros.
  bool is_lost;  // The plugin failed after taking the buffers.

  pthread_mutex_t lock;  // Held for a moment, for these. Changing the model takes the turn too.
  Model *model;
  uint64_t seed, draws;

  Buffer *buffers[];  // By slot. NULL while it has its first value.
} State;

struct hlow_program {
  State *state;
  int entry;
  // These are the same in every model that the state will have.
  Engine *engine;
  const Graph *graph;
  bool has_state, is_random;
  bool written_inputs[];
};

// A program as it is at one time. While it is held, no call changes its state.
typedef struct {
  State *state;
  Program *program;
  bool has_turn;
} Held;

// ---- state.c

// Each takes over the reference, even on failure.
Status *handle_new(State *state, int entry, hlow_program **out);
Status *state_new(Model *model, State **out);
void state_release(State *state);
// Takes over a buffer that has no memory in common with the one that it replaces.
void state_set_slot(State *state, int slot, Buffer *buffer);

// It waits for the turn only if the program has state, or with `exclusively`.
Status *state_hold(const hlow_program *handle, bool exclusively, Held *out);
void state_end_turn(Held *held);  // Only its program stays held.
void state_let_go(Held held);
Status *state_require(Held held);  // Refuses one that is lost.

// Gives the range [0, 0] to the weights that calls write to and that start with all bits clear.
Status *state_note_zeros(Model *model);
// A weight that calls write to, as `sharding` wants it on an engine for some grid.
Status *state_weight(Held held, int index, Engine *engine, const Sharding *sharding, Buffer **out);
// Takes over `written`, which is what a run made of the weight, or NULL if the run failed.
void state_replace_weight(Held held, int index, Buffer *written);
Status *state_copy_weight(Held held, int index, int replica, hlow_result **out);

// These two, and the next, need it held exclusively.
Status *state_clone(Held held, State **out);
Status *state_snapshot(Held held, Graph **out);

// ---- state_dict.c

Status *state_load(Held held, const char *const *names, const hlow_tensor *tensors, size_t count,
                   bool strict);
