// Gives weights new values. Those that calls write to get new buffers. If a frozen one changes, the
// state moves to a new model, and calls that are running finish on the old one.
#include "program/state.h"

typedef struct {
  Held held;
  Arena *arena;
  const hlow_tensor **given;  // By weight that is not tied to an earlier one.
  Buffer **buffers;           // By slot.
  Graph *donor;               // It has the frozen ones that change,
  Map changed;                // which this finds by their old serials.
} Loading;

// ---- Matching names

static void list_name(Text *list, const char *name) {
  enum { MOST_BYTES = 400 };
  if (list->size >= MOST_BYTES) return;
  text_printf(list, "%s%s", list->size ? ", " : "", name);
  if (list->size >= MOST_BYTES) text_add(list, ", ...");
}

static Status *match_names(Loading *l, const char *const *names, const hlow_tensor *tensors,
                           size_t count, bool strict) {
  const Graph *graph = l->held.program->graph;
  Text missing = {l->arena}, unexpected = {l->arena};
  for (size_t i = 0; i < count; i++) {
    int index = weight_named(graph, names[i]);
    const Weight *weight = index < 0 ? NULL : &graph->weights.at[index];
    if (!weight || weight->port.role == HLOW_ROLE_CONSTANT) {
      list_name(&unexpected, names[i]);
      continue;
    }
    TRY(status_prefix(host_validate(&tensors[i]), "%s", names[i]));
    if (!host_same_shape(&tensors[i], &weight->port.sample->tensor))
      return status_new(HLOW_INVALID, "%s is %s in the state dict, but %s in the program", names[i],
                        host_describe(l->arena, &tensors[i]),
                        host_describe(l->arena, &weight->port.sample->tensor));
    if (!tensors[i].data && host_numel(&tensors[i]))
      return status_new(HLOW_INVALID, "%s has no values in the state dict", names[i]);
    l->given[weight->tied_to] = &tensors[i];
  }
  for (const Weight *w = graph->weights.at; w < graph->weights.at + graph->weights.count; w++)
    if (!l->given[w->tied_to] && w->port.role != HLOW_ROLE_CONSTANT && !w->is_transient)
      list_name(&missing, w->port.name);
  if (!strict || !(missing.size + unexpected.size)) return NULL;
  return status_new(HLOW_INVALID, "the state dict does not match the program%s%s%s%s",
                    missing.size ? "; missing keys: " : "", text_string(&missing),
                    unexpected.size ? "; unexpected keys: " : "", text_string(&unexpected));
}

// ---- Taking values

static bool has_value(Arena *arena, const hlow_tensor *stored, const hlow_tensor *dense) {
  const void *data = host_is_dense(stored) ? stored->data : host_clone(arena, stored).data;
  return !memcmp(data, dense->data, host_dense_bytes(dense));
}

// In PyTorch, a view would change with the weight.
static Status *require_views_given(const Loading *l, Arena *scratch, int index) {
  const Graph *graph =
      entry_graph(l->held.program->model->given, l->held.program->graph->entries.own);
  TRY(graph_require_nodes(scratch, &graph));  // They tell which weights are used.
  const Weight *weight = &graph->weights.at[index];
  for (const Weight *w = graph->weights.at; w < graph->weights.at + graph->weights.count; w++)
    if (!l->given[w->tied_to] && graph->values.at[w->value].used &&
        bytes_overlap(w->source, weight->source))
      return status_new(HLOW_UNSUPPORTED,
                        "%s shares memory with %s, which the state dict gives no value; give both, "
                        "or take the view in forward",
                        weight->port.name, w->port.name);
  return NULL;
}

