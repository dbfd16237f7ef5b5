// One call of a program: finds its variant, passes the arguments and delivers the results.
#include <string.h>

#include "api/program.h"

typedef struct {
  Arena *arena;
  Program *program;
  const hlow_datum *inputs;  // A buffer stands here as a tensor with no data.
  hlow_result **outputs;
  hlow_buffer **kept;     // In place of `outputs`, if they stay on the device.
  hlow_buffer **buffers;  // By input. NULL if none is one.
  Text key;
  VEC(int64_t) sizes;  // Those that depend on data, as learnt so far.
  SymbolSizes limits;  // If the program pads.
  uint64_t seed[2];
} Run;

static const char *input_name(const Run *run, int index) {
  return run->program->graph->inputs.at[index].port.name;
}

static hlow_buffer *input_buffer(const Run *run, int index) {
  return run->buffers ? run->buffers[index] : NULL;
}

// ---- Checking inputs

#define KEY_ADD(run, field) text_append(&(run)->key, (const char *)&(field), sizeof(field))

static Status *take_buffer(Run *run, int index) {
  int count = run->program->graph->inputs.count;
  hlow_buffer *buffer = run->inputs[index].buffer;
  TRY(resident_require(buffer, run->program->engine));
  if (!run->buffers) {
    run->buffers = NEW_ARRAY(run->arena, hlow_buffer *, count);
    run->inputs = COPY_ARRAY(run->arena, hlow_datum, run->inputs, count);
  }
  run->buffers[index] = buffer;
  ((hlow_datum *)run->inputs)[index] = (hlow_datum){HLOW_KIND_TENSOR, .tensor = buffer->type};
  return NULL;
}

