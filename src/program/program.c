// Makes and frees models, and finds the weights that their programs write to.
#include "program/program.h"

#include "base/os/threads.h"
#include "program/handlers/handlers.h"
#include "program/ranges.h"

// ---- One program

static Status *join_world(Program *program) {
  const hlow_world *world = &program->graph->world;
  program->replicas = world->size && !world->communicate ? world->size : 1;
  if (program->replicas > 1 && program->graph->foreign)
    return status_new(HLOW_UNSUPPORTED,
                      "a program from torch_xla's directory cannot have replicas");
  if (program->replicas > MOST_DEVICES)
    return status_new(HLOW_UNSUPPORTED, "a process can have at most %d replicas", MOST_DEVICES);
  if (world->communicate && engine_calls_host(program->engine))
    TRY(exchange_register(program->engine));
  return NULL;
}

static void keep_input_buckets(Arena *arena, hlow_program_options *options) {
  hlow_buckets *all =
      COPY_ARRAY(arena, hlow_buckets, options->input_buckets, options->input_bucket_count);
  for (size_t i = 0; i < options->input_bucket_count; i++) {
    all[i].input = arena_strdup(arena, all[i].input ? all[i].input : "");
    all[i].sizes = COPY_ARRAY(arena, int64_t, all[i].sizes, all[i].count);
  }
  options->input_buckets = all;
}

// Each size of an input, and each integer, gives at most one.
static int most_symbols(const Graph *graph) {
  int count = graph->inputs.count;
  for (int i = 0; i < graph->inputs.count; i++) count += graph->inputs.at[i].port.rank;
  return count;
}

static Status *survey(Program *program) {
  const Graph *graph = program->graph;
  TRY(graph_require_nodes(program->model->arena, &graph));
  program->implied_ranks = graph->world.size ? 0 : graph_world_size(graph);
  return lower_effects(graph, &program->effects);
}

static Status *start_program(Program *program) {
  Arena *arena = program->model->arena;
  const Graph *graph = program->graph;
  program->may_pad = limits_may_pad(&program->options) && lower_has_varying_sizes(graph);
  TRY(limits_check_options(graph, &program->options));
  program->symbols = NEW_ARRAY(arena, SymbolHistory, program->may_pad ? most_symbols(graph) : 0);
  program->effects = (Effects){NEW_ARRAY(arena, bool, graph->inputs.count),
                               NEW_ARRAY(arena, bool, graph->weights.count)};
  program->slots = NEW_ARRAY(arena, int, graph->weights.count);
  TRY(join_world(program));
  if (!stored_survey(program)) TRY(survey(program));
  return engine_only_compiles(program->engine) ? NULL : graph_require_values(graph);
}

// Another entry takes only the buckets of inputs whose sizes vary in it too.
static void keep_own_buckets(Arena *arena, const Graph *graph, hlow_program_options *options) {
  hlow_program_options one = *options;
  hlow_buckets *kept = NEW_ARRAY(arena, hlow_buckets, options->input_bucket_count);
  size_t count = 0;
  one.input_bucket_count = 1;
  for (size_t i = 0; i < options->input_bucket_count; i++, one.input_buckets++) {
    Status *status = limits_check_options(graph, &one);
    status_ignore(arena, status);
    if (!status) kept[count++] = *one.input_buckets;
  }
  options->input_buckets = kept;
  options->input_bucket_count = count;
}

// What is wrong with another entry matters only to those who ask for it.
static Status *note_failure(Program *program, Status *status) {
  if (!status || program->graph == program->model->graph ||
      hlow_status_code(status) == HLOW_OUT_OF_MEMORY)
    return status;
  status_keep(program->model->arena, status);
  program->failure = status;
  program->graph = NULL;
  return NULL;
}

// ---- Slots

typedef struct {
  Model *model;
  Map by_serial, by_name;  // To a slot's number.
} Slots;

static const int *find_slot(const Slots *s, const Weight *weight) {
  const int *slot = map_get(&s->by_serial, &weight->serial, sizeof weight->serial);
  return slot || entry_count(s->model->graph) == 1 ? slot
                                                   : map_get_string(&s->by_name, weight->port.name);
}

