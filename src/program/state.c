// Keeps, copies and guards the weights that calls write to.
#include "program/state.h"

#include <stdlib.h>
#include <string.h>

#include "base/os/memory.h"
#include "base/os/threads.h"
#include "pjrt/memory.h"
#include "program/result.h"

Status *state_new(Model *model, State **out) {
  size_t count = model->slots.count;
  State *state = *out = calloc(1, sizeof *state + count * (sizeof(Buffer *) + sizeof(Bytes)));
  if (!state) {
    model_release(model);
    return status_out_of_memory();
  }
  *state = (State){1, OS_CHECKED_MUTEX, .lock = PTHREAD_MUTEX_INITIALIZER, model};
  state->pages = (Bytes *)(state->buffers + count);
  return NULL;
}

void state_set_slot(State *state, int slot, Buffer *buffer) {
  buffer_free(state->buffers[slot]);
  file_unmap(&state->pages[slot]);
  state->buffers[slot] = buffer;
  state->pages[slot] = (Bytes){0};
}

void state_release(State *state) {
  if (--state->references) return;
  Model *model = state->model;
  for (int e = 0; state->provenance.outcome && e < entry_count(model->graph); e++)
    outcomes_finish_all(&model->programs[e], model->engine);
  provenance_set(&state->provenance, NULL, 0);
  for (int slot = 0; slot < model->slots.count; slot++) state_set_slot(state, slot, NULL);
  model_release(model);
  pthread_mutex_destroy(&state->turn);
  pthread_mutex_destroy(&state->lock);
  free(state);
}

// ---- Handles

static Model *current_model(State *state) {
  pthread_mutex_lock(&state->lock);
  Model *model = model_retain(state->model);
  pthread_mutex_unlock(&state->lock);
  return model;
}

Status *handle_new(State *state, int entry, hlow_program **out) {
  Model *model = current_model(state);
  const Program *program = &model->programs[entry];
  size_t inputs = program->graph ? program->graph->inputs.count : 0;
  hlow_program *handle = *out = program->graph ? malloc(sizeof *handle + inputs) : NULL;
  Status *status = handle           ? NULL
                   : program->graph ? status_out_of_memory()
                                    : status_copy(program->failure);
  if (handle) {
    *handle = (hlow_program){state,
                             entry,
                             model->engine,
                             entry_graph(model->given, entry),
                             program->has_state,
                             program->effects.random};
    for (size_t i = 0; i < inputs; i++)
      handle->written_inputs[i] = program->effects.written_inputs[i];
  }
  model_release(model);
  if (status) state_release(state);
  return status;
}

Status *state_hold(const hlow_program *handle, bool exclusively, Held *out) {
  TRY(engine_check_process());
  State *state = handle->state;
  bool has_turn = exclusively || handle->has_state;
  if (has_turn) TRY(engine_lock(handle->engine, &state->turn));
  *out = (Held){state, &current_model(state)->programs[handle->entry], has_turn};
  return NULL;
}

void state_end_turn(Held *held) {
  if (held->has_turn) pthread_mutex_unlock(&held->state->turn);
  held->has_turn = false;
}

void state_let_go(Held held) {
  state_end_turn(&held);
  model_release(held.program->model);
}

Status *state_require(Held held) {
  if (!held.has_turn || !held.state->is_lost) return NULL;
  return status_new(HLOW_ENGINE,
                    "the program lost its buffers when the plugin failed; load it again");
}

// ---- Slots that start as zeros, as a key-value cache does

static const Weight *first_value(const Model *model, int slot) {
  return &model->slots.at[slot].graph->weights.at[model->slots.at[slot].weight];
}

Status *state_note_zeros(Model *model) {
  for (int slot = 0; slot < model->slots.count; slot++) {
    const Weight *weight = first_value(model, slot);
    if (!weight->port.sample->tensor.data) continue;
    TRY(graph_load_weight(model->slots.at[slot].graph, model->slots.at[slot].weight));
    Bytes span = host_span(&weight->port.sample->tensor);
    if (span.size && !*span.data && !memcmp(span.data, span.data + 1, span.size - 1))
      weight->range->is_known = true;
  }
  return NULL;
}

static bool starts_as_zeros(const Model *model, int slot) {
  const WeightRange *range = first_value(model, slot)->range;
  return range->is_known && !range->min && !range->max;
}

// Fresh pages take neither time nor memory until they are written. The state keeps them, as they
// pass from each call's argument to its result.
static Status *map_zeros(Held held, int slot, Engine *engine, Buffer **out) {
  State *state = held.state;
  hlow_tensor tensor = first_value(held.program->model, slot)->port.sample->tensor;
  size_t size = host_dense_bytes(&tensor);
  TRY(memory_require(engine_platform(engine), (int64_t)size, "a buffer"));
  if (!(tensor.data = os_grow_pages(NULL, 0, size))) return status_out_of_memory();
  state->pages[slot] = (Bytes){tensor.data, size};
  tensor.strides = NULL;
  Status *status = buffer_upload(engine, &tensor, BUFFER_IN_PLACE, &state->buffers[slot]);
  if (status) state_set_slot(state, slot, NULL);
  *out = state->buffers[slot];
  return status;
}

// ---- One slot

