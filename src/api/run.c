// One call of a program: finds its variant, executes it and delivers the results.
#include "api/run.h"

#include <string.h>

#include "base/denormals.h"
#include "ir/exchange.h"

// ---- Delivering results

static Status *failure_of(Run *run, const Variant *v, const int64_t failure[2]) {
  if (failure[0] < 1 || failure[0] > v->checks.count) return NULL;
  const Check *check = &v->checks.at[failure[0] - 1];
  const char *message = check->message, *gap = strstr(message, "{}");
  run->peer_failed = !strcmp(message, PEER_FAILED);
  if (run->peer_failed && run->exchange) return exchange_failure(run->exchange, check->origin);
  if (!strcmp(message, HANDLER_FAILED)) return handler_failure(failure[1], check->origin);
  if (gap)
    message = arena_printf(run->arena, "%.*s%jd%s", (int)(gap - message), message,
                           (intmax_t)failure[1], gap + 2);
  return status_at(check->origin, HLOW_RAISED, "%s", message);
}

static Status *crop_output(Run *run, int index, const int64_t *shape) {
  hlow_result *padded = run->kept ? NULL : run->outputs[index];
  if (run->kept ? !run->kept[index] : !padded) return NULL;  // Delivering it failed.
  const hlow_tensor *whole =
      padded ? &hlow_result_datum(padded)->tensor : &run->kept[index]->padded;
  bool is_whole = true;
  for (int d = 0; d < whole->rank; d++) {
    if (shape[d] < 0 || shape[d] > whole->shape[d])
      return status_new(HLOW_RAISED, "these inputs give output %d a size of %jd", index,
                        (intmax_t)shape[d]);
    is_whole &= shape[d] == whole->shape[d];
    if (!padded) run->kept[index]->shape[d] = shape[d];
  }
  if (is_whole || !padded) return NULL;
  hlow_datum corner = {HLOW_KIND_TENSOR, .tensor = padding_remove(run->arena, whole, shape)};
  TRY(result_copy(&corner, &run->outputs[index]));
  hlow_result_free(padded);
  return NULL;
}

// Sets `*result` to NULL if it keeps the buffer.
static Status *deliver(Run *run, const Variant *v, const Slot *slot, Buffer **result) {
  Buffer *buffer = *result;
  if (slot->kind == PORT_OUTPUT) {
    *result = NULL;
    if (run->kept)
      return resident_new(run->program->engine, buffer, &slot->type, &run->kept[slot->index]);
    return result_from_buffer(buffer, v->outputs[slot->index].kind, &slot->type,
                              &run->outputs[slot->index]);
  }
  if (!buffer) return NULL;
  hlow_tensor tensor = slot->type;
  TRY(buffer_read(buffer, &tensor.data));
  if (slot->kind == PORT_CLOCK) profile_record(run->program, v->profile, tensor.data);
  if (slot->kind == PORT_FAILURE) return failure_of(run, v, tensor.data);
  if (slot->kind == PORT_EXTENT) return crop_output(run, slot->index, tensor.data);
  if (slot->kind == PORT_INPUT) {
    const hlow_tensor *input = &run->inputs[slot->index].tensor;
    tensor = padding_remove(run->arena, &tensor, input->shape);
    host_copy(input, &tensor);
  }
  if (slot->kind == PORT_SIZE) {
    int64_t size = int_load(HLOW_INT64, tensor.data);
    VEC_PUSH(run->arena, run->sizes, size);
    KEY_ADD(run, size);
  }
  return NULL;
}

// Takes `*result` if it replaces an argument that was donated. It is NULL if the run failed,
// which may have been before the plugin took that argument.
static void keep_state(Run *run, const Slot *slot, Buffer **result) {
  Program *program = run->program;
  if (slot->kind == PORT_WEIGHT && !run->replica) {
    if (!*result && buffer_is_intact(program->weights[slot->index])) return;
    program->lost_state |= !*result;
    buffer_free(program->weights[slot->index]);
    program->weights[slot->index] = *result;
    *result = NULL;
  } else if (slot->kind == PORT_INPUT && input_buffer(run, slot->index)) {
    if (!*result && buffer_is_intact(run->buffers[slot->index]->held)) return;
    resident_replace(run->buffers[slot->index], *result, &slot->type);
    *result = NULL;
  }
}

static void release_status(void *slot) { hlow_status_free(*(Status **)slot); }

// A place for an error while work goes on that may take the arena's jump.
static Status **status_slot(Arena *arena) {
  Status **slot = NEW(arena, Status *);
  arena_defer(arena, release_status, slot);
  return slot;
}

