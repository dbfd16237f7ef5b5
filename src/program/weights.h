// A graph's weights on an engine, in every form that the variants of a program have needed. Each
// form exists once. The owner lets one thread in at a time, but frozen buffers are read by any.
#pragma once

#include "graph/graph.h"
#include "passes/passes.h"
#include "pjrt/runtime.h"

typedef struct {
  Arena *arena;
  Engine *engine;
  const Graph *graph;
  Buffer **buffers;  // By weight, uploaded when first needed. Calls replace some.
  Map spread;        // Frozen weights on several devices.
  bool is_lost;      // The plugin failed after taking those that calls write to.
} Weights;

// ---- weights.c

// The engine and the graph must outlive the arena.
Weights *weights_new(Arena *arena, Engine *engine, const Graph *graph);

// These two give a weight as `sharding` wants it, on an engine for some grid: a frozen one, and one
// that calls write to. Without a sharding, it is on the first device.
Status *weights_frozen(Weights *weights, int index, Engine *engine, const Sharding *sharding,
                       Buffer **out);
Status *weights_state(Weights *weights, int index, Engine *engine, const Sharding *sharding,
                      Buffer **out);
// A frozen one that is needed only for a moment, and so does not stay. The caller frees it.
Status *weights_frozen_once(Weights *weights, int index, Buffer **out);
// Takes over `written`, which is what a run made of the weight, or NULL if the run failed.
void weights_replace_state(Weights *weights, int index, Buffer *written);
Status *weights_require_state(const Weights *weights);

// Gives back the memory behind a weight's stored form, which can still be read afterwards.
void weights_release_pages(const Weights *weights, int index);

// ---- prepared.c

// Gives a buffer for each preparation, which lasts as long as `user`. It does only those that no
// other user holds.
Status *weights_prepare(Weights *weights, const Preparations *work, Arena *user, Buffer **out);
// Frees the forms whose users have all ended.
void weights_free_unused(void);
