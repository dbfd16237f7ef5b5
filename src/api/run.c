// One call of a program: finds its variant, passes the arguments and delivers the results.
#include <string.h>

#include "api/program.h"

typedef struct {
  Arena *arena;
  Program *program;
  const hlow_datum *inputs;
  hlow_result **outputs;
  Text key;
  VEC(int64_t) sizes;  // Those that depend on data, as learnt so far.
  SymbolSizes limits;  // If the program pads.
  uint64_t seed[2];
} Run;

static const char *input_name(const Run *run, int index) {
  return run->program->graph->inputs.at[index].port.name;
}

// ---- Checking inputs

#define KEY_ADD(run, field) text_append(&(run)->key, (const char *)&(field), sizeof(field))

// Adds what lowering may depend on. Types and sizes are checked there, once for each key.
static Status *add_to_key(Run *run, int index) {
  const hlow_datum *input = &run->inputs[index];
  const hlow_tensor *t = &input->tensor;
  KEY_ADD(run, input->kind);
  if (input->kind == HLOW_KIND_TENSOR) {
    TRY(host_validate(t));
    if (!t->data && host_numel(t)) return status_new(HLOW_INVALID, "the tensor has no data");
    KEY_ADD(run, t->dtype);
    KEY_ADD(run, t->rank);
    for (int d = 0; d < t->rank; d++) KEY_ADD(run, t->shape[d]);
  }
  if (input->kind == HLOW_KIND_INT || input->kind == HLOW_KIND_BOOL) KEY_ADD(run, input->integer);
  if (input->kind == HLOW_KIND_FLOAT && run->program->graph->inputs.at[index].port.fixed)
    KEY_ADD(run, input->real);
  if (input->kind == HLOW_KIND_STRING)
    text_append(&run->key, input->string, strlen(input->string) + 1);
  return NULL;
}

// The program was lowered for inputs that are apart, and would miss a write through another.
static Status *check_written(const Run *run, int index) {
  const hlow_tensor *t = &run->inputs[index].tensor;
  for (int d = 0; t->strides && d < t->rank && host_numel(t); d++)
    if (t->shape[d] > 1 && !t->strides[d])
      return status_new(HLOW_INVALID,
                        "the program writes to input '%s', whose elements share memory; clone it",
                        input_name(run, index));
  for (int k = 0; k < run->program->graph->inputs.count; k++)
    if (k != index && run->inputs[k].kind == HLOW_KIND_TENSOR &&
        bytes_overlap(host_span(t), host_span(&run->inputs[k].tensor)))
      return status_new(HLOW_UNSUPPORTED,
                        "the program writes to input '%s', which overlaps input '%s'; clone one",
                        input_name(run, index), input_name(run, k));
  return NULL;
}

static Status *check_strides(const Run *run, int index, const int64_t *recorded) {
  const hlow_tensor *t = &run->inputs[index].tensor;
  int64_t strides[HLOW_MAX_RANK];
  host_strides(t, strides);
  int64_t dense[HLOW_MAX_RANK];
  host_strides(&(hlow_tensor){t->dtype, t->rank, t->shape}, dense);
  if (!recorded) recorded = dense;
  for (int d = 0; d < t->rank && host_numel(t); d++)
    if (t->shape[d] > 1 && strides[d] != recorded[d])
      return status_new(
          HLOW_UNSUPPORTED,
          "the program depends on how input '%s' lies in memory: it was exported with "
          "strides %s, but got %s",
          input_name(run, index), shape_text(run->arena, shape_of(recorded, t->rank)),
          shape_text(run->arena, shape_of(strides, t->rank)));
  return NULL;
}

static Status *check_memory(const Run *run, const Variant *v) {
  for (int i = 0; i < run->program->graph->inputs.count; i++) {
    if (run->inputs[i].kind != HLOW_KIND_TENSOR) continue;
    if (run->program->effects.written_inputs[i]) TRY(check_written(run, i));
    if (v->input_strides) TRY(check_strides(run, i, v->input_strides[i]));
  }
  return NULL;
}

// ---- Running

static Status *argument_for(Run *run, const Slot *slot, Buffer **temporary, Buffer **out) {
  if ((*out = slot->constant)) return NULL;
  if (slot->kind == PORT_WEIGHT) return weight_buffer(run->program, slot->index, out);
  hlow_tensor tensor = slot->type;
  if (slot->kind == PORT_SEED)
    tensor.data = run->seed;
  else if (slot->kind == PORT_EXTENT)  // The low half of an int64.
    tensor.data = (void *)&run->inputs[slot->index].tensor.shape[slot->dim];
  else if (run->inputs[slot->index].kind == HLOW_KIND_TENSOR)
    tensor = padding_add(run->arena, &run->inputs[slot->index].tensor, &slot->type);
  else
    tensor.data = (void *)&run->inputs[slot->index].real;
  TRY(buffer_upload(run->program->engine, &tensor, BUFFER_BORROW, temporary));
  *out = *temporary;
  return NULL;
}

static Status *failure_of(const Run *run, const Variant *v, const int64_t failure[2]) {
  if (failure[0] < 1 || failure[0] > v->checks.count) return NULL;
  const Check *check = &v->checks.at[failure[0] - 1];
  const char *message = check->message, *gap = strstr(message, "{}");
  if (gap)
    message = arena_printf(run->arena, "%.*s%jd%s", (int)(gap - message), message,
                           (intmax_t)failure[1], gap + 2);
  return status_at(check->origin, HLOW_RAISED, "%s", message);
}

