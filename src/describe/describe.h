// The parts of the JSON that describes a graph. Each function adds its keys to `json`.
#pragma once

#include "files/json.h"
#include "graph/graph.h"

// "inputs", "outputs", "ranges" and "weights"
Status *describe_interface(Arena *arena, const Graph *graph, json_t *json);
// "modules"
Status *describe_modules(Arena *arena, const Graph *graph, json_t *json);

// The value that an output is, or HLOW_NO_VALUE for a constant.
hlow_value output_value(const Graph *graph, int index);
