// Turns a plan into what a call needs: an executable, its ports, and its constant arguments.
#include "program/variant.h"

#include <string.h>

#include "base/os/threads.h"

static Variant *variant_in(Arena *arena) {
  if (ARENA_EXHAUSTED(arena)) {
    arena_free(arena);
    return NULL;
  }
  Variant *v = NEW(arena, Variant);
  v->arena = arena;
  v->references = 1;
  return v;
}

Variant *variant_new(void) {
  Arena *arena = arena_new();
  return arena ? variant_in(arena) : NULL;
}

void variant_release(Variant *v) {
  if (atomic_fetch_sub(&v->references, 1) > 1) return;
  executable_free(v->executable);
  arena_free(v->arena);
}

static void release(void *variant) { variant_release(variant); }

void variant_release_with(Arena *arena, Variant *v) { arena_defer(arena, release, v); }

// ---- What calls need to know once the IR is gone

// Replicas start with the same weights, so one buffer holds a weight for all of them.
static const Sharding *sharding_of(Variant *v, const Port *port) {
  bool is_common =
      v->device_count > v->partitions && (port->kind == PORT_WEIGHT || port->kind == PORT_PREPARED);
  if (!is_common && !port->sharding) return NULL;
  Sharding sharding = port->sharding ? *port->sharding : sharding_replicated(1);
  if (is_common) sharding = sharding_on_replicas(&sharding, v->device_count / v->partitions);
  return COPY_ARRAY(v->arena, Sharding, &sharding, 1);
}

static BoundPort bound_port(Variant *v, const Port *port) {
  int64_t *shape = NEW_ARRAY(v->arena, int64_t, ir_rank(port->value));
  for (int d = 0; d < ir_rank(port->value); d++) shape[d] = ir_dim(port->value, d).value;
  return (BoundPort){port->kind,
                     port->index,
                     {ir_dtype(port->value), ir_rank(port->value), shape},
                     port->dim,
                     port->checks_before,
                     port->part,
                     port->donated,
                     .dense_rank = port->dense_shape ? port->dense_shape->rank : 0,
                     .sharding = sharding_of(v, port)};
}

static const int64_t **input_strides(Arena *arena, const Graph *graph, const Lowered *lowered) {
  const int64_t **all = NEW_ARRAY(arena, const int64_t *, graph->inputs.count);
  for (int i = 0; i < graph->inputs.count; i++) {
    int rank = graph->inputs.at[i].port.rank;
    int64_t *strides = NEW_ARRAY(arena, int64_t, rank);
    bool constant = true;
    for (int d = 0; d < rank; d++) {
      constant &= size_is_constant(lowered->input_strides[i][d]);
      strides[d] = lowered->input_strides[i][d].value;
    }
    all[i] = constant ? strides : NULL;
  }
  return all;
}

Status *variant_take_plan(Variant *v, Engine *root, const Graph *graph, const Plan *plan) {
  Arena *arena = v->arena;
  const Lowered *lowered = &plan->lowered;
  const Module *module = &lowered->module;
  v->arguments.count = v->results.count = v->checks.count = v->steps.count =
      0;  // Of a plan that failed.
  v->device_count = grid_local_devices(plan->grid);
  v->partitions = plan->grid.partitions;
  TRY(engine_for_grid(root, plan->grid, &v->engine));
  for (int i = 0; i < module->arguments.count; i++)
    VEC_PUSH(arena, v->arguments, bound_port(v, &module->arguments.at[i]));
  for (int i = 0; i < module->results.count; i++)
    VEC_PUSH(arena, v->results, bound_port(v, &module->results.at[i]));
  if (v->limits.count) v->formulas = formulas_new(arena, plan);
  for (int i = 0; v->formulas && i < module->results.count; i++)
    v->results.at[i].dense_shape = v->formulas->dense_shapes[i];
  for (int i = 0; i < lowered->checks.count; i++) {
    const Check *check = &lowered->checks.at[i];
    VEC_PUSH(arena, v->checks, (Check){arena_strdup(arena, check->message), check->origin});
  }
  for (int i = 0; i < plan->steps.count; i++) VEC_PUSH(arena, v->steps, plan->steps.at[i]);
  v->clock = NEW_ARRAY(arena, int64_t, v->steps.count + 1);
  v->wants_size = lowered->wants_size;
  if (!v->wants_size)
    v->outputs = COPY_ARRAY(arena, hlow_datum, lowered->outputs, graph->outputs.count);
  if (lowered->depends_on_strides) v->input_strides = input_strides(arena, graph, lowered);
  return NULL;
}

