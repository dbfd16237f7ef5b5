// Compiles calls without making them: to say how much of the device's memory they would need, and
// to save their executables.
#include "base/tensor.h"
#include "program/ladder.h"
#include "program/state.h"

typedef struct {
  Arena *arena;  // It holds the variants, and so their prepared weights.
  Program *program;
  json_t *executables, *limits;
} Compiling;

// ---- The report

static json_t *describe(const char *purpose, const Executable *executable) {
  MemoryUse use = executable_memory(executable);
  int64_t total = use.arguments + use.outputs - use.aliased + use.temporaries + use.code;
  return json_pack("{s:s, s:I, s:I, s:I, s:I, s:I}", "purpose", purpose, "argument_bytes",
                   (json_int_t)use.arguments, "output_bytes",
                   (json_int_t)(use.outputs - use.aliased), "temporary_bytes",
                   (json_int_t)use.temporaries, "code_bytes", (json_int_t)use.code, "total_bytes",
                   (json_int_t)total);
}

// The largest shape of each input that has a size which varies.
static json_t *describe_shapes(Arena *arena, const Graph *graph, SymbolLimits limits) {
  SymbolSizes largest = limits_largest(arena, graph, limits);
  json_t *shapes = json_object();
  for (const GraphInput *input = graph->inputs.at; input < graph->inputs.at + graph->inputs.count;
       input++) {
    json_t *shape = json_array();
    bool varies = false;
    for (int d = 0; d < input->port.rank; d++) {
      varies |= input->port.shape[d] < 0;
      shape = json_push(
          shape, json_integer(formula_value(graph->values.at[input->value].shape[d], largest)));
    }
    if (varies || !shape)
      shapes = json_put(shapes, input->port.name, shape);
    else
      json_decref(shape);
  }
  return shapes;
}

static Status *report_sizes(const Compiling *c, json_t *call, SymbolLimits limits) {
  const Graph *graph = c->program->graph;
  json_t *shapes = limits.count ? describe_shapes(c->arena, graph, limits) : NULL;
  json_incref(call);
  if (limits.count) call = json_put(call, "largest_shapes", shapes);
  if (graph->entries.count > 1)
    call = json_put(call, "program", json_string(graph->entries.at[graph->entries.own].name));
  json_decref(call);
  return call ? NULL : status_out_of_memory();
}

// Finding the executable also records it.
static Status *report_weights(const Compiling *c, const Preparations *work) {
  if (!work->once.results.count) return NULL;
  Found found;
  TRY(weights_executable(&c->program->model->weights, work, &found));
  json_t *weights = describe("weights", found.executable);
  executable_free(found.executable);
  for (size_t i = 0; i < json_array_size(c->executables); i++) {
    if (!json_equal(json_array_get(c->executables, i), weights)) continue;
    json_decref(weights);
    return NULL;
  }
  return json_array_append_new(c->executables, weights) ? status_out_of_memory() : NULL;
}

static Status *write_report(Text *text, const void *context) {
  const Compiling *c = context;
  const DeviceModel *device = engine_device_model(c->program->engine);
  json_t *memory = device->memory_bytes ? json_integer(device->memory_bytes) : json_null();
  return text_json(text, json_pack("{s:s, s:o, s:O}", "device", device->kind, "device_bytes",
                                   memory, "executables", c->executables));
}

// ---- One executable

static Status *note_limits(const Compiling *c, SymbolLimits limits) {
  json_t *list = json_array();
  for (const SymbolLimit *l = limits.at; l < limits.at + limits.count; l++)
    list = json_push(list, json_pack("[I, I]", (json_int_t)l->range.min, (json_int_t)l->range.max));
  return json_array_append_new(c->limits, list) ? status_out_of_memory() : NULL;
}

static Status *compile_variant(Program *program, const CallKind *kind, Arena *scratch, Variant *v,
                               void *executables) {
  Model *model = program->model;
  Plan plan;
  TRY(program_compile_variant(program, kind, scratch, v, &plan));
  if (v->wants_size)
    return status_at(plan.lowered.size_origin, HLOW_UNSUPPORTED,
                     "what follows cannot be compiled ahead, as it needs a size that depends on "
                     "data; bound it with torch._check");
  Compiling here = {scratch, program, executables};
  if (v->executable && json_array_append_new(executables, describe("call", v->executable)))
    return status_out_of_memory();
  if (v->executable && model->executables.recording && !engine_only_compiles(program->engine)) {
    TRY(variant_bind_constants(v, &model->weights, program->graph, program->effects.written_weights,
                               &plan));
    TRY(stored_plan_add(scratch, program, kind, v, &plan));
  }
  return report_weights(&here, &plan.preparations);
}

