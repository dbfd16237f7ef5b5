// What the file of a compiled program says besides its blobs, and whether that fits.
//
//   hlow, plugin           what compiled it
//   device, architecture   for what
//   weights                a digest of those that its prepared forms were made from
//   limits                 for each entry, each executable's [least, most] for each symbol
//   ranges                 for each entry, [weight, least, greatest] of those that were scanned
//   surveys                by stored_graph_name, the inputs and weights that are written, and more
#include <inttypes.h>

#include "program/program.h"

// ---- Writing

// Weights are known by their places in the graphs, so those count too.
static Digest weights_digest(const Model *model) {
  Digest digest = {{0}};
  uint64_t number = private_copy_digest(model->given->stored);
  for (int e = 0; number && e < entry_count(model->given); e++) {
    const Graph *graph = entry_graph(model->given, e);
    if (graph) number = hash_bytes(number, &graph->checksum, sizeof graph->checksum);
  }
  if (number) snprintf(digest.text, sizeof digest.text, "%" PRIx64, number);
  return digest;
}

Digest stored_graph_name(const Graph *graph) {
  Digest name = {{0}};
  if (graph->checksum && !graph->custom_ops && !graph->world.size && !graph->world.group_count)
    snprintf(name.text, sizeof name.text, SOURCE_DIGEST "-%" PRIx64 "-%d", graph->checksum,
             graph_default_dtype(graph));
  return name;
}

static json_t *positions_of(const bool *flags, int count) {
  json_t *list = json_array();
  for (int i = 0; i < count; i++)
    if (flags[i]) list = json_push(list, json_integer(i));
  return list;
}

static json_t *survey_of(const Program *program) {
  const Effects *effects = &program->effects;
  return json_pack("{s:o, s:o, s:b, s:i}", "inputs",
                   positions_of(effects->written_inputs, program->graph->inputs.count), "weights",
                   positions_of(effects->written_weights, program->graph->weights.count), "random",
                   effects->random, "ranks", program->implied_ranks);
}

static json_t *known_ranges(const Graph *graph) {
  json_t *list = json_array();
  for (int i = 0; graph && i < graph->weights.count; i++) {
    const WeightRange *range = graph->weights.at[i].range;
    if (range->is_known)
      list = json_push(list,
                       json_pack("[i, I, I]", i, (json_int_t)range->min, (json_int_t)range->max));
  }
  return list;
}

json_t *stored_facts(const Model *model, json_t *limits) {
  json_t *ranges = json_array(), *surveys = json_object();
  for (int e = 0; e < entry_count(model->graph); e++) {
    const Program *program = &model->programs[e];
    ranges = json_push(ranges, known_ranges(program->graph));
    Digest name = program->graph ? stored_graph_name(program->graph) : (Digest){{0}};
    if (*name.text) surveys = json_put(surveys, name.text, survey_of(program));
  }
  return json_pack("{s:s, s:o, s:s, s:s, s:s, s:O, s:o, s:o}", "hlow", HLOW_VERSION, "plugin",
                   json_text_or_null(engine_plugin_identity(model->engine)), "device",
                   engine_device_model(model->engine)->kind, "architecture",
                   engine_architecture(model->engine), "weights", weights_digest(model).text,
                   "limits", limits, "ranges", ranges, "surveys", surveys);
}

// ---- Reading

static const char *text_at(const Blobs *blobs, const char *key) {
  const char *text = json_string_value(json_object_get(blobs->facts, key));
  return text ? text : "";
}

static int64_t integer_at(const json_t *list, size_t index) {
  return json_integer_value(json_array_get(list, index));
}