static void add_written(Slots *s, const Program *program) {
  Model *model = s->model;
  for (int i = 0; i < program->graph->weights.count; i++) {
    const Weight *weight = &program->graph->weights.at[i];
    if (!program->effects.written_weights[i]) continue;
    const int *slot = find_slot(s, weight);
    if (!slot) {
      slot = COPY_ARRAY(model->arena, int, &model->slots.count, 1);
      VEC_PUSH(model->arena, model->slots, (FirstValue){0});
    }
    *map_slot(&s->by_serial, &weight->serial, sizeof weight->serial) = (void *)slot;
    *map_slot_string(&s->by_name, weight->port.name) = (void *)slot;
  }
}

// A slot starts with the value that it has in the first program that comes here.
static Status *take_slots(Slots *s, Program *program) {
  Arena *arena = s->model->arena;
  const Graph *graph = program->graph;
  bool *is_taken = NEW_ARRAY(arena, bool, s->model->slots.count);
  for (int i = 0; i < graph->weights.count; i++) program->slots[i] = -1;
  for (int i = 0; i < graph->weights.count; i++) {
    const int *slot = find_slot(s, &graph->weights.at[i]);
    if (slot) program->slots[graph->weights.at[i].tied_to] = *slot;
  }
  for (int i = 0; i < graph->weights.count; i++) {
    const Weight *weight = &graph->weights.at[i];
    int slot = program->slots[i] = program->slots[weight->tied_to];
    if (slot < 0) continue;
    program->has_state = program->effects.written_weights[i] = true;
    if (weight->tied_to != i) continue;
    FirstValue *first = &s->model->slots.at[slot];
    if (!first->graph) *first = (FirstValue){graph, i};
    const Weight *other = &first->graph->weights.at[first->weight];
    if (!weights_alike(weight, other))
      return status_new(HLOW_INVALID,
                        "the programs cannot share %s, which is %s in one and %s in another",
                        weight->port.name, host_describe(arena, &other->port.sample->tensor),
                        host_describe(arena, &weight->port.sample->tensor));
    if (is_taken[slot])
      return status_new(
          HLOW_INVALID,
          "the programs cannot share %s, which only one of them ties to another weight",
          weight->port.name);
    is_taken[slot] = true;
  }
  return NULL;
}

static Status *find_slots(Model *model) {
  Slots slots = {model, {model->arena}, {model->arena}};
  int count = entry_count(model->graph);
  for (int e = 0; e < count; e++)
    if (model->programs[e].graph) add_written(&slots, &model->programs[e]);
  for (int i = 0; i < count; i++) {
    Program *program = &model->programs[(model->graph->entries.own + i) % count];
    if (program->graph) TRY(note_failure(program, take_slots(&slots, program)));
  }
  return NULL;
}

// ---- The model

static void release_engine(void *engine) { hlow_engine_free(engine); }

static Status *copy_graph(Model *model, Arena *arena, WeightChange *change, void *context) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  Graph *graph = entries_copy(arena, model->given);
  if (change) TRY(change(graph, context));
  model->graph = graph;
  return NULL;
}

static Status *take_graph(Model *model, WeightChange *change, void *context) {
  TRY(graph_require_finished(model->given));
  Arena *arena = arena_new();
  Status *status = arena ? copy_graph(model, arena, change, context) : status_out_of_memory();
  if (status) arena_free(arena);
  TRY(status);
  arena_defer(model->arena, graph_release, (Graph *)model->graph);
  return NULL;
}