// A failed check is the cause of whatever else is wrong, and outputs are delivered in spite of it.
static void deliver_all(Run *run, const Variant *v, Buffer **results, Status **status) {
  for (int i = 0; i < v->results.count; i++) {
    Status *problem = deliver(run, v, &v->results.at[i], &results[i]);
    bool replaces = problem && (!*status || v->results.at[i].kind == PORT_FAILURE);
    hlow_status_free(replaces ? *status : problem);
    if (replaces) *status = problem;
  }
}

static Status *of_replica(const Run *run, Status *status) {
  return run->program->replicas > 1 ? status_prefix(status, "replica %d", run->replica) : status;
}

// The error is that of the first replica that has one of its own.
static Status *deliver_to_replicas(Run *runs, const Variant *v, Buffer **results) {
  const Run *blamed = runs;
  Status **first = status_slot(runs->arena);
  deliver_all(runs, v, results, first);
  for (Run *run = runs + 1; run < runs + runs->program->replicas; run++) {
    Status **problem = status_slot(run->arena);
    deliver_all(run, v, results + (size_t)run->replica * v->results.count, problem);
    if (!*problem || (*first && (!blamed->peer_failed || run->peer_failed))) continue;
    first = problem;
    blamed = run;
  }
  Status *status = *first;
  *first = NULL;
  return of_replica(blamed, status);
}

// ---- Executing. Each array has a row for each device. What has a sharding is one buffer, which
// belongs to the first row. Without one, each device is a replica that has its own.

static Status *gather_arguments(Run *runs, const Variant *v, Buffer **arguments) {
  size_t count = v->arguments.count;
  Buffer **temporaries = buffers_new(runs->arena, v->device_count * v->arguments.count);
  for (size_t i = 0; i < count; i++) {
    const Slot *slot = &v->arguments.at[i];
    Buffer *whole = NULL;
    for (int d = 0; d < v->device_count; d++) {
      if (!d || !slot->sharding)
        TRY(run_argument(&runs[d], v, slot, &temporaries[d * count + i], &whole));
      arguments[d * count + i] = buffer_part(whole, d);
    }
  }
  return NULL;
}

static Status *join_results(const Variant *v, Buffer **results) {
  size_t count = v->results.count;
  for (size_t i = 0; i < count; i++) {
    const Slot *slot = &v->results.at[i];
    Buffer *parts[MOST_DEVICES];
    for (int d = 0; slot->sharding && d < v->device_count; d++) {
      parts[d] = results[d * count + i];
      results[d * count + i] = NULL;
    }
    if (slot->sharding) TRY(buffer_join(slot->sharding, &slot->type, parts, &results[i]));
  }
  return NULL;
}

static Status *execute(Run *runs, const Variant *v) {
  int total = v->device_count * v->results.count;
  Buffer **arguments =
      NEW_ARRAY(runs->arena, Buffer *, (size_t)v->device_count * v->arguments.count);
  TRY(gather_arguments(runs, v, arguments));
  Buffer **results = buffers_new(runs->arena, total);
  Status *status = executable_run_until(v->executable, arguments, v->arguments.count, results,
                                        v->results.count, runs->stop);
  if (!status && v->device_count > 1) status = join_results(v, results);
  for (int i = 0; status && i < total; i++) {
    buffer_free(results[i]);
    results[i] = NULL;
  }
  // New state first, as nothing may come between the plugin's taking it and our having it back.
  for (int r = 0, at = 0; r < runs->program->replicas; r++)
    for (int i = 0; i < v->results.count; i++)
      keep_state(&runs[r], &v->results.at[i], &results[at++]);
  return stop_verdict(runs, status ? status : deliver_to_replicas(runs, v, results));
}

// ---- The call

static void release_variant(void *variant) { variant_release(variant); }

static void draw_seeds(Run *runs) {
  Program *program = runs->program;
  pthread_mutex_lock(&program->lock);
  for (int r = 0; r < program->replicas; r++, program->draws++)
    runs[r].seed[0] = hash_bytes(program->seed, &program->draws, sizeof program->draws);
  pthread_mutex_unlock(&program->lock);
}

static Status *acquire(Run *run, Variant **out) {
  Program *program = run->program;
  Request request = {program->pads ? NULL : run->inputs, true, program->effects.written_weights,
                     run->sizes.at, run->sizes.count, run->limits, .is_handled = handler_exists,
                     // With no outputs to show how far it got, a tracer runs the steps again.
                     .keeps_early_writes = !run->buffers};
  CallKind kind = {{run->key.data, run->key.size}, request, run->buffers, denormals_are_flushed()};
  TRY(variant_acquire(program, &kind, out));
  arena_defer(run->arena, release_variant, *out);
  return NULL;
}

