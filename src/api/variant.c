// Compiles a program for one kind of call, and keeps the most recent ones.
#include <string.h>

#include "api/program.h"
#include "base/denormals.h"
#include "cpu/cpu.h"
#include "graph/custom.h"

enum { MOST_VARIANTS = 64 };

void variant_release(Variant *variant) {
  if (atomic_fetch_sub(&variant->references, 1) > 1) return;
  if (variant->executable) executable_free(variant->executable);
  arena_free(variant->arena);
}

// ---- What calls need to know once the IR is gone

// Replicas start with the same weights.
static const Sharding *sharding_of(Variant *v, const Port *port) {
  if (port->sharding) return COPY_ARRAY(v->arena, Sharding, port->sharding, 1);
  if (v->device_count == 1 || (port->kind != PORT_WEIGHT && port->kind != PORT_PREPARED))
    return NULL;
  Sharding everywhere = sharding_replicated(v->device_count);
  return COPY_ARRAY(v->arena, Sharding, &everywhere, 1);
}

static Slot slot_of(Variant *v, const Port *port) {
  int64_t *shape = NEW_ARRAY(v->arena, int64_t, ir_rank(port->value));
  for (int d = 0; d < ir_rank(port->value); d++) shape[d] = ir_dim(port->value, d).value;
  return (Slot){port->kind,
                port->index,
                {ir_dtype(port->value), ir_rank(port->value), shape},
                port->dim,
                .sharding = sharding_of(v, port)};
}

static void keep_description(Variant *v, const Graph *graph, const Lowered *lowered) {
  Arena *arena = v->arena;
  const Module *module = &lowered->module;
  for (int i = 0; i < module->arguments.count; i++)
    VEC_PUSH(arena, v->arguments, slot_of(v, &module->arguments.at[i]));
  for (int i = 0; i < module->results.count; i++)
    VEC_PUSH(arena, v->results, slot_of(v, &module->results.at[i]));
  for (int i = 0; i < lowered->checks.count; i++) {
    const Check *check = &lowered->checks.at[i];
    VEC_PUSH(arena, v->checks, (Check){arena_strdup(arena, check->message), check->origin});
  }
  v->wants_size = lowered->wants_size;
  if (!v->wants_size)
    v->outputs = COPY_ARRAY(arena, hlow_datum, lowered->outputs, graph->outputs.count);
  if (!lowered->depends_on_strides) return;
  v->input_strides = NEW_ARRAY(arena, const int64_t *, graph->inputs.count);
  for (int i = 0; i < graph->inputs.count; i++) {
    int rank = graph->inputs.at[i].port.rank;
    int64_t *strides = NEW_ARRAY(arena, int64_t, rank);
    bool constant = true;
    for (int d = 0; d < rank; d++) {
      constant &= size_is_constant(lowered->input_strides[i][d]);
      strides[d] = lowered->input_strides[i][d].value;
    }
    v->input_strides[i] = constant ? strides : NULL;
  }
}

// ---- Compiling

static bool calls_handlers(const Graph *graph) {
  for (const CustomOp *op = graph->custom_ops; op; op = op->next)
    if (!op->how.decompose && handler_exists(op->how.target)) return true;
  return false;
}

// When a handler fails, the plugin drops whatever it was given. So such programs keep their state.
static Status *donate_written(const Program *program, hlow_buffer *const *buffers, Module *module) {
  bool donates = !calls_handlers(program->graph);
  for (int r = 0; r < module->results.count; r++) {
    const Port *result = &module->results.at[r];
    bool unforeseen =
        result->kind == PORT_WEIGHT
            ? !program->effects.written_weights[result->index]
            : result->kind == PORT_INPUT && !program->effects.written_inputs[result->index];
    if (unforeseen)
      return status_new(HLOW_UNSUPPORTED,
                        "the program writes to an input or a weight only at some sizes");
    bool stays = result->kind == PORT_WEIGHT ||
                 (result->kind == PORT_INPUT && buffers && buffers[result->index]);
    for (int i = 0; donates && stays && i < module->arguments.count; i++) {
      Port *argument = &module->arguments.at[i];
      argument->donated |= argument->kind == result->kind && argument->index == result->index;
    }
  }
  return NULL;
}