// Its value now, for one replica. The caller frees `*owned`.
static Status *read_slot(Held held, int slot, int replica, hlow_tensor *out, void **owned) {
  FirstValue first = held.program->model->slots.at[slot];
  Buffer *buffer = held.state->buffers[slot];
  *out = first.graph->weights.at[first.weight].port.sample->tensor;
  *owned = NULL;
  if (!buffer && engine_only_compiles(held.program->engine)) TRY(graph_require_values(first.graph));
  if (!buffer) return graph_read_weight(first.graph, first.weight, out, owned);
  HostView view;
  Buffer *own = NULL;  // The state keeps its parts alive.
  if (held.program->replicas > 1 && buffer_sharding(buffer))
    TRY(buffer_of_replica(buffer, replica, held.program->replicas, &own));
  Status *status = buffer_read(own ? own : buffer, &view);
  buffer_free(own);
  TRY(status);
  out->strides = NULL;
  out->data = view.data;
  *owned = view.owned;
  return NULL;
}

// Variants may want it in different places, as when only some calls have sharded inputs.
Status *state_weight(Held held, int index, Engine *engine, const Sharding *sharding, Buffer **out) {
  int slot = held.program->slots[index];
  Buffer *old = *out = held.state->buffers[slot];
  if (old && buffer_lies_on(old, engine, 0, sharding)) return NULL;
  if (!old && !sharding && engine_platform(engine)->shares_memory &&
      starts_as_zeros(held.program->model, slot))
    return map_zeros(held, slot, engine, out);
  hlow_tensor tensor;
  void *owned;
  TRY(read_slot(held, slot, 0, &tensor, &owned));
  Status *status = sharding ? buffer_spread(engine, 0, sharding, &tensor, BUFFER_COPY, out)
                            : buffer_upload(engine, &tensor, BUFFER_COPY, out);
  free(owned);
  TRY(status);
  state_set_slot(held.state, slot, *out);
  FirstValue first = held.program->model->slots.at[slot];
  weight_release_pages(first.graph, first.weight);
  return NULL;
}

// A run may have failed before the plugin took the old buffer.
void state_replace_weight(Held held, int index, Buffer *written) {
  Buffer **buffer = &held.state->buffers[held.program->slots[index]];
  if (!written && buffer_is_intact(*buffer)) return;
  held.state->is_lost |= !written;
  buffer_free(*buffer);
  *buffer = written;
}

static Status *copy_slot(Held held, int slot, int replica, hlow_result **out) {
  TRY(state_require(held));
  TRY(provenance_await(held.state->provenance));
  hlow_datum datum = {HLOW_KIND_TENSOR};
  void *owned;
  TRY(read_slot(held, slot, replica, &datum.tensor, &owned));
  Status *status = result_copy(&datum, out);
  free(owned);
  return status;
}

Status *state_copy_weight(Held held, int index, int replica, hlow_result **out) {
  const Graph *graph = held.program->graph;
  if (held.program->slots[index] >= 0)
    return copy_slot(held, held.program->slots[index], replica, out);
  TRY(graph_require_values(graph));
  TRY(graph_load_weight(graph, index));
  Status *status = result_copy(graph->weights.at[index].port.sample, out);
  weight_release_pages(graph, index);
  return status;
}

// ---- All slots

static Status *copy_buffers(Held held, State *clone) {
  for (int slot = 0; slot < held.program->model->slots.count; slot++) {
    if (!held.state->buffers[slot]) continue;
    if (held.program->replicas > 1 && buffer_sharding(held.state->buffers[slot]))
      return status_new(
          HLOW_UNSUPPORTED,
          "a program with replicas can be cloned only before it has written to its weights");
    hlow_tensor tensor;
    void *owned;
    TRY(read_slot(held, slot, 0, &tensor, &owned));
    Status *status =
        buffer_upload(held.program->engine, &tensor, BUFFER_COPY, &clone->buffers[slot]);
    free(owned);
    TRY(status);
  }
  return NULL;
}

Status *state_clone(Held held, State **out) {
  TRY(state_require(held));
  TRY(provenance_await(held.state->provenance));
  TRY(state_new(model_retain(held.program->model), out));
  pthread_mutex_lock(&held.state->lock);
  (*out)->seed = held.state->seed;
  (*out)->draws = held.state->draws;
  pthread_mutex_unlock(&held.state->lock);
  Status *status = copy_buffers(held, *out);
  if (status) state_release(*out);
  return status;
}

static void release_result(void *result) { hlow_result_free(result); }

// The value of a slot has one serial, by which all entries are seen to share it.
static Status *take_snapshot(Arena *arena, Held held, Graph **out) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  const Model *model = held.program->model;
  Graph *graph = entries_copy(arena, held.program->graph);
  Weight *values = NEW_ARRAY(arena, Weight, model->slots.count);
  for (int e = 0; e < entry_count(graph); e++) {
    const Program *program = &model->programs[e];
    for (int i = 0; program->graph && i < program->graph->weights.count; i++) {
      int slot = program->slots[i];
      if (slot < 0) continue;
      Weight *value = &values[slot];
      if (!value->port.sample && !held.state->buffers[slot] && !held.state->is_lost) {
        *value = model->slots.at[slot].graph->weights.at[model->slots.at[slot].weight];
      } else if (!value->port.sample) {
        hlow_result *now;
        TRY(copy_slot(held, slot, 0, &now));
        arena_defer(arena, release_result, now);
        *value = (Weight){.port.sample = hlow_result_datum(now),
                          .serial = serials_new(1),
                          .range = NEW(arena, WeightRange)};
      }
      weight_take_data(&entry_graph(graph, e)->weights.at[i], value);
    }
  }
  *out = graph;
  return NULL;
}

Status *state_snapshot(Held held, Graph **out) {
  Arena *arena = arena_new();
  Status *status = arena ? take_snapshot(arena, held, out) : status_out_of_memory();
  if (status) arena_free(arena);
  return status;
}
