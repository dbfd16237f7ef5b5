// The programs of one archive on an engine, with their frozen weights and their variants. Clones
// share all of this. What each has to itself is in state.h.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "graph/entries.h"
#include "program/outcome.h"

// What the calls so far have shown of one of the inputs' symbols.
typedef struct {
  int64_t first;
  bool is_seen, varies, cannot_be_padded;
} SymbolHistory;

typedef struct Model Model;

typedef struct {
  Model *model;
  Engine *engine;
  const Target *target;
  const Graph *graph;  // NULL if it cannot run, which `failure` explains.
  const Status *failure;
  hlow_program_options options;
  Effects effects;    // Its weights count as written if any entry writes to them.
  int *slots;         // By weight: where a state keeps it, or -1 if it is frozen.
  bool has_state;     // It has some slot.
  int replicas;       // In this process.
  int implied_ranks;  // If the world has no size. With several, the program gives text but never
                      // runs.
  bool may_pad;       // Its inputs' sizes may vary, and the options let them be padded.
  VEC(const Range *)
  stored_limits;                   // What was compiled ahead, by symbol. Narrower ones come first.
  atomic_bool last_call_was_long;  // Of those that were given a team.

  // Held for a moment, for these and for the variants' clocks and waste.
  pthread_mutex_t lock;
  Variant *variants;       // The most recently used first. Adding or dropping one takes `turn` too.
  SymbolHistory *symbols;  // In the order of lower_measure.
} Program;

// Where a weight that calls write to has its first value.
typedef struct {
  const Graph *graph;
  int weight;
} FirstValue;

struct Model {
  Arena *arena;
  atomic_int references;
  Engine *engine;
  const Graph *given;  // As its maker gave it.
  const Graph *graph;  // The same, with the weights that have replaced its own.
  Program *programs;   // By entry.
  VEC(FirstValue) slots;

  // Held to compile. Take it with engine_lock. It guards the arena and these.
  pthread_mutex_t turn;
  Executables executables;
  Weights weights;
};

// ---- program.c

// Whether its ranks must all run the same executable. Those that meet in a transport need not.
bool program_is_in_lockstep(const Program *program);

// Changes weights in a copy of the given graph, whose arena takes what they need.
typedef Status *WeightChange(Graph *graph, void *context);

// It fails if the graph's own entry cannot run. `change` may be NULL.
Status *model_new(Engine *engine, const Graph *graph, const hlow_program_options *options,
                  WeightChange *change, void *context, Model **out);
Model *model_retain(Model *model);
void model_release(Model *model);
// Lets `model`, which is new, use the executables of one that differs only in its weights' values.
Status *model_inherit(Model *model, Model *earlier);

// ---- stored.c

// Opens what was compiled ahead, if the options trust it. If it does not fit, it notes why.
void stored_open(Model *model, const hlow_program_options *options);
// Stands for this build's lowering of the graph. Empty if more than its file bears on that.
Digest stored_graph_name(const Graph *graph);
// Fills in the program's effects and implied ranks, if it can. They take all of its nodes to find.
bool stored_survey(Program *program);
// What a file of the model's recording has to say for that. `limits` has a list for each entry.
json_t *stored_facts(const Model *model, json_t *limits);

// ---- specialize.c

// A plan that is made to judge a variant by, and from which that variant can then be built.
typedef struct {
  Arena *arena;  // NULL once a variant has used the draft up.
  Plan plan;
  int64_t nanoseconds;  // That planning took.
} Draft;

// One kind of call. The key stands for all the rest.
typedef struct {
  VariantKey key;
  const hlow_datum *inputs;
  hlow_buffer *const *buffers;  // By input, those that are on the device. NULL if none is.
  SymbolLimits limits;          // None unless it is padded.
  SymbolSizes sizes;            // The true ones, if it is.
  Draft *draft;                 // NULL unless it has been planned.
} CallKind;

Variant *program_find(Program *program, const VariantKey *key);  // A new reference, or NULL.
// The draft lasts at most as long as `owner`, whose jump it takes when memory runs out.
Status *program_draft(const Program *program, const CallKind *kind, Arena *owner, Draft **out);

// Finds or builds the variant. Release the variant after use. It allocates only from arenas of its
// own.
Status *program_variant(Program *program, const CallKind *kind, Variant **out);

// Has `make` fill in a new variant. It may take the jump of `scratch`, the variant's arena or the
// model's.
typedef Status *VariantMaker(Program *program, const CallKind *kind, Arena *scratch, Variant *v,
                             void *context);
Status *program_make_variant(Program *program, const CallKind *kind, VariantMaker *make,
                             void *context, Variant **out);
// Plans and compiles, but prepares no weights. It may take the jump of either arena.
Status *program_compile_variant(Program *program, const CallKind *kind, Arena *scratch, Variant *v,
                                Plan *plan);

// ---- stored_plans.c. These may take the jump of any of their arenas.

// Adds the variant's plan to the model's recording, if another process could use it.
Status *stored_plan_add(Arena *arena, const Program *program, const CallKind *kind,
                        const Variant *v, const Plan *plan);
bool stored_plans_apply(const Program *program);
// Makes the whole variant. It fails if any part of it is not stored, or is damaged.
Status *stored_plan_load(Program *program, const CallKind *kind, Arena *scratch, Variant *v);

// ---- inputs.c

// Adds what lowering may depend on in an input that has been checked and converted.
void input_add_to_key(Text *key, const Graph *graph, int index, const hlow_datum *input);

// ---- ahead.c

Status *program_compile(Program *program, const hlow_datum *inputs, hlow_text **out);
// Compiles all entries of a graph into a file, for all sizes. If `inputs` is not NULL, the graph's
// own is compiled for those.
Status *program_compile_into(const Program *like, const Graph *graph, const hlow_datum *inputs,
                             const char *path, hlow_text **out);

// ---- explain.c

// Fills in `v->inputs`, and tells the program's owner how they differ from those of the latest
// call.
void explain_variant(Program *program, const CallKind *kind, Variant *v);
// Tells why sizes are about to be specialised. The arena takes over the status.
void explain_not_padded(const Program *program, Arena *arena, Status *status);

// ---- profile.c

// The steps of the latest call, as a trace.
Status *program_profile(Program *program, hlow_text **out);