// Sizes that depend on data are padded, so that one executable serves all their values. Where that
// is impossible or wasteful, the program stops to read each one instead.
static Status *lower_to_static(const Program *program, Request request, Arena *scratch,
                               Lowered *out) {
  request.data_symbols = !request.known_size_count;
  request.loops_can_stop = stop_is_possible(program->engine);
  request.fast_float64 = request.fast_loops = engine_is_host(program->engine);
  request.plugin_communicates = !engine_is_host(program->engine);
  // Our kernels and the libraries of accelerators have no int32 products, and XLA's are slow.
  request.float_sums = program->uses_kernels || !engine_is_host(program->engine);
  Status *status = lower(scratch, program->graph, &request, out);
  if (out->has_data_symbols) {
    bool pads =
        !status && !out->wants_size && (program->pads || pass_bound_is_affordable(&out->module));
    if (pads) pass_bound(&out->module);
    if (pads && !out->module.b->status) return NULL;
    hlow_status_free(status);
    request.data_symbols = false;
    status = lower(scratch, program->graph, &request, out);
  }
  if (!status && program->pads) pass_bound(&out->module);
  return status;
}

// A buffer that is sharded makes the program so, whether or not it has marks of its own.
static Status *choose_devices(const Program *program, hlow_buffer *const *buffers, Module *module,
                              Variant *v) {
  for (int i = 0; buffers && i < module->arguments.count; i++) {
    Port *port = &module->arguments.at[i];
    if (port->kind == PORT_INPUT && buffers[port->index])
      port->sharding = buffer_sharding(buffers[port->index]->held);
  }
  pass_partition(module);
  TRY(ir_take_status(module->b));
  Grid grid = {program->replicas, module->meshes.count ? module->meshes.at[0]->device_count : 1};
  if (grid.replicas > 1 && grid.partitions > 1)
    return status_new(HLOW_UNSUPPORTED, "a program that is sharded cannot also have replicas");
  for (int i = 0; grid.partitions > 1 && i < module->arguments.count; i++)
    if (module->arguments.at[i].kind == PORT_EXCHANGE)
      return status_new(HLOW_UNSUPPORTED, "one program cannot have both sharding and collectives");
  if (module->replicas > grid.replicas) grid = (Grid){module->replicas, 1, true};
  module->replicas = grid.replicas;
  v->device_count = grid_local_devices(grid);
  return engine_for_grid(program->engine, grid, &v->engine);
}

// Leaves any other kind of argument alone.
static Status *find_constant(Program *program, Buffer **prepared, const Variant *v, Slot *slot) {
  if (slot->kind == PORT_PREPARED) {
    slot->constant = prepared[slot->index];
    return weight_share(v->engine, slot, v->arena, &slot->constant);
  }
  bool frozen = slot->kind == PORT_WEIGHT && !program->effects.written_weights[slot->index];
  return frozen ? weight_frozen(program, v->engine, slot, &slot->constant) : NULL;
}

static Status *fill_addresses(Program *program, Buffer **prepared, Ports entries, const Variant *v,
                              Slot *table) {
  void **addresses = NEW_ARRAY(v->arena, void *, entries.count);
  for (int i = 0; i < entries.count; i++) {
    Slot entry = {entries.at[i].kind, entries.at[i].index};
    TRY(find_constant(program, prepared, v, &entry));
    TRY(buffer_read(entry.constant, &addresses[i]));
  }
  hlow_tensor tensor = table->type;
  tensor.data = (void *)addresses;
  Buffer **holder = buffers_new(v->arena, 1);
  TRY(buffer_upload(v->engine, &tensor, BUFFER_COPY, holder));
  table->constant = *holder;
  return NULL;
}

static Status *prepare_constants(Program *program, const Preparations *work, Ports by_address,
                                 Variant *v) {
  Buffer **prepared = NEW_ARRAY(work->once.b->arena, Buffer *, work->items.count);
  TRY(weights_prepare(program, work, v->arena, prepared));
  for (Slot *slot = v->arguments.at; slot < v->arguments.at + v->arguments.count; slot++)
    TRY(slot->kind == PORT_ADDRESSES ? fill_addresses(program, prepared, by_address, v, slot)
                                     : find_constant(program, prepared, v, slot));
  return NULL;
}