// ---- Compiling

static int flags_of(const Variant *v) {
  return v->key.numerics.deterministic ? COMPILE_DETERMINISTIC : 0;
}

// Another tool wrote the module, and what its directory says of it is not taken on trust.
static Status *check_foreign(Variant *v, const Graph *graph) {
  hlow_tensor *types = NEW_ARRAY(v->arena, hlow_tensor, graph->outputs.count);
  for (int i = 0; i < graph->outputs.count; i++) {
    const hlow_port *port = &graph->outputs.at[i];
    types[i] = (hlow_tensor){port->dtype, port->rank, port->shape};
  }
  return executable_check_results(v->executable, types, graph->outputs.count);
}

Status *variant_compile(Variant *v, Executables *all, const Graph *graph, const Plan *plan) {
  int flags = COMPILE_COUNTED | flags_of(v);
  Found found;
  TRY(graph->foreign
          ? executables_find(all, v->engine, graph->foreign->artifact, flags, &found)
          : executables_for_module(all, v->engine, &plan->lowered.module, flags, &found));
  v->executable = found.executable;
  v->digest = found.digest;
  v->is_stored = found.is_stored;
  return graph->foreign ? check_foreign(v, graph) : NULL;
}

static Status *run_trial(const Variant *v, Executables *all, const Module *trial, bool *passed) {
  Engine *engine = engine_root(v->engine);
  Found found;
  if (engine_only_compiles(engine)) {
    *passed = true;
    if (!all->recording) return NULL;
    TRY(executables_for_module(all, engine, trial, flags_of(v), &found));
    executable_free(found.executable);
    return NULL;
  }
  Buffer **buffers = buffers_new(trial->b->arena, 2);
  hlow_tensor seed = {HLOW_UINT64, 1, (int64_t[]){2}, NULL, (uint64_t[]){1, 0}};
  TRY(buffer_upload(engine, &seed, BUFFER_COPY, &buffers[0]));
  TRY(executables_for_module(all, engine, trial, flags_of(v), &found));
  Status *status = executable_run(found.executable, &buffers[0], 1, &buffers[1], 1);
  executable_free(found.executable);
  void *verdict;
  TRY(status ? status : buffer_read_in(trial->b->arena, buffers[1], &verdict));
  *passed = *(const bool *)verdict;
  return NULL;
}

Status *variant_try_libraries(Variant *v, Executables *all, const Plan *plan, const char **fault) {
  *fault = NULL;
  for (int i = 0; !*fault && i < plan->trials.count; i++) {
    bool passed = false;
    Status *status = run_trial(v, all, &plan->trials.at[i], &passed);
    if (hlow_status_code(status) == HLOW_INTERRUPTED) return status;
    if (status) status_keep(plan->trials.at[i].b->arena, status);
    if (!passed)
      *fault = status ? status_reason(status) : "its results differ from the plain form's";
  }
  return NULL;
}

// ---- Constant arguments

typedef struct {
  Variant *v;
  Weights *weights;
  const Graph *graph;
  const bool *written;
  Ports by_address;
  Buffer **prepared;
  Arena *scratch;
} Binder;

// Gives the port a buffer that the variant owns.
static Status *upload_constant(const Binder *b, BoundPort *port, void *data, BufferMode mode) {
  hlow_tensor tensor = port->type;
  tensor.data = data;
  Buffer **holder = buffers_new(b->v->arena, 1);
  TRY(port->sharding ? buffer_spread(b->v->engine, 0, port->sharding, &tensor, mode, holder)
                     : buffer_upload(b->v->engine, &tensor, mode, holder));
  port->constant = *holder;
  return NULL;
}

static Status *bind_weight(const Binder *b, BoundPort *port) {
  if (b->written[port->index]) return NULL;
  return weights_frozen(b->weights, b->graph, port->index, b->v->engine, port->sharding,
                        &port->constant);
}

