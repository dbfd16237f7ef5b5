// hlow_graph_describe: a graph's signature, weights, operators and problems, as JSON.
#include "describe/describe.h"

#include "lower/lower.h"
#include "saved/saved.h"

// What may jump out when the arena is exhausted runs first, so that no JSON value is lost.
typedef struct {
  const Graph *graph;
  const char ***formulas;  // By value and dimension, for the ports. NULL for a constant size.
  const char **bounded;    // The text of each bound's size.
  const char **keys;       // Where a saved program stores each weight.
} Description;

static void word_sizes(Arena *arena, Description *d, hlow_value id) {
  if (id == HLOW_NO_VALUE) return;
  const GraphValue *value = &d->graph->values.at[id];
  d->formulas[id] = NEW_ARRAY(arena, const char *, value->rank);
  for (int i = 0; i < value->rank; i++)
    if (!size_is_constant(value->shape[i])) d->formulas[id][i] = size_text(arena, value->shape[i]);
}

hlow_value output_value(const Graph *graph, int index) {
  const hlow_arg *output = &graph->blocks.at[0].results.at[index];
  return output->kind == HLOW_ARG_VALUE ? output->value : HLOW_NO_VALUE;
}

static Description description_new(Arena *arena, const Graph *graph) {
  Description d = {graph, NEW_ARRAY(arena, const char **, graph->values.count),
                   NEW_ARRAY(arena, const char *, graph->bounds.count),
                   saved_weight_keys(arena, graph)};
  for (int i = 0; i < graph->inputs.count; i++) word_sizes(arena, &d, graph->inputs.at[i].value);
  for (int i = 0; i < graph->outputs.count; i++) word_sizes(arena, &d, output_value(graph, i));
  for (int i = 0; i < graph->bounds.count; i++)
    d.bounded[i] = size_text(arena, graph->bounds.at[i].size);
  return d;
}

static json_t *describe_port(const Description *d, const hlow_port *port, hlow_value id) {
  json_t *json = json_pack("{s:s, s:s}", "name", port->name, "kind", KIND_NAMES[port->kind]);
  if (port->fixed) return json_put(json, "fixed", json_from_datum(port->sample));
  if (port->kind != HLOW_KIND_TENSOR) return json;
  json_t *shape = json_array();
  for (int i = 0; i < port->rank; i++)
    shape = json_push(
        shape, port->shape[i] < 0 ? json_string(d->formulas[id][i]) : json_integer(port->shape[i]));
  return json_put(json_put(json, "dtype", json_string(hlow_dtype_name(port->dtype))), "shape",
                  shape);
}

static json_t *describe_inputs(const Description *d) {
  json_t *inputs = json_array();
  for (int i = 0; i < d->graph->inputs.count; i++) {
    const GraphInput *input = &d->graph->inputs.at[i];
    json_t *port = describe_port(d, &input->port, input->value);
    inputs = json_push(inputs, json_put(port, "has_sample", json_boolean(input->port.sample)));
  }
  return inputs;
}

static json_t *describe_outputs(const Description *d) {
  json_t *outputs = json_array();
  for (int i = 0; i < d->graph->outputs.count; i++)
    outputs =
        json_push(outputs, describe_port(d, &d->graph->outputs.at[i], output_value(d->graph, i)));
  return outputs;
}

static json_t *describe_ranges(const Description *d) {
  json_t *ranges = json_object();
  for (int i = 0; i < d->graph->bounds.count; i++) {
    Range range = d->graph->bounds.at[i].range;
    json_t *min = range.min == INT64_MIN ? json_null() : json_integer(range.min);
    json_t *max = range.max == INT64_MAX ? json_null() : json_integer(range.max);
    ranges =
        json_put(ranges, d->bounded[i], json_put(json_put(json_object(), "min", min), "max", max));
  }
  return ranges;
}

static json_int_t saturating_add(json_int_t total, json_int_t more) {
  return more > INT64_MAX - total ? INT64_MAX : total + more;
}