// Adds what lowering may depend on. Types and sizes are checked there, once for each key.
static Status *add_to_key(Run *run, int index) {
  if (run->inputs[index].kind == HLOW_KIND_BUFFER) TRY(take_buffer(run, index));
  const hlow_datum *input = &run->inputs[index];
  const hlow_tensor *t = &input->tensor;
  KEY_ADD(run, input->kind);
  if (input->kind == HLOW_KIND_TENSOR) {
    TRY(host_validate(t));
    if (!t->data && host_numel(t) && !input_buffer(run, index))
      return status_new(HLOW_INVALID, "the tensor has no data");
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

static bool inputs_overlap(const Run *run, int a, int b) {
  if (input_buffer(run, a) || input_buffer(run, b)) return run->buffers[a] == run->buffers[b];
  return run->inputs[b].kind == HLOW_KIND_TENSOR &&
         bytes_overlap(host_span(&run->inputs[a].tensor), host_span(&run->inputs[b].tensor));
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
    if (k != index && inputs_overlap(run, index, k))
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
    // A buffer has no layout of its own, so it can take the recorded one.
    if (v->input_strides && !input_buffer(run, i)) TRY(check_strides(run, i, v->input_strides[i]));
  }
  return NULL;
}

// ---- Running

// One that is padded otherwise than the executable expects goes by way of the host.
static Status *buffer_argument(Run *run, const hlow_buffer *buffer, const Slot *slot,
                               Buffer **temporary, Buffer **out) {
  *out = buffer->held;
  if (host_same_shape(&buffer->padded, &slot->type)) return NULL;
  int64_t strides[HLOW_MAX_RANK];
  hlow_tensor tensor;
  TRY(resident_view(buffer, strides, &tensor));
  tensor = padding_add(run->arena, &tensor, &slot->type);
  TRY(buffer_upload(run->program->engine, &tensor, BUFFER_COPY, temporary));
  *out = *temporary;
  return NULL;
}

static Status *argument_for(Run *run, const Slot *slot, Buffer **temporary, Buffer **out) {
  if ((*out = slot->constant)) return NULL;
  if (slot->kind == PORT_WEIGHT) return weight_buffer(run->program, slot->index, out);
  const hlow_buffer *buffer = slot->kind == PORT_INPUT ? input_buffer(run, slot->index) : NULL;
  if (buffer) return buffer_argument(run, buffer, slot, temporary, out);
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
  if (slot->kind == PORT_CLOCK) profile_record(v->profile, tensor.data);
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

// Takes `*result` if it replaces an argument that was donated. It is NULL if the plugin failed.
static void keep_state(Run *run, const Slot *slot, Buffer **result) {
  Program *program = run->program;
  if (slot->kind == PORT_WEIGHT) {
    program->lost_state |= !*result;
    buffer_free(program->weights[slot->index]);
    program->weights[slot->index] = *result;
    *result = NULL;
  } else if (slot->kind == PORT_INPUT && input_buffer(run, slot->index)) {
    resident_replace(run->buffers[slot->index], *result, &slot->type);
    *result = NULL;
  }
}

static Status *execute(Run *run, const Variant *v) {
  Buffer **arguments = NEW_ARRAY(run->arena, Buffer *, v->arguments.count);
  Buffer **temporaries = buffers_new(run->arena, v->arguments.count);
  Buffer **results = buffers_new(run->arena, v->results.count);
  for (int i = 0; i < v->arguments.count; i++)
    TRY(argument_for(run, &v->arguments.at[i], &temporaries[i], &arguments[i]));
  Status *status =
      executable_run(v->executable, arguments, v->arguments.count, results, v->results.count);
  // New state first, as nothing may come between the plugin's taking it and our having it back.
  for (int i = 0; i < v->results.count; i++) keep_state(run, &v->results.at[i], &results[i]);
  if (status) return status;
  // A failed check is the cause of whatever else is wrong, and outputs are delivered in spite of
  // it.
  for (int i = 0; i < v->results.count; i++) {
    Status *problem = deliver(run, v, &v->results.at[i], &results[i]);
    if (problem && status && v->results.at[i].kind != PORT_FAILURE) {
      hlow_status_free(problem);
    } else if (problem) {
      hlow_status_free(status);
      status = problem;
    }
  }
  return status;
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
  CallKind kind = {{run->key.data, run->key.size}, request, run->buffers};
  Status *status = variant_acquire(program, &kind, out);
  if (!run->sizes.count) {
    run->seed[0] = hash_bytes(program->seed, &program->draws, sizeof program->draws);
    program->draws++;
  }
  if (!program->has_state) pthread_mutex_unlock(&program->lock);
  if (!status) arena_defer(run->arena, release_variant, *out);
  return status;
}

static Status *deliver_constant(Run *run, const hlow_datum *datum, int index) {
  if (!run->kept) return run->outputs[index] ? NULL : result_copy(datum, &run->outputs[index]);
  if (run->kept[index] || datum->kind == HLOW_KIND_NONE || datum->kind == HLOW_KIND_STRING)
    return NULL;
  hlow_tensor number = {dtype_of_kind(datum->kind), .data = (void *)&datum->integer};
  return hlow_buffer_new(run->program->engine, &number, &run->kept[index]);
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
  for (int i = 0; run->buffers && i < graph->inputs.count; i++)
    text_add(&run->key, run->buffers[i] ? "b" : "h");
  Variant *v;
  do {
    TRY(acquire(run, &v));
    TRY(check_memory(run, v));
    if (v->executable) TRY(execute(run, v));
  } while (v->wants_size);
  for (int i = 0; i < graph->outputs.count; i++) TRY(deliver_constant(run, &v->outputs[i], i));
  return NULL;
}

static Status *call_guarded(Run *run) {
  if (ARENA_EXHAUSTED(run->arena)) return status_out_of_memory();
  return call(run);
}

static Status *run_once(Run run, size_t input_count, size_t output_count) {
  Program *program = run.program;
  const Graph *graph = program->graph;
  if (input_count != (size_t)graph->inputs.count || output_count != (size_t)graph->outputs.count)
    return status_new(HLOW_INVALID,
                      "the program has %d input(s) and %d output(s), but the call has %zu and %zu",
                      graph->inputs.count, graph->outputs.count, input_count, output_count);
  if (!(run.arena = run.key.arena = arena_new())) return status_out_of_memory();
  // No inputs must not read as inputs that are unknown.
  static const hlow_datum no_inputs;
  if (!input_count) run.inputs = &no_inputs;
  if (program->has_state) pthread_mutex_lock(&program->lock);
  Status *status = call_guarded(&run);
  if (program->has_state) pthread_mutex_unlock(&program->lock);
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
