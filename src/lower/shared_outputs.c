// Finds the outputs that, in PyTorch, would share a storage with an input or with one another.

#include "lower/lowering.h"

static const Tensor *tensor_of(const Lowering *l, hlow_value id) {
  return id != HLOW_NO_VALUE && l->values[id].kind == ARG_TENSOR ? l->values[id].tensor : NULL;
}

// A functional graph returns the new contents of an input where the program returned the input.
static const Tensor *output_tensor(const Lowering *l, int index) {
  const hlow_arg *result = &l->graph->blocks.at[0].results.at[index];
  if (result->kind != HLOW_ARG_VALUE) return NULL;
  for (int i = 0; i < l->graph->write_backs.count; i++)
    if (l->graph->write_backs.at[i].source == result->value)
      return tensor_of(l, l->graph->write_backs.at[i].target);
  return tensor_of(l, result->value);
}

// Whether its strides and offset alone lead from the storage's elements to its own. Once a size
// has been guessed, only the root's are certain.
static bool is_plain_view(const Lowering *l, const Tensor *t) {
  const Tensor *root = t->storage->root;
  if (t == root) return true;
  return !l->guessed && !t->storage->restrided && tensor_dtype(t) == tensor_dtype(root) &&
         !tensor_is_flipped(t, false) && !tensor_is_flipped(t, true) &&
         size_is_constant(t->offset) && shape_is_constant(tensor_strides(t));
}

bool lowering_shares_outputs(const Lowering *l) {
  Map seen = {l->b->arena};
  for (int i = 0; i < l->graph->blocks.at[0].results.count; i++) {
    const Tensor *t = output_tensor(l, i);
    if (!t) continue;
    void **slot = map_slot(&seen, (const void *)&t->storage, sizeof(Storage *));
    if (*slot || lowering_input_with(l, t->storage) >= 0) return true;
    *slot = t->storage;
  }
  return false;
}

static void ignore_problem(void *context, const Status *problem) { (void)context, (void)problem; }

Status *lower_output_views(Arena *arena, const Graph *graph, const hlow_datum *inputs,
                           OutputViews *out) {
  *out = (OutputViews){0};
  hlow_datum *converted = COPY_ARRAY(arena, hlow_datum, inputs, graph->inputs.count);
  for (int i = 0; i < graph->inputs.count; i++) {
    if (inputs[i].kind != HLOW_KIND_TENSOR) continue;
    TRY(host_validate(&inputs[i].tensor));
    converted[i].tensor.dtype = graph->inputs.at[i].port.dtype;
  }
  Request request = {converted, .given_strides = true};
  Lowered lowered;
  Lowering *l = lowering_start(arena, graph, &request, &lowered);
  l->report = ignore_problem;  // As in a survey, it goes on past sizes that depend on data.
  Status *status = lowering_run(l);
  if (status && !l->guessed) return status;
  hlow_status_free(status);
  Map firsts = {arena};  // From a storage to the first output in it.
  for (int i = 0; i < graph->blocks.at[0].results.count; i++) {
    const Tensor *t = output_tensor(l, i);
    if (!t || !is_plain_view(l, t)) continue;
    int input = lowering_input_with(l, t->storage);
    if (input >= 0 && inputs[input].tensor.dtype != converted[input].tensor.dtype) input = -1;
    void **first = map_slot(&firsts, (const void *)&t->storage, sizeof(Storage *));
    if (!*first) *first = COPY_ARRAY(arena, int, &i, 1);
    const Tensor *root = t->storage->root;
    VEC_PUSH(arena, *out,
             (OutputView){i, input, *(int *)*first, t == root, tensor_strides(t),
                          size_sub(t->offset, root->offset).value});
  }
  return NULL;
}