// The arena releases things latest first, so buffers go before the memory that they borrow.
static Status *start_model(Arena *arena, Engine *engine, const Graph *graph,
                           const hlow_program_options *given, WeightChange *change, void *context,
                           Model **out) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  Model *model = NEW(arena, Model);
  *model = (Model){arena, 1, engine, graph, .turn = OS_CHECKED_MUTEX};
  TRY(take_graph(model, change, context));
  arena_defer(arena, release_engine, engine_retain(engine));
  hlow_program_options options;
  TRY(options_read(given, &options, HLOW_PROGRAM_OPTIONS_SIZE));
  options.struct_size = HLOW_PROGRAM_OPTIONS_SIZE;
  options.buckets = COPY_ARRAY(arena, int64_t, options.buckets, options.bucket_count);
  keep_input_buckets(arena, &options);
  model->executables = (Executables){arena, options.never_compiles};
  model->weights = (Weights){arena, engine, &model->executables, .maps = options.maps_weights,
                             .uploaded = {arena}};

  const Target *target = target_of(engine);
  model->programs = NEW_ARRAY(arena, Program, entry_count(graph));
  for (int e = 0; e < entry_count(graph); e++) {
    Program *program = &model->programs[e];
    *program = (Program){model,
                         engine,
                         target,
                         entry_graph(model->graph, e),
                         .options = options,
                         .lock = PTHREAD_MUTEX_INITIALIZER};
  }
  stored_open(model, &options);
  for (int e = 0; e < entry_count(graph); e++) {
    Program *program = &model->programs[e];
    if (!program->graph) continue;
    if (program->graph != model->graph) keep_own_buckets(arena, program->graph, &program->options);
    TRY(note_failure(program, start_program(program)));
  }
  TRY(find_slots(model));
  if (options.maps_weights) TRY(private_copy_map(graph->stored));
  // Weights whose prepared forms are stored may never be read.
  bool may_wait = model->weights.has_stored_forms &&
                  (options.maps_weights || engine_platform(engine)->shares_memory);
  if (!engine_only_compiles(engine) && !may_wait) TRY(graph_load_data(graph));
  if (target->register_handlers) TRY(target->register_handlers(engine));
  if (engine_calls_host(engine)) TRY(stop_register(engine));
  *out = model;
  return NULL;
}

Status *model_new(Engine *engine, const Graph *graph, const hlow_program_options *options,
                  WeightChange *change, void *context, Model **out) {
  *out = NULL;
  TRY(engine_check_process());
  Arena *arena = arena_new();
  Status *status = arena ? start_model(arena, engine, graph, options, change, context, out)
                         : status_out_of_memory();
  if (status) arena_free(arena);
  return status;
}

Model *model_retain(Model *model) {
  model->references++;
  return model;
}

void model_release(Model *model) {
  if (!model || --model->references) return;
  for (Program *program = model->programs; program < model->programs + entry_count(model->graph);
       program++) {
    outcomes_finish_all(program, model->engine);
    for (Variant *v = program->variants, *next; v; v = next) {
      next = v->next;
      variant_release(v);
    }
    pthread_mutex_destroy(&program->lock);
  }
  weights_free_unused();
  pthread_mutex_destroy(&model->turn);
  arena_free(model->arena);
}

// Calls only reorder the variants, and the turn keeps any from being dropped.
static Status *inherit(Model *model, Model *earlier) {
  if (ARENA_EXHAUSTED(model->arena)) return status_out_of_memory();
  for (int e = 0; e < entry_count(model->graph); e++) {
    Program *program = &earlier->programs[e];
    KnownExecutable known[MOST_VARIANTS];
    int count = 0;
    pthread_mutex_lock(&program->lock);
    for (const Variant *v = program->variants; v; v = v->next)
      if (v->executable) known[count++] = (KnownExecutable){v->digest, v->executable};
    pthread_mutex_unlock(&program->lock);
    while (count--) executables_keep(&model->executables, known[count]);
  }
  const Executables *older = &earlier->executables;
  for (int i = 0; i < older->known.count && model->executables.known.count < MOST_VARIANTS; i++)
    executables_keep(&model->executables, older->known.at[i]);
  return NULL;
}

Status *model_inherit(Model *model, Model *earlier) {
  TRY(engine_lock(earlier->engine, &earlier->turn));
  Status *status = inherit(model, earlier);
  pthread_mutex_unlock(&earlier->turn);
  return status;
}

bool program_is_in_lockstep(const Program *program) {
  const hlow_world *world = &program->graph->world;
  return world->size && !(world->communicate && engine_calls_host(program->engine));
}