static Status *deliver_constant(Run *run, const hlow_datum *datum, int index) {
  if (!run->kept) return run->outputs[index] ? NULL : result_copy(datum, &run->outputs[index]);
  if (run->kept[index] || datum->kind == HLOW_KIND_NONE || datum->kind == HLOW_KIND_STRING)
    return NULL;
  hlow_tensor number = {dtype_of_kind(datum->kind), .data = (void *)&datum->integer};
  return hlow_buffer_new(run->program->engine, &number, &run->kept[index]);
}

static Status *require_one_variant(const Run *runs) {
  for (const Run *run = runs + 1; run < runs + runs->program->replicas; run++) {
    const Text *key = &run->key;
    if (key->size == runs->key.size &&
        (!key->size || !memcmp(key->data, runs->key.data, key->size)))
      continue;
    return status_new(HLOW_INVALID,
                      "replicas run one executable, but replicas 0 and %d differ in %s",
                      run->replica,
                      run->sizes.count ? "a size or a condition that depends on data"
                                       : "their inputs' dtypes, shapes or integers");
  }
  return NULL;
}

static Status *call(Run *runs) {
  const Program *program = runs->program;
  Run *end = runs + program->replicas;
  TRY(program_require_state(program));
  for (Run *run = runs; run < end; run++) TRY(of_replica(run, run_take_inputs(run)));
  draw_seeds(runs);
  Variant *v;
  do {
    TRY(require_one_variant(runs));
    TRY(acquire(runs, &v));
    TRY(run_check_memory(runs, v));
    if (v->executable) TRY(execute(runs, v));
  } while (v->wants_size);
  for (Run *run = runs; run < end; run++)
    for (int i = 0; i < program->graph->outputs.count; i++)
      TRY(deliver_constant(run, &v->outputs[i], i));
  return NULL;
}

static Status *call_guarded(const Run *whole) {
  if (ARENA_EXHAUSTED(whole->arena)) return status_out_of_memory();
  const Graph *graph = whole->program->graph;
  Run *runs = NEW_ARRAY(whole->arena, Run, whole->program->replicas);
  for (int r = 0; r < whole->program->replicas; r++) {
    runs[r] = *whole;
    runs[r].replica = r;
    runs[r].inputs += (size_t)r * graph->inputs.count;
    if (whole->outputs) runs[r].outputs += (size_t)r * graph->outputs.count;
    if (whole->kept) runs[r].kept += (size_t)r * graph->outputs.count;
  }
  return call(runs);
}

static Status *call_in_turn(const Run *whole) {
  TRY(program_hold_state(whole->program));
  Status *status = call_guarded(whole);
  program_release_state(whole->program);
  return status;
}

static Status *check_counts(const Program *program, size_t input_count, size_t output_count) {
  const Graph *graph = program->graph;
  size_t replicas = program->replicas;
  if (program->implied_ranks > 1)
    return status_new(HLOW_INVALID,
                      "the program's collectives need at least %d ranks; say how many replicas "
                      "there are, as in --replicas %d, or in Python set up torch.distributed",
                      program->implied_ranks, program->implied_ranks);
  if (input_count == replicas * graph->inputs.count &&
      output_count == replicas * graph->outputs.count)
    return NULL;
  return status_new(HLOW_INVALID,
                    "the program has %d input(s) and %d output(s)%s, but the call has %zu and %zu",
                    graph->inputs.count, graph->outputs.count,
                    replicas > 1 ? " for each replica" : "", input_count, output_count);
}

static Status *run_once(Run run, size_t input_count, size_t output_count) {
  Program *program = run.program;
  TRY(check_counts(program, input_count, output_count));
  if (!(run.arena = run.key.arena = arena_new())) return status_out_of_memory();
  // No inputs must not read as inputs that are unknown.
  static const hlow_datum no_inputs;
  if (!input_count) run.inputs = &no_inputs;
  Status *status = call_in_turn(&run);
  arena_free(run.arena);
  return status;
}

hlow_status *hlow_program_run(hlow_program *program, const hlow_datum *inputs, size_t input_count,
                              hlow_result **outputs, size_t output_count) {
  for (size_t i = 0; i < output_count; i++) outputs[i] = NULL;
  Status *status = run_once((Run){NULL, program, inputs, outputs}, input_count, output_count);
  for (size_t i = 0; status && i < output_count; i++) {
    hlow_result_free(outputs[i]);
    outputs[i] = NULL;
  }
  return status;
}

hlow_status *hlow_program_run_on_device(hlow_program *program, const hlow_datum *inputs,
                                        size_t input_count, hlow_buffer **outputs,
                                        size_t output_count) {
  for (size_t i = 0; i < output_count; i++) outputs[i] = NULL;
  Status *status =
      run_once((Run){NULL, program, inputs, .kept = outputs}, input_count, output_count);
  for (size_t i = 0; status && hlow_status_code(status) != HLOW_RAISED && i < output_count; i++) {
    hlow_buffer_free(outputs[i]);
    outputs[i] = NULL;
  }
  return status;
}