static json_t *describe_weights(const Description *d) {
  json_t *tensors = json_array();
  json_int_t count = 0, elements = 0, bytes = 0;
  for (int i = 0; i < d->graph->weights.count; i++) {
    const Weight *weight = &d->graph->weights.at[i];
    const hlow_tensor *data = &weight->port.sample->tensor;
    json_t *json = describe_port(d, &weight->port, HLOW_NO_VALUE);
    json = json_put(json, "role", json_string(ROLE_NAMES[weight->port.role]));
    json = json_put(json, "has_data", json_boolean(data->data || !host_numel(data)));
    json = json_put(json, "key", json_string(d->keys[i]));
    if (weight->tied_to == i) {
      count++;
      elements = saturating_add(elements, host_numel(data));
      bytes = saturating_add(bytes, (json_int_t)host_dense_bytes(data));
    } else {
      json =
          json_put(json, "tied_to", json_string(d->graph->weights.at[weight->tied_to].port.name));
    }
    tensors = json_push(tensors, json);
  }
  return json_put(
      json_pack("{s:I, s:I, s:I}", "count", count, "elements", elements, "bytes", bytes), "tensors",
      tensors);
}

Status *describe_interface(Arena *arena, const Graph *graph, json_t *json) {
  Description d = description_new(arena, graph);
  bool failed = json_object_set_new(json, "inputs", describe_inputs(&d)) ||
                json_object_set_new(json, "outputs", describe_outputs(&d)) ||
                json_object_set_new(json, "ranges", describe_ranges(&d)) ||
                json_object_set_new(json, "weights", describe_weights(&d));
  return failed ? status_out_of_memory() : NULL;
}

static json_t *count_operators(const Graph *graph) {
  json_t *counts = json_object();
  for (int b = 0; b < graph->blocks.count; b++)
    for (int i = 0; i < graph->blocks.at[b].nodes.count; i++) {
      const char *op = graph->blocks.at[b].nodes.at[i].origin.op;
      counts =
          json_put(counts, op, json_integer(json_integer_value(json_object_get(counts, op)) + 1));
    }
  return counts;
}

static json_t *list_programs(const Graph *graph) {
  json_t *names = json_array();
  for (int i = 0; i < graph->entries.count; i++) {
    size_t at = 0;  // They are sorted.
    const char *name = graph->entries.at[i].name;
    while (at < json_array_size(names) &&
           strcmp(json_string_value(json_array_get(names, at)), name) < 0)
      at++;
    if (!json_array_insert_new(names, at, json_string(name))) continue;
    json_decref(names);
    return NULL;
  }
  return names;
}

static void add_problem(void *context, const Status *problem) {
  json_t **problems = context;
  if (hlow_status_code(problem) == HLOW_OUT_OF_MEMORY) {
    *problems = json_push(*problems, NULL);
    return;
  }
  const Origin *at = hlow_status_origin(problem);
  json_t *json = json_pack("{s:s?, s:s?, s:s?}", "op", at->op, "node", at->node, "file", at->file);
  json = json_put(json, "line", at->line ? json_integer(at->line) : json_null());
  json = json_put(json, "source", at->source ? json_string(at->source) : json_null());
  *problems = json_push(*problems, json_put(json, "reason", json_string(status_reason(problem))));
}

static Status *describe(Text *text, const void *context) {
  const Graph *graph = context;
  TRY(graph_require_nodes(text->arena, &graph));
  json_t *json = json_keep(text->arena, json_pack("{s:s?}", "torch_version", graph->torch_version));
  TRY(describe_interface(text->arena, graph, json));
  TRY(describe_modules(text->arena, graph, json));
  json_t *problems = json_array();
  Status *status = lower_survey(graph, add_problem, &problems);
  if (status) {
    json_decref(problems);
    return status;
  }
  json = json_put(json_incref(json), "operators", count_operators(graph));
  if (graph->entries.count > 1) {
    json = json_put(json, "program", json_string(graph->entries.at[graph->entries.own].name));
    json = json_put(json, "programs", list_programs(graph));
  }
  return text_json(text, json_put(json, "unsupported", problems));
}

hlow_status *hlow_graph_describe(const hlow_graph *graph, hlow_text **out) {
  return text_produce(describe, graph, out);
}