// `scratch` lasts for this weight alone, and no other arena may jump meanwhile.
static Status *take_value(Loading *l, Arena *scratch, int index) {
  if (ARENA_EXHAUSTED(scratch)) return status_out_of_memory();
  const Program *program = l->held.program;
  const Weight *weight = &program->graph->weights.at[index];
  const hlow_tensor *old = &weight->port.sample->tensor;
  hlow_tensor value = {old->dtype, old->rank, old->shape, NULL,
                       arena_alloc_aligned(scratch, host_dense_bytes(old))};
  TRY(status_prefix(hlow_tensor_convert(&value, l->given[index], NULL), "%s", weight->port.name));
  if (program->slots[index] >= 0)
    return buffer_upload(program->engine, &value, BUFFER_COPY, &l->buffers[program->slots[index]]);
  TRY(graph_load_weight(program->graph, index));
  bool is_same = old->data && has_value(scratch, old, &value);
  weight_release_pages(program->graph, index);
  if (is_same) return NULL;
  TRY(require_views_given(l, scratch, index));
  // The graph would tie it to an earlier one, whose memory this may have again.
  l->donor->weight_identities = (Map){l->donor->arena};
  hlow_graph_weight(l->donor, weight->port.name, weight->port.role,
                    hlow_graph_value(l->donor, NULL, NULL), &value);
  return NULL;
}

static Status *take_values(Loading *l) {
  const Graph *graph = l->held.program->graph;
  for (int i = 0; i < graph->weights.count; i++) {
    if (!l->given[i] || !host_numel(l->given[i])) continue;
    int place = l->donor->weights.count;
    Arena *scratch = arena_new();
    Status *status = scratch ? take_value(l, scratch, i) : status_out_of_memory();
    arena_free(scratch);
    TRY(status);
    if (l->donor->weights.count == place) continue;
    const int *kept = COPY_ARRAY(l->arena, int, &place, 1);
    *map_slot(&l->changed, &graph->weights.at[i].serial, sizeof(uint64_t)) = (void *)kept;
  }
  return hlow_graph_finish(l->donor);
}

// ---- Changing the model

// The copy holds only those donors whose weights it has, so loading again and again takes no more
// memory.
static Status *change_weights(Graph *copy, void *loading) {
  const Loading *l = loading;
  const Graph *now = l->held.program->model->graph;
  for (int e = 0; e < entry_count(copy); e++) {
    Graph *graph = entry_graph(copy, e);
    for (int i = 0; graph && i < graph->weights.count; i++) {
      Weight *weight = &graph->weights.at[i];
      weight_take_data(weight, &entry_graph(now, e)->weights.at[i]);
      const int *changed = map_get(&l->changed, &weight->serial, sizeof weight->serial);
      if (changed) {
        weight_take_data(weight, &l->donor->weights.at[*changed]);
        weight->source =
            (Bytes){0};  // The others' may have been freed, and their addresses used again.
        weight->donor = l->donor;
      }
      if (weight->donor)
        arena_defer(copy->arena, graph_release, (Graph *)graph_retain(weight->donor));
    }
  }
  return NULL;
}

static Status *change_model(Loading *l) {
  State *state = l->held.state;
  Model *old = state->model, *model;
  TRY(model_new(old->engine, old->given, &old->programs[old->graph->entries.own].options,
                change_weights, l, &model));
  Status *status = model_inherit(model, old);
  if (!status) {
    pthread_mutex_lock(&state->lock);
    state->model = model;
    pthread_mutex_unlock(&state->lock);
  }
  model_release(status ? model : old);
  return status;
}

static Status *load(Arena *arena, Held held, const char *const *names, const hlow_tensor *tensors,
                    size_t count, bool strict) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  TRY(state_require(held));
  int slots = held.program->model->slots.count;
  Loading l = {held, arena,
               NEW_ARRAY(arena, const hlow_tensor *, held.program->graph->weights.count),
               buffers_new(arena, slots), .changed = {arena}};
  TRY(match_names(&l, names, tensors, count, strict));
  TRY(hlow_graph_new(&l.donor));
  arena_defer(arena, graph_release, l.donor);
  TRY(take_values(&l));
  if (l.donor->weights.count) TRY(change_model(&l));
  for (int slot = 0; slot < slots; slot++) {
    if (l.buffers[slot]) state_set_slot(held.state, slot, l.buffers[slot]);
    l.buffers[slot] = NULL;
  }
  return NULL;
}

Status *state_load(Held held, const char *const *names, const hlow_tensor *tensors, size_t count,
                   bool strict) {
  Arena *arena = arena_new();
  Status *status =
      arena ? load(arena, held, names, tensors, count, strict) : status_out_of_memory();
  arena_free(arena);
  return status;
}
