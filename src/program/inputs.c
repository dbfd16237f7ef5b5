// Checks a call's inputs, and writes the key that finds their variant.
#include <string.h>

#include "program/run.h"

static const char *input_name(const Run *run, int index) {
  return run->program->graph->inputs.at[index].port.name;
}

// The caller's array is never changed.
static hlow_datum *own_inputs(Run *run) {
  if (!run->owns_inputs)
    run->inputs =
        COPY_ARRAY(run->arena, hlow_datum, run->inputs, run->program->graph->inputs.count);
  run->owns_inputs = true;
  return (hlow_datum *)run->inputs;
}

static Status *take_buffer(Run *run, int index) {
  int count = run->program->graph->inputs.count;
  hlow_buffer *buffer = run->inputs[index].buffer;
  TRY(resident_require(buffer, run->program->engine));
  if (!run->buffers) run->buffers = NEW_ARRAY(run->arena, hlow_buffer *, count);
  run->buffers[index] = buffer;
  own_inputs(run)[index] = (hlow_datum){HLOW_KIND_TENSOR, .tensor = buffer->type};
  if (buffer->is_borrowed) own_inputs(run)[index].tensor.strides = buffer->lender_strides;
  return NULL;
}

// A wrong shape is left for lowering to refuse, at no cost in memory.
static Status *convert_input(Run *run, int index) {
  const Graph *graph = run->program->graph;
  const hlow_port *port = &graph->inputs.at[index].port;
  hlow_tensor from = run->inputs[index].tensor, to = {port->dtype, from.rank, from.shape};
  if (port->kind != HLOW_KIND_TENSOR || from.rank != port->rank || input_buffer(run, index))
    return NULL;
  for (int d = 0; d < from.rank; d++)
    if (port->shape[d] >= 0 && port->shape[d] != from.shape[d]) return NULL;
  if (run->program->effects.written_inputs[index])
    return status_new(HLOW_INVALID, "the program writes to it, so it must be %s, but is %s",
                      hlow_dtype_name(to.dtype), hlow_dtype_name(from.dtype));
  to.data = arena_alloc_aligned(run->arena, host_dense_bytes(&to));
  own_inputs(run)[index].tensor = to;
  return hlow_tensor_convert_exactly(&to, &from);
}

void input_add_to_key(Text *key, const Graph *graph, int index, const hlow_datum *input) {
  TEXT_PUT(key, input->kind);
  if (input->kind == HLOW_KIND_TENSOR) {
    const hlow_tensor *t = &input->tensor;
    TEXT_PUT(key, t->dtype);
    TEXT_PUT(key, t->rank);
    for (int d = 0; d < t->rank; d++) TEXT_PUT(key, t->shape[d]);
  }
  if (input->kind == HLOW_KIND_INT || input->kind == HLOW_KIND_BOOL) TEXT_PUT(key, input->integer);
  if (input->kind == HLOW_KIND_UINT) TEXT_PUT(key, input->integer);
  if (input->kind == HLOW_KIND_FLOAT && graph->inputs.at[index].port.fixed)
    TEXT_PUT(key, input->real);
  if (input->kind == HLOW_KIND_STRING) text_append(key, input->string, strlen(input->string) + 1);
}

// Lowering checks types and sizes, once for each key.
static Status *take_input(Run *run, int index) {
  const Graph *graph = run->program->graph;
  if (run->inputs[index].kind == HLOW_KIND_BUFFER) TRY(take_buffer(run, index));
  if (run->inputs[index].kind == HLOW_KIND_TENSOR) {
    const hlow_tensor *t = &run->inputs[index].tensor;
    TRY(host_validate(t));
    if (!t->data && host_numel(t) && !input_buffer(run, index))
      return status_new(HLOW_INVALID, "the tensor has no data");
    if (t->dtype != graph->inputs.at[index].port.dtype) TRY(convert_input(run, index));
  }
  input_add_to_key(&run->key, graph, index, &run->inputs[index]);
  return NULL;
}

static void add_place_to_key(Run *run, const hlow_buffer *buffer) {
  const Sharding *sharding = buffer ? buffer_sharding(buffer->held) : NULL;
  uint64_t hash = sharding ? sharding_hash(sharding) : 0;
  text_add(&run->places, sharding ? "s" : buffer ? "b" : "h");
  if (sharding) text_append(&run->places, (const char *)&hash, sizeof hash);
  // Padding it would take it to the host and back.
  if (sharding || (buffer && !engine_platform(run->program->engine)->shares_memory))
    run->pads_by_itself = false;
}

Status *run_take_inputs(Run *run) {
  const Graph *graph = run->program->graph;
  for (int i = 0; i < graph->inputs.count; i++)
    TRY(status_prefix(take_input(run, i), "input '%s'", input_name(run, i)));
  // Ranks would each pad in their own way, and a profile should show the sizes that it was given.
  run->pads_by_itself = !program_is_in_lockstep(run->program) && !run->program->options.profile &&
                        !run->program->options.specialised;
  for (int i = 0; run->buffers && i < graph->inputs.count; i++)
    add_place_to_key(run, run->buffers[i]);
  return NULL;
}

static bool inputs_overlap(const Run *run, int a, const Run *other, int b) {
  if (input_buffer(run, a) || input_buffer(other, b))
    return input_buffer(run, a) == input_buffer(other, b);
  return other->inputs[b].kind == HLOW_KIND_TENSOR &&
         bytes_overlap(host_span(&run->inputs[a].tensor), host_span(&other->inputs[b].tensor));
}

// The program was lowered for inputs that are apart, and would miss a write through another.
static Status *check_written(const Run *runs, const Run *run, int index) {
  const hlow_tensor *t = &run->inputs[index].tensor;
  for (int d = 0; t->strides && d < t->rank && host_numel(t); d++)
    if (t->shape[d] > 1 && !t->strides[d])
      return status_new(HLOW_INVALID,
                        "the program writes to input '%s', whose elements share memory; clone it",
                        input_name(run, index));
  for (const Run *other = runs; other < runs + run->program->replicas; other++)
    for (int k = 0; k < run->program->graph->inputs.count; k++)
      if ((other != run || k != index) && inputs_overlap(run, index, other, k))
        return status_new(
            HLOW_UNSUPPORTED,
            "the program writes to input '%s', which overlaps input '%s'%s; clone one",
            input_name(run, index), input_name(run, k), other == run ? "" : " of another replica");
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

static Status *check_memory(const Run *runs, const Run *run) {
  const Variant *v = run->variant;
  for (int i = 0; i < run->program->graph->inputs.count; i++) {
    if (run->inputs[i].kind != HLOW_KIND_TENSOR) continue;
    if (run->program->effects.written_inputs[i]) TRY(check_written(runs, run, i));
    // A buffer that only hlow sees has no layout of its own, so it can take the recorded one.
    bool has_layout = !input_buffer(run, i) || input_buffer(run, i)->is_borrowed;
    if (v->input_strides && has_layout) TRY(check_strides(run, i, v->input_strides[i]));
  }
  return NULL;
}

Status *run_check_memory(const Run *runs) {
  for (int r = 0; r < runs->program->replicas; r++) TRY(check_memory(runs, &runs[r]));
  return NULL;
}