static Status *check_fit(const Blobs *blobs, const Engine *engine) {
  if (strcmp(text_at(blobs, "hlow"), HLOW_VERSION) != 0)
    return status_new(HLOW_INVALID, "it was compiled by hlow %s, and this is hlow " HLOW_VERSION,
                      text_at(blobs, "hlow"));
  if (strcmp(text_at(blobs, "plugin"), engine_plugin_identity(engine)) != 0)
    return status_new(HLOW_INVALID,
                      "it was compiled with another plugin, or another build of this one");
  if (engine_only_compiles(engine) || !engine_runs_code_for(engine, text_at(blobs, "architecture")))
    return status_new(HLOW_INVALID, "it was compiled for %s, and this is %s",
                      text_at(blobs, "device"), engine_device_model(engine)->kind);
  return NULL;
}

// Each list ends with an empty range, so that a call can tell whether it has one for each symbol.
static void read_limits(Program *program, const json_t *all) {
  Arena *arena = program->model->arena;
  size_t i, s;
  const json_t *limits, *limit;
  json_array_foreach(all, i, limits) {
    Range *ranges = NEW_ARRAY(arena, Range, json_array_size(limits) + 1);
    json_array_foreach(limits, s, limit) ranges[s] =
        (Range){integer_at(limit, 0), integer_at(limit, 1)};
    ranges[json_array_size(limits)] = (Range){1, 0};
    VEC_PUSH(arena, program->stored_limits, ranges);
  }
}

static void read_ranges(const Graph *graph, const json_t *all) {
  size_t i;
  const json_t *known;
  json_array_foreach(all, i, known) {
    int64_t index = integer_at(known, 0);
    if (index < 0 || index >= graph->weights.count) continue;
    uint64_t serial = graph->weights.at[index].serial;
    if (serial < graph->serials->first || serial >= graph->serials->next) continue;  // A new value.
    WeightRange *range = graph->weights.at[index].range;
    if (range->is_known) continue;
    range->min = integer_at(known, 1);
    range->max = integer_at(known, 2);
    range->is_known = true;
  }
}

void stored_open(Model *model, const hlow_program_options *options) {
  Executables *executables = &model->executables;
  executables->why_not_stored = "it holds no executables; make them with `hlow compile -o`";
  if (!model->given->compiled.file || !(options->trusts_executables || options->never_compiles))
    return;
  Blobs *blobs = NEW(model->arena, Blobs);
  Status *status = blobs_open(model->arena, model->given->compiled, blobs);
  if (!status) status = check_fit(blobs, model->engine);
  if (status) {
    status_keep(model->arena, status);
    executables->why_not_stored = status_reason(status);
    return;
  }
  executables->stored = blobs;
  executables->why_not_stored = "it was compiled for other sizes or options";
  Digest weights = weights_digest(model);
  model->weights.has_stored_forms =
      *weights.text && !strcmp(weights.text, text_at(blobs, "weights"));
  for (int e = 0; e < entry_count(model->graph); e++) {
    Program *program = &model->programs[e];
    if (!program->graph) continue;
    read_limits(program, json_array_get(json_object_get(blobs->facts, "limits"), e));
    if (model->weights.has_stored_forms)
      read_ranges(program->graph, json_array_get(json_object_get(blobs->facts, "ranges"), e));
  }
}

static void read_positions(const json_t *list, bool *flags, int count) {
  for (size_t i = 0; i < json_array_size(list); i++)
    if (integer_at(list, i) >= 0 && integer_at(list, i) < count) flags[integer_at(list, i)] = true;
}

bool stored_survey(Program *program) {
  const Graph *graph = program->graph;
  const Blobs *blobs = program->model->executables.stored;
  Digest name = stored_graph_name(graph);
  const json_t *survey = program->model->weights.has_stored_forms && *name.text
                             ? json_object_get(json_object_get(blobs->facts, "surveys"), name.text)
                             : NULL;
  if (!survey) return false;
  Effects *effects = &program->effects;
  read_positions(json_object_get(survey, "inputs"), effects->written_inputs, graph->inputs.count);
  read_positions(json_object_get(survey, "weights"), effects->written_weights,
                 graph->weights.count);
  effects->random = json_is_true(json_object_get(survey, "random"));
  program->implied_ranks = (int)json_integer_value(json_object_get(survey, "ranks"));
  return true;
}