static Status *build(Program *program, const CallKind *kind, Arena *scratch, Variant *v) {
  v->flushes_denormals = kind->flushes_denormals;
  explain_variant(program, &kind->request, v);
  program_report(program, "lowering");
  int64_t start = clock_nanoseconds();
  Lowered lowered;
  TRY(lower_to_static(program, kind->request, scratch, &lowered));
  Module *module = &lowered.module;
  TRY(choose_devices(program, kind->buffers, module, v));
  // XLA cannot partition a kernel's call or work done ahead, and would gather their operands.
  bool is_sharded = module->meshes.count;
  if (program->uses_kernels && !is_sharded) cpu_rewrite(module);
  pass_expand(module);
  pass_split_long_dots(module);
  if (engine_is_host(program->engine)) cpu_denormals(module, kind->flushes_denormals);
  pass_protect(module, engine_fuses_products(program->engine));
  pass_cap_fusions(module);
  Preparations work = is_sharded ? (Preparations){{module->b}} : pass_split_preparation(module);
  bool has_addresses = program->uses_kernels && v->device_count == 1;
  Ports by_address = has_addresses ? cpu_pass_by_address(module) : (Ports){0};
  pass_prune_arguments(module);
  if (program->options.profile) TRY(profile_add(program, module, v));
  TRY(ir_take_status(module->b));
  TRY(donate_written(program, kind->buffers, module));
  keep_description(v, program->graph, &lowered);
  engine_account(program->engine, WORK_LOWER, 1, start);
  if (!module->results.count) return NULL;

  // The compiler's memory is given back before the weights take theirs.
  program_report(program, "compiling");
  TRY(program->graph->foreign ? foreign_compile(program, module, &v->executable)
                              : compile_module(v->engine, module, true, &v->executable));
  program_report(program, "preparing weights");
  return prepare_constants(program, &work, by_address, v);
}

static Status *build_guarded(Program *program, const CallKind *kind, Arena *scratch, Variant *v) {
  if (ARENA_EXHAUSTED(program->arena)) return status_out_of_memory();
  if (ARENA_EXHAUSTED(scratch)) return status_out_of_memory();
  if (ARENA_EXHAUSTED(v->arena)) return status_out_of_memory();
  v->key = (Bytes){arena_copy(v->arena, kind->key.data, kind->key.size, 1), kind->key.size};
  return build(program, kind, scratch, v);
}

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

static Status *compile(Program *program, const CallKind *kind, Variant **out) {
  Arena *scratch = arena_new(), *arena = arena_new();
  Variant *v = arena ? variant_in(arena) : NULL;
  // Packed weights and the cache's entries outlive this call, and so must not depend on its mode.
  uint64_t control = denormals_flush(false);
  Status *status = v && scratch ? build_guarded(program, kind, scratch, v) : status_out_of_memory();
  set_float_control(control);
  arena_free(scratch);
  if (status && v) variant_release(v);
  *out = status ? NULL : v;
  return status;
}

// ---- The variants that a program keeps

static bool has_key(const Variant *v, Bytes key) {
  return v->key.size == key.size && (!key.size || !memcmp(v->key.data, key.data, key.size));
}

// Moves it to the front, and gives a new reference.
static Variant *find(Program *program, Bytes key) {
  pthread_mutex_lock(&program->lock);
  Variant **link = &program->variants, *v;
  while ((v = *link) && !has_key(v, key)) link = &v->next;
  if (v) {
    *link = v->next;
    v->next = program->variants;
    program->variants = v;
    atomic_fetch_add(&v->references, 1);
  }
  pthread_mutex_unlock(&program->lock);
  return v;
}

// It takes the place of the oldest if there are too many.
static void keep(Program *program, Variant *v) {
  atomic_fetch_add(&v->references, 1);
  pthread_mutex_lock(&program->lock);
  v->next = program->variants;
  program->variants = v;
  Variant **link = &program->variants;
  for (int count = 0; *link && count < MOST_VARIANTS; count++) link = &(*link)->next;
  Variant *oldest = *link;
  *link = NULL;
  pthread_mutex_unlock(&program->lock);
  if (oldest) variant_release(oldest);
}

static Status *find_or_compile(Program *program, const CallKind *kind, Variant **out) {
  if ((*out = find(program, kind->key))) return NULL;
  Status *status = compile(program, kind, out);
  if (*out) keep(program, *out);
  return status;
}

Status *variant_acquire(Program *program, const CallKind *kind, Variant **out) {
  if (program->has_state) return find_or_compile(program, kind, out);
  if ((*out = find(program, kind->key))) return NULL;
  // Another thread may compile it while this one waits.
  TRY(engine_lock(program->engine, &program->turn));
  Status *status = find_or_compile(program, kind, out);
  pthread_mutex_unlock(&program->turn);
  return status;
}
