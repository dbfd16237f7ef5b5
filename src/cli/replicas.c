// --replicas and --group: the model's world, and each replica's inputs and results.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

hlow_status *read_archive(const Options *options, hlow_graph **out) {
  return hlow_graph_read_program(path_of(options->operands[0]), options->program_name, out);
}

hlow_graph *place_model(hlow_graph *read, const Options *options) {
  hlow_graph *placed;
  hlow_world world = options->world;
  world.struct_size = HLOW_WORLD_SIZE;
  declare_custom_calls(read, options);
  must(hlow_graph_place(read, &world, &placed));
  hlow_graph_free(read);
  return placed;
}

hlow_graph *read_model(const Options *options) {
  hlow_graph *read;
  must(read_archive(options, &read));
  return place_model(read, options);
}

// ---- Inputs

// The length of "NAME=" in the operand, or 0 if it has no name.
static size_t name_length(const char *operand) {
  const char *equals = strchr(operand, '=');
  return equals && access(operand, F_OK) ? (size_t)(equals - operand) + 1 : 0;
}

// How many of the first `count` operands have the name that `model` has, or like it have none.
static int namesakes(char *const *operands, int count, const char *model) {
  size_t length = name_length(model);
  int found = 0;
  for (int i = 0; i < count; i++)
    found += name_length(operands[i]) == length && !strncmp(operands[i], model, length);
  return found;
}

// A name that comes once for each replica goes to each in turn, and any other goes to all. With
// `divides`, the operands that have no name are cut into equal runs.
static int share_of(const Options *options, int replica, int replicas, bool divides, char **share) {
  char *const *operands = options->operands + 1;
  int count = options->operand_count - 1, taken = 0;
  for (int i = 0; i < count; i++) {
    int all = namesakes(operands, count, operands[i]);
    bool is_cut = name_length(operands[i]) ? all == replicas : divides && all % replicas == 0;
    if (!is_cut || namesakes(operands, i, operands[i]) / (all / replicas) == replica)
      share[taken++] = operands[i];
  }
  return taken;
}

Inputs replica_inputs(const hlow_graph *graph, const Options *options, int replica, int replicas) {
  char **share = allocate(options->operand_count, sizeof *share);
  bool divides =
      replicas > 1 && inputs_suffice(graph, share, share_of(options, 0, replicas, true, share));
  int count = share_of(options, replica, replicas, divides, share);
  Inputs inputs = inputs_gather(graph, share, count, replica, replicas);
  free(share);
  return inputs;
}

// ---- Results

static hlow_tensor as_tensor(const hlow_datum *datum) {
  if (datum->kind == HLOW_KIND_TENSOR) return datum->tensor;
  if (datum->kind == HLOW_KIND_UINT)
    return (hlow_tensor){HLOW_UINT64, .data = (void *)&datum->integer};
  return (hlow_tensor){datum->kind == HLOW_KIND_FLOAT ? HLOW_FLOAT64 : HLOW_INT64,
                       .data = (void *)&datum->integer};
}

hlow_datum stack_results(const char *name, hlow_result *const *results, size_t stride, int replicas,
                         int64_t shape[HLOW_MAX_RANK + 1]) {
  const hlow_datum *first = hlow_result_datum(results[0]);
  if (first->kind == HLOW_KIND_NONE || first->kind == HLOW_KIND_STRING) return *first;
  hlow_tensor row = as_tensor(first);
  if (first->kind == HLOW_KIND_BOOL) row.dtype = HLOW_BOOL;
  size_t bytes = element_count(&row) * hlow_dtype_size(row.dtype);
  char *data = allocate(replicas, bytes);
  shape[0] = replicas;
  for (int d = 0; d < row.rank; d++) shape[d + 1] = row.shape[d];
  for (int r = 0; r < replicas; r++) {
    hlow_tensor from = as_tensor(hlow_result_datum(results[r * stride]));
    for (int d = 0; d < row.rank; d++)
      if (from.shape[d] != row.shape[d])
        fail("cannot save %s, as replicas 0 and %d give it different shapes", name, r);
    row.data = data + r * bytes;
    must(hlow_tensor_convert(&row, &from, NULL));
  }
  return (hlow_datum){HLOW_KIND_TENSOR, .tensor = {row.dtype, row.rank + 1, shape, NULL, data}};
}
