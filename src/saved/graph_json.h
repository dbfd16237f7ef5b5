// A graph as JSON, which is what hlow runs when it loads a saved program. Tensors are stored apart.
//
//   types        [kind, dtype, shape, strides, offset, number], where a size is a number or a text
//   values       [name, type]
//   places       [file, line, source]
//   weights      {name, role, value, data}
//   inputs       {name, value, sample}, where a fixed input's value is -1
//   steps        nodes, each {op, name, args, results, place, module, default_dtype}, and before
//                its first use each block, {block, parameters, steps, results}
//   custom_ops   {schema, target, bodies}, where a body is {args, graph}; absent if there are none
//   packing      graph_packing; absent if no step depends on it
//   outputs, write_backs, bounds, guards, trees, torch_version
//
// Types, values and places are referred to by position. A tensor is {dtype, shape, key}, with
// `bits` if it is a packed weight. An argument is JSON's own, or one of {value}, {float}, {uint},
// {complex}, {dtype}, {block} and {names, items}.
#pragma once

#include "files/bundle.h"
#include "saved/saved.h"

typedef struct {
  Bundle weights, samples;  // The constants of custom operators' bodies are with the samples.
  bool of_body;
} Stores;

json_t *args_to_json(const hlow_arg *args, size_t count);
// Takes a graph from custom_recording, and adds its tensors to `stores`. Unless `parts` has
// `with_weights`, the weights are saved as having no data.
Status *graph_to_json(Arena *arena, const Graph *graph, const SavedParts *parts, Stores *stores,
                      Text *out);
// All of the stores' data outlives the graph.
Status *graph_from_json(Graph *graph, Arena *scratch, json_t *json, const Stores *stores);
// The same for a graph that has no custom operators, in two parts. The first needs no steps. It
// finishes a graph that has no blocks, and gives the values as they are before the first step.
// Any new graph that has those can read the rest.
Status *graph_outline_from_json(Graph *graph, Arena *scratch, const json_t *json,
                                const Stores *stores, GraphValues *before);
Status *graph_rest_from_json(Graph *graph, Arena *scratch, const json_t *json);

// ---- graph_text.c. `what` names the text in messages.

Status *graph_from_text(Graph *graph, Arena *scratch, Bytes text, const char *what,
                        const Stores *stores);
// The graph reads its nodes when they are first needed, and a server whose calls were all compiled
// ahead never needs them. `text` lasts as long as the graph.
Status *graph_from_text_lazily(Graph *graph, Arena *scratch, Bytes text, const char *what,
                               const Stores *stores);