// `inputs` is needed only if the limits leave no size to vary.
static Status *compile_for(const Compiling *c, const hlow_datum *inputs, SymbolLimits limits,
                           Variant **out) {
  Program *program = c->program;
  CallKind kind = {{.numerics = numerics_for(program->target, program->options.numerics)}, inputs};
  if (limits_pad(limits)) kind.limits = limits;
  size_t reported = json_array_size(c->executables);
  TRY(program_make_variant(program, &kind, compile_variant, c->executables, out));
  variant_release_with(c->arena, *out);
  if ((*out)->executable) TRY(report_sizes(c, json_array_get(c->executables, reported), limits));
  return note_limits(c, limits);
}

// ---- Ranges of sizes

// The samples, with the sizes that the symbols give them.
static const hlow_datum *inputs_at(Arena *arena, const Graph *graph, const hlow_datum *samples,
                                   SymbolSizes sizes) {
  hlow_datum *inputs = COPY_ARRAY(arena, hlow_datum, samples, graph->inputs.count);
  for (int i = 0; i < graph->inputs.count; i++) {
    if (graph->inputs.at[i].port.fixed) continue;
    const GraphValue *value = &graph->values.at[graph->inputs.at[i].value];
    if (value->kind == HLOW_KIND_INT) inputs[i].integer = formula_value(value->number, sizes);
    if (value->kind != HLOW_KIND_TENSOR) continue;
    int64_t *shape = NEW_ARRAY(arena, int64_t, value->rank);
    for (int d = 0; d < value->rank; d++) shape[d] = formula_value(value->shape[d], sizes);
    inputs[i].tensor = (hlow_tensor){value->dtype, value->rank, shape};
  }
  return inputs;
}

// Sizes that the program refuses, as when they are too small for a window, could serve no call.
static Status *unless_refused(Status *status) {
  hlow_code code = hlow_status_code(status);
  if (code != HLOW_INVALID && code != HLOW_RAISED && code != HLOW_UNSUPPORTED) return status;
  hlow_status_free(status);
  return NULL;
}

// PyTorch treats 0 and 1 apart, so an executable may serve all of a range but those. Nothing is
// compiled just for empty tensors.
static bool is_left_out(const Compiling *c, const Variant *v, int symbol, int64_t size) {
  const Graph *graph = c->program->graph;
  SymbolLimit limit = v->limits.at[symbol];
  SymbolSizes sizes = limits_largest(c->arena, graph, v->limits);
  if (limit.range.min == limit.range.max || size < limit.range.min ||
      size > sizes.at[symbol].size || size < lower_symbol_range(graph, limit.symbol).min ||
      (!size && !symbol_is_integer(graph, limit.symbol)))
    return false;
  sizes.at[symbol].size = size;
  return !formulas_hold(v->formulas, sizes);
}

static Status *compile_step(const Compiling *c, const hlow_datum *samples, SymbolLimits limits,
                            int first_to_pin) {
  const Graph *graph = c->program->graph;
  SymbolSizes sizes = limits_largest(c->arena, graph, limits);
  Variant *v;
  TRY(compile_for(c, inputs_at(c->arena, graph, samples, sizes), limits, &v));
  for (int s = first_to_pin; v->formulas && s < limits.count; s++) {
    for (int64_t size = 0; size < 2; size++) {
      if (!is_left_out(c, v, s, size)) continue;
      SymbolLimits pinned = {COPY_ARRAY(c->arena, SymbolLimit, limits.at, limits.count),
                             limits.count};
      pinned.at[s].range = (Range){size, size};
      TRY(unless_refused(compile_step(c, samples, pinned, s + 1)));
    }
  }
  return NULL;
}