static Status *crop_output(Run *run, int index, const int64_t *shape) {
  hlow_result *padded = run->outputs[index];
  const hlow_tensor *whole = &hlow_result_datum(padded)->tensor;
  bool is_whole = true;
  for (int d = 0; d < whole->rank; d++) {
    if (shape[d] < 0 || shape[d] > whole->shape[d])
      return status_new(HLOW_RAISED, "these inputs give output %d a size of %jd", index,
                        (intmax_t)shape[d]);
    is_whole &= shape[d] == whole->shape[d];
  }
  if (is_whole) return NULL;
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
    return result_from_buffer(buffer, v->outputs[slot->index].kind, &slot->type,
                              &run->outputs[slot->index]);
  }
  if (slot->kind == PORT_WEIGHT) return NULL;
  hlow_tensor tensor = slot->type;
  TRY(buffer_read(buffer, &tensor.data));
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

static Status *execute(Run *run, const Variant *v) {
  Program *program = run->program;
  Buffer **arguments = NEW_ARRAY(run->arena, Buffer *, v->arguments.count);
  Buffer **temporaries = buffers_new(run->arena, v->arguments.count);
  Buffer **results = buffers_new(run->arena, v->results.count);
  for (int i = 0; i < v->arguments.count; i++)
    TRY(argument_for(run, &v->arguments.at[i], &temporaries[i], &arguments[i]));
  Status *status =
      executable_run(v->executable, arguments, v->arguments.count, results, v->results.count);
  if (status && program->has_state && !v->wants_size) program->lost_state = true;
  if (status) return status;

  // New state first, as nothing may come between the plugin's taking it and our having it back.
  for (int i = 0; i < v->results.count; i++) {
    if (v->results.at[i].kind != PORT_WEIGHT) continue;
    Buffer **weight = &program->weights[v->results.at[i].index], *old = *weight;
    *weight = results[i];
    results[i] = old;
  }
  for (int i = 0; i < v->results.count; i++) TRY(deliver(run, v, &v->results.at[i], &results[i]));
  return NULL;
}

static void release_variant(void *variant) { variant_release(variant); }

// A program with state holds the lock for the whole call, and others only here.
static Status *acquire(Run *run, Variant **out) {
  Program *program = run->program;
  Request request = {program->pads ? NULL : run->inputs,
                     true,
                     program->effects.written_weights,
                     run->sizes.at,
                     run->sizes.count,
                     run->limits};
  if (!program->has_state) pthread_mutex_lock(&program->lock);
  Status *status = variant_acquire(program, (Bytes){run->key.data, run->key.size}, &request, out);
  if (!run->sizes.count) {
    run->seed[0] = hash_bytes(program->seed, &program->draws, sizeof program->draws);
    program->draws++;
  }
  if (!program->has_state) pthread_mutex_unlock(&program->lock);
  if (!status) arena_defer(run->arena, release_variant, *out);
  return status;
}

static Status *call(Run *run) {
  const Graph *graph = run->program->graph;
  TRY(program_require_state(run->program));
  for (int i = 0; i < graph->inputs.count; i++)
    TRY(status_prefix(add_to_key(run, i), "input '%s'", input_name(run, i)));
  if (run->program->pads) {
    TRY(padding_limits(run->arena, run->program, run->inputs, &run->limits));
    run->key.size = 0;
    for (int i = 0; i < run->limits.count; i++) KEY_ADD(run, run->limits.at[i].size);
  }
  Variant *v;
  do {
    TRY(acquire(run, &v));
    TRY(check_memory(run, v));
    if (v->executable) TRY(execute(run, v));
  } while (v->wants_size);
  for (int i = 0; i < graph->outputs.count; i++)
    if (!run->outputs[i]) TRY(result_copy(&v->outputs[i], &run->outputs[i]));
  return NULL;
}

static Status *call_guarded(Run *run) {
  if (ARENA_EXHAUSTED(run->arena)) return status_out_of_memory();
  return call(run);
}

hlow_status *hlow_program_run(hlow_program *program, const hlow_datum *inputs, size_t input_count,
                              hlow_result **outputs, size_t output_count) {
  const Graph *graph = program->graph;
  for (size_t i = 0; i < output_count; i++) outputs[i] = NULL;
  if (input_count != (size_t)graph->inputs.count || output_count != (size_t)graph->outputs.count)
    return status_new(HLOW_INVALID,
                      "the program has %d input(s) and %d output(s), but the call has %zu and %zu",
                      graph->inputs.count, graph->outputs.count, input_count, output_count);
  Arena *arena = arena_new();
  if (!arena) return status_out_of_memory();
  // No inputs must not read as inputs that are unknown.
  static const hlow_datum no_inputs;
  Run run = {arena, program, input_count ? inputs : &no_inputs, outputs, {arena}};
  if (program->has_state) pthread_mutex_lock(&program->lock);
  Status *status = call_guarded(&run);
  if (program->has_state) pthread_mutex_unlock(&program->lock);
  arena_free(arena);
  for (size_t i = 0; status && i < output_count; i++) {
    hlow_result_free(outputs[i]);
    outputs[i] = NULL;
  }
  return status;
}