static Status *bind_prepared(const Binder *b, BoundPort *port) {
  port->constant = b->prepared[port->index];
  if (!port->sharding) return NULL;
  void *data;
  TRY(buffer_read_in(b->scratch, port->constant, &data));
  return upload_constant(b, port, data, BUFFER_BORROW);
}

static Status *bind(const Binder *b, BoundPort *port);

static Status *bind_addresses(const Binder *b, BoundPort *table) {
  void **addresses = NEW_ARRAY(b->v->arena, void *, b->by_address.count);
  for (int i = 0; i < b->by_address.count; i++) {
    BoundPort entry = {b->by_address.at[i].kind, b->by_address.at[i].index};
    TRY(bind(b, &entry));
    TRY(buffer_read_in(b->v->arena, entry.constant, &addresses[i]));
  }
  return upload_constant(b, table, (void *)addresses, BUFFER_COPY);
}

// Each call supplies the other kinds.
static Status *bind(const Binder *b, BoundPort *port) {
  static Status *(*const binders[PORT_KIND_COUNT])(const Binder *, BoundPort *) = {
      [PORT_WEIGHT] = bind_weight,
      [PORT_PREPARED] = bind_prepared,
      [PORT_ADDRESSES] = bind_addresses,
  };
  return binders[port->kind] ? binders[port->kind](b, port) : NULL;
}

Status *variant_bind_constants(Variant *v, Weights *weights, const Graph *graph,
                               const bool *written, const Plan *plan) {
  const Preparations *work = &plan->preparations;
  Order order = {graph, work, v->is_stored};
  Binder b = {v,
              weights,
              graph,
              written,
              plan->by_address,
              NEW_ARRAY(work->once.b->arena, Buffer *, work->items.count),
              work->once.b->arena};
  TRY(weights_prepare(weights, order, v->arena, b.prepared));
  if (weights->executables->recording) TRY(weights_record(weights, order, b.prepared));
  for (int i = 0; i < v->arguments.count; i++) TRY(bind(&b, &v->arguments.at[i]));
  return NULL;
}

// ---- Both at once, for a stored plan

typedef struct {
  const Variant *v;
  Executables *all;
  pthread_t thread;
  bool is_running;
  Found found;
  Status *status;
} Loader;

static void *load_executable(void *loader) {
  Loader *l = loader;
  l->status = executables_load(l->all, l->v->engine, COMPILE_COUNTED | flags_of(l->v), &l->found);
  return NULL;
}

static void await_loader(Loader *l) {
  if (l->is_running) pthread_join(l->thread, NULL);
  l->is_running = false;
}

static void release_loader(void *loader) {
  Loader *l = loader;
  await_loader(l);
  executable_free(l->found.executable);
  hlow_status_free(l->status);
}

// Verifying the weights takes about as long as loading the executable.
Status *variant_load(Variant *v, Weights *weights, const Graph *graph, const bool *written,
                     const Plan *plan) {
  Arena *scratch = plan->lowered.module.b->arena;
  Loader *l = NEW(scratch, Loader);
  *l = (Loader){v, weights->executables, .found.digest = v->digest};
  arena_defer(scratch, release_loader, l);
  l->is_running = engine_threads(v->engine) > 1 && os_start_worker(&l->thread, load_executable, l);
  if (!l->is_running) load_executable(l);
  v->is_stored = true;
  TRY(variant_bind_constants(v, weights, graph, written, plan));
  await_loader(l);
  if (l->status) return status_copy(l->status);
  if (!l->found.executable) return status_new(HLOW_INVALID, "the executable is not stored");
  v->executable = executable_retain(l->found.executable);
  return NULL;
}

// ---- Checks

Status *variant_failure(const Variant *v, const int64_t failure[2]) {
  if (failure[0] < 1 || failure[0] > v->checks.count) return NULL;
  const Check *check = &v->checks.at[failure[0] - 1];
  const char *message = check->message, *gap = strstr(message, "{}");
  if (!gap) return status_at(check->origin, HLOW_RAISED, "%s", message);
  return status_at(check->origin, HLOW_RAISED, "%.*s%jd%s", (int)(gap - message), message,
                   (intmax_t)failure[1], gap + 2);
}
