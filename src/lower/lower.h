// Turns a graph into a module of the IR. It only reads the graph, so threads can share one.
#pragma once

#include "graph/graph.h"
#include "ir/module.h"

typedef struct {
  // A call's inputs, one for each of the graph's, whose sizes the module is specialised to. They
  // are refused unless they fit. NULL leaves sizes that vary as symbols.
  const hlow_datum *inputs;
  // For a module that hlow will run: it reports failed checks, and may stop to ask for a size.
  bool to_run;
  const bool *written_weights;  // By weight, from lower_effects. All others are frozen.
  const int64_t *known_sizes;   // The answers to the sizes asked for so far, in order.
  int known_size_count;
} Request;

// Something that must hold when the program runs. Check number n is item n - 1.
typedef struct {
  const char *message;  // "{}" stands for the number that the check saw.
  const Origin *origin;
} Check;

typedef struct {
  // Its arguments are the weights (tied ones once), the inputs that are tensors or floats, and the
  // seed. Its results are the outputs that are computed, tensors first, then whatever was written,
  // then the failure. If `wants_size`, they are only that size and the failure.
  Module module;
  bool wants_size;
  hlow_datum *outputs;  // The kind of each output, and the value of those that are not computed.
  VEC(Check) checks;
  // The answer holds only for inputs with the strides that the graph records, which are these.
  bool depends_on_strides;
  const Size **input_strides;
} Lowered;

Status *lower(Arena *arena, const Graph *graph, const Request *request, Lowered *out);

// Reports every node that cannot be lowered, carrying on past each.
typedef void (*Report)(void *context, const Status *problem);
Status *lower_survey(const Graph *graph, Report report, void *context);

// What a program does besides giving outputs. The caller provides the two arrays.
typedef struct {
  bool *written_inputs, *written_weights;
  bool random;
} Effects;
// Fails with the first problem that lower_survey would report.
Status *lower_effects(const Graph *graph, Effects *effects);

// The sample inputs as one array, or NULL if any is missing.
const hlow_datum *lower_samples(Arena *arena, const Graph *graph);
