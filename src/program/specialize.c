// Finds the variant for a call, or builds it.
#include "base/denormals.h"
#include "program/handlers/handlers.h"
#include "program/program.h"
#include "program/resident.h"

static void report(const Program *program, const char *step) {
  if (program->options.progress) program->options.progress(program->options.progress_context, step);
}

static void describe_residents(Arena *arena, int count, hlow_buffer *const *buffers,
                               PlanRequest *request) {
  bool *resident = NEW_ARRAY(arena, bool, count);
  const Sharding **shardings = NEW_ARRAY(arena, const Sharding *, count);
  for (int i = 0; i < count; i++) {
    resident[i] = buffers[i];
    if (buffers[i]) shardings[i] = buffer_sharding(buffers[i]->held);
  }
  request->resident_inputs = resident;
  request->input_shardings = shardings;
}

static bool has_shards(const Program *program, const CallKind *kind) {
  for (int i = 0; kind->buffers && i < program->graph->inputs.count; i++)
    if (kind->buffers[i] && buffer_sharding(kind->buffers[i]->held)) return true;
  return false;
}

// What is compiled ahead serves callers who can interrupt it, and those who cannot.
static bool loops_can_stop(const Program *program) {
  const Executables *all = &program->model->executables;
  return engine_calls_host(program->engine) &&
         (engine_is_interruptible(program->engine) || all->recording || all->stored);
}

static PlanRequest request_for(Arena *arena, const Program *program, const CallKind *kind) {
  Request lowering = {
      .inputs = kind->limits.count ? NULL : kind->inputs,
      .to_run = true,
      .written_weights = program->effects.written_weights,
      .known_sizes = (const int64_t *)kind->key.sizes.data,
      .known_size_count = (int)(kind->key.sizes.size / sizeof(int64_t)),
      .limits = kind->limits,
      // Ranks must all run the same program, and hear of each other's failures.
      .has_conditions =
          kind->limits.count && !program_is_in_lockstep(program) && !has_shards(program, kind),
      .loops_can_stop = loops_can_stop(program),
      .plugin_communicates = !engine_calls_host(program->engine),
      .is_handled = handler_exists,
      // With no outputs to show how far it got, a tracer runs the steps again.
      .keeps_early_writes = !kind->buffers,
  };
  PlanRequest request = {lowering,
                         kind->limits.count ? SIZES_PADDED : SIZES_FIXED,
                         .replicas = program->replicas,
                         .written_inputs = program->effects.written_inputs,
                         .flushes_denormals = kind->key.flushes_denormals,
                         .profile = program->options.profile,
                         .numerics = kind->key.numerics};
  if (kind->buffers)
    describe_residents(arena, program->graph->inputs.count, kind->buffers, &request);
  return request;
}

static Status *plan_guarded(const Program *program, const CallKind *kind, Draft *draft) {
  if (ARENA_EXHAUSTED(draft->arena)) return status_out_of_memory();
  PlanRequest request = request_for(draft->arena, program, kind);
  return plan_new(draft->arena, program->graph, &request, program->target, &draft->plan);
}

static void release_draft(void *draft) { arena_free(((Draft *)draft)->arena); }

Status *program_draft(const Program *program, const CallKind *kind, Arena *owner, Draft **out) {
  Draft *draft = *out = NEW(owner, Draft);
  arena_defer(owner, release_draft, draft);
  if (!(draft->arena = arena_new())) arena_give_up(owner);
  int64_t start = clock_nanoseconds();
  uint64_t control = denormals_flush(false);  // As in program_make_variant.
  Status *status = plan_guarded(program, kind, draft);
  set_float_control(control);
  draft->nanoseconds = clock_nanoseconds() - start;
  arena_share_escape(draft->arena, owner);
  if (hlow_status_code(status) != HLOW_OUT_OF_MEMORY) return status;
  hlow_status_free(status);
  arena_give_up(owner);
}

static Bytes copy_bytes(Arena *arena, Bytes bytes) {
  return (Bytes){arena_copy(arena, bytes.data, bytes.size, 1), bytes.size};
}

static Status *plan_and_compile(Program *program, const PlanRequest *request, const Draft *draft,
                                Arena *scratch, Variant *v, Plan *plan,
                                const char **library_fault) {
  report(program, "lowering");
  int64_t start = clock_nanoseconds() - (draft ? draft->nanoseconds : 0);
  if (draft)
    *plan = draft->plan;
  else
    TRY(plan_new(scratch, program->graph, request, program->target, plan));
  TRY(variant_take_plan(v, program->engine, program->graph, plan));
  engine_account(program->engine, WORK_LOWER, 1, start);
  if (!v->results.count) return NULL;
  report(program, "compiling");
  TRY(variant_try_libraries(v, &program->model->executables, plan, library_fault));
  if (*library_fault) return NULL;
  Status *status = variant_compile(v, &program->model->executables, program->graph, plan);
  if (hlow_status_code(status) != HLOW_ENGINE || !plan->trials.count) return status;
  status_keep(scratch, status);
  *library_fault = status_reason(status);
  return NULL;
}

