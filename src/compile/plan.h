// The one pipeline from a graph to StableHLO, for a program to run and for text to export. It needs
// a target, but no engine.
#pragma once

#include "lower/lower.h"
#include "passes/passes.h"
#include "target/target.h"

typedef enum {
  SIZES_FIXED,    // None varies, or `inputs` has fixed them.
  SIZES_PADDED,   // Those that vary are padded to their upper bounds.
  SIZES_DYNAMIC,  // They stay unknown in the types, which only text can have.
} SizeTreatment;

typedef struct {
  Request lowering;  // The pipeline adds what depends on the target.
  SizeTreatment sizes;

  // For text, as in hlow_lower_options.
  bool without_guards, outputs_only;

  // For `lowering.to_run`.
  int replicas;                            // In this process.
  const bool *written_inputs;              // From lower_effects.
  const bool *resident_inputs;             // Those that stay on the device. May be NULL,
  const Sharding *const *input_shardings;  // as may this and its items.
  bool flushes_denormals, profile;
  bool without_libraries;  // A plan that had trials has failed.

  hlow_numerics numerics;
} PlanRequest;

typedef struct {
  Lowered lowered;  // Its module is ready to print.

  // For a program to run.
  Grid grid;
  Trials trials;              // Each is ready to print, and must give true on the device.
  Preparations preparations;  // What its PORT_PREPARED arguments are.
  Ports by_address;           // The entries of its PORT_ADDRESSES argument.
  ProfileSteps steps;         // What its PORT_CLOCK result times.
  // If it is padded: all of its work, and the part that is done at the upper bounds.
  CostTerms work, padded_work;
  PaddedCost at_bounds;
} Plan;

// The plan lives in the arena, and refers to the graph.
Status *plan_new(Arena *arena, const Graph *graph, const PlanRequest *request, const Target *target,
                 Plan *out);
// Without what makes no difference to the target.
hlow_numerics numerics_for(const Target *target, hlow_numerics numerics);
static inline bool numerics_equal(hlow_numerics a, hlow_numerics b) {
  return a.matmul == b.matmul && a.convolution == b.convolution &&
         a.deterministic == b.deterministic;
}