static Status *compile_for_inputs(const Compiling *c, const hlow_datum *inputs) {
  const Program *program = c->program;
  for (int i = 0; i < program->graph->inputs.count; i++)
    if (inputs[i].kind == HLOW_KIND_TENSOR) TRY(host_validate(&inputs[i].tensor));
  SymbolSizes sizes = {0};
  if (lower_has_varying_sizes(program->graph))
    TRY(lower_measure(c->arena, program->graph, inputs, &sizes));
  SymbolLimits limits = {0};
  for (const SymbolSize *s = sizes.at; s < sizes.at + sizes.count; s++) {
    SymbolLimit limit = {s->symbol, {s->size, s->size}};
    limit_from_options(program->graph, &program->options, *s, &limit.range);
    VEC_PUSH(c->arena, limits, limit);
  }
  if (program->model->executables.recording && limits_pad(limits))
    return compile_step(c, inputs, limits, 0);
  return compile_for(c, inputs, limits, &(Variant *){NULL});
}

// If no padded step compiles, the samples' own sizes remain.
static Status *compile_for_all_sizes(const Compiling *c) {
  const Program *program = c->program;
  const hlow_datum *samples = lower_samples(c->arena, program->graph);
  if (!samples)
    return status_new(HLOW_INVALID,
                      "the program has no sample inputs to take sizes from; give inputs");
  if (!program->may_pad || program->graph->world.size) return compile_for_inputs(c, samples);
  SymbolSizes sizes = {0};
  Ladder ladder;
  TRY(lower_measure(c->arena, program->graph, samples, &sizes));
  TRY(ladder_new(c->arena, program->graph, &program->options, sizes, &ladder));
  bool has_padded = false;
  for (int i = 0; i < ladder.count; i++) {
    Status *status = compile_step(c, samples, ladder.at[i], 0);
    has_padded |= !status && limits_pad(ladder.at[i]);
    TRY(unless_refused(status));
  }
  return has_padded ? NULL : compile_for_inputs(c, samples);
}

// ---- Whole jobs

static Status *report_on(Arena *arena, Program *program, const hlow_datum *inputs,
                         hlow_text **out) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  Compiling c = {arena, program, json_keep(arena, json_array()), json_keep(arena, json_array())};
  TRY(compile_for_inputs(&c, inputs));
  return text_produce(write_report, &c, out);
}

Status *program_compile(Program *program, const hlow_datum *inputs, hlow_text **out) {
  TRY(engine_lock(program->engine, &program->model->turn));
  Arena *arena = arena_new();
  Status *status = arena ? report_on(arena, program, inputs, out) : status_out_of_memory();
  arena_free(arena);
  pthread_mutex_unlock(&program->model->turn);
  return status;
}

// An entry that cannot run is saved all the same, and says why to whoever asks for it.
static Status *record(Arena *arena, Model *model, const hlow_datum *inputs, const char *path,
                      hlow_text **out) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  BlobList blobs = {{model->arena}};
  model->executables.recording = &blobs;
  json_t *limits = json_keep(arena, json_array());
  Compiling c = {arena, .executables = json_keep(arena, json_array())};
  for (int e = 0; e < entry_count(model->graph); e++) {
    c.program = &model->programs[e];
    if (json_array_append_new(limits, c.limits = json_array())) return status_out_of_memory();
    if (!c.program->graph) continue;
    Status *status = inputs && !e ? compile_for_inputs(&c, inputs) : compile_for_all_sizes(&c);
    TRY(e ? status_prefix(status, "program %s", model->graph->entries.at[e].name) : status);
  }
  TRY(state_note_zeros(model));
  blobs.names.arena = arena;
  TRY(blobs_save(&blobs, json_keep(arena, stored_facts(model, limits)), path));
  return out ? text_produce(write_report, &c, out) : NULL;
}

Status *program_compile_into(const Program *like, const Graph *graph, const hlow_datum *inputs,
                             const char *path, hlow_text **out) {
  hlow_program_options options = like->options;
  options.trusts_executables = options.never_compiles = options.profile = false;
  options.maps_weights = true;  // Nobody else knows of a draft.
  Model *model;
  TRY(model_new(like->engine, graph, &options, NULL, NULL, &model));
  Arena *arena = arena_new();
  Status *status = arena ? record(arena, model, inputs, path, out) : status_out_of_memory();
  arena_free(arena);
  model_release(model);
  return status;
}