static void keep_key(Variant *v, const CallKind *kind) {
  v->key = kind->key;
  v->key.inputs = copy_bytes(v->arena, kind->key.inputs);
  v->key.limits = copy_bytes(v->arena, kind->key.limits);
  v->key.places = copy_bytes(v->arena, kind->key.places);
  v->limits = (SymbolLimits){COPY_ARRAY(v->arena, SymbolLimit, kind->limits.at, kind->limits.count),
                             kind->limits.count};
  v->key.sizes = copy_bytes(v->arena, kind->key.sizes);
}

Status *program_compile_variant(Program *program, const CallKind *kind, Arena *scratch, Variant *v,
                                Plan *plan) {
  keep_key(v, kind);
  PlanRequest request = request_for(scratch, program, kind);
  const char *fault = NULL;
  TRY(plan_and_compile(program, &request, kind->draft, scratch, v, plan, &fault));
  if (!fault) return NULL;
  const hlow_program_options *options = &program->options;
  if (options->recompiling)
    options->recompiling(
        options->progress_context,
        arena_printf(scratch, "a fused kernel of the device's is left out: %s", fault));
  request.without_libraries = true;
  return plan_and_compile(program, &request, NULL, scratch, v, plan, &fault);
}

static Status *build(Program *program, const CallKind *kind, Arena *scratch, Variant *v,
                     void *context) {
  (void)context;
  if (engine_only_compiles(program->engine)) return engine_require_device(program->engine);
  v->key = kind->key;
  explain_variant(program, kind, v);
  Plan plan;
  TRY(program_compile_variant(program, kind, scratch, v, &plan));
  if (!v->executable) return NULL;
  // The compiler's memory has been given back before the weights take theirs.
  report(program, "preparing weights");
  return variant_bind_constants(v, &program->model->weights, program->graph,
                                program->effects.written_weights, &plan);
}

static Status *load(Program *program, const CallKind *kind, Arena *scratch, Variant *v,
                    void *context) {
  (void)context;
  keep_key(v, kind);
  TRY(stored_plan_load(program, kind, scratch, v));
  explain_variant(program, kind, v);
  return NULL;
}

static Status *make_guarded(Program *program, const CallKind *kind, Arena *scratch, Variant *v,
                            VariantMaker *make, void *context) {
  if (ARENA_EXHAUSTED(program->model->arena)) return status_out_of_memory();
  if (ARENA_EXHAUSTED(scratch)) return status_out_of_memory();
  if (ARENA_EXHAUSTED(v->arena)) return status_out_of_memory();
  return make(program, kind, scratch, v, context);
}

Status *program_make_variant(Program *program, const CallKind *kind, VariantMaker *make,
                             void *context, Variant **out) {
  Arena *scratch = kind->draft ? kind->draft->arena : arena_new();
  if (kind->draft) kind->draft->arena = NULL;
  Variant *v = variant_new();
  // Packed weights and the cache's entries outlive this call, and so must not depend on its mode.
  uint64_t control = denormals_flush(false);
  Status *status = v && scratch ? make_guarded(program, kind, scratch, v, make, context)
                                : status_out_of_memory();
  set_float_control(control);
  arena_free(scratch);
  if (status && v) variant_release(v);
  if (status) weights_free_unused();
  *out = status ? NULL : v;
  return status;
}

// Whatever is wrong with a stored plan, lowering mends it or finds it again.
static Status *load_or_build(Program *program, const CallKind *kind, Variant **out) {
  if (!kind->draft && stored_plans_apply(program)) {
    Status *status = program_make_variant(program, kind, load, NULL, out);
    if (!status || hlow_status_code(status) == HLOW_OUT_OF_MEMORY) return status;
    hlow_status_free(status);
  }
  return program_make_variant(program, kind, build, NULL, out);
}

Variant *program_find(Program *program, const VariantKey *key) {
  pthread_mutex_lock(&program->lock);
  Variant *v = recent_find(&program->variants, key);
  pthread_mutex_unlock(&program->lock);
  return v;
}

static Status *find_or_build(Program *program, const CallKind *kind, Variant **out) {
  if ((*out = program_find(program, &kind->key))) return NULL;
  TRY(load_or_build(program, kind, out));
  pthread_mutex_lock(&program->lock);
  Variant *oldest = recent_add(&program->variants, *out);
  pthread_mutex_unlock(&program->lock);
  if (!oldest) return NULL;
  variant_release(oldest);
  weights_free_unused();
  return NULL;
}

Status *program_variant(Program *program, const CallKind *kind, Variant **out) {
  if ((*out = program_find(program, &kind->key))) return NULL;
  // Another thread may build it while this one waits.
  TRY(engine_lock(program->engine, &program->model->turn));
  Status *status = find_or_build(program, kind, out);
  pthread_mutex_unlock(&program->model->turn);
  return status;
}
