// Brings frozen weights to the engine as they are stored.
#include "program/weights.h"

#include <stdlib.h>

#include "base/os/memory.h"

// Pages that we have read would otherwise count as ours for as long as the graph lives.
void weight_release_pages(const Graph *graph, int index) {
  Bytes mapped = graph->weights.at[index].mapped;
  os_release_pages(mapped.data, mapped.size);
}

typedef struct {
  uint64_t serial;
  Sharding sharding;
} Place;

static size_t size_of_place(const Sharding *sharding) {
  return sizeof(uint64_t) + (sharding ? sizeof *sharding : 0);
}

Status *weights_frozen_once(Weights *weights, const Graph *graph, int index, Buffer **out) {
  const Weight *weight = &graph->weights.at[index];
  Buffer *known = map_get(&weights->uploaded, &weight->serial, size_of_place(NULL));
  if (known) *out = buffer_retain(known);
  if (known) return NULL;
  TRY(graph_load_weight(graph, index));
  return buffer_upload(weights->engine, &weight->port.sample->tensor, BUFFER_BORROW, out);
}

Status *weights_frozen(Weights *weights, const Graph *graph, int index, Engine *engine,
                       const Sharding *sharding, Buffer **out) {
  const Weight *weight = &graph->weights.at[index];
  Place place = {weight->serial};
  if (sharding) memcpy(&place.sharding, sharding, sizeof *sharding);
  if ((*out = map_get(&weights->uploaded, &place, size_of_place(sharding)))) return NULL;
  hlow_tensor stored;
  void *owned;
  TRY(graph_read_weight(graph, index, &stored, &owned));
  if (owned) arena_defer(weights->arena, free, owned);
  Buffer **holder = buffers_new(weights->arena, 1);
  TRY(sharding ? buffer_spread(engine, 0, sharding, &stored, BUFFER_BORROW, holder)
               : buffer_upload(weights->engine, &stored, BUFFER_BORROW, holder));
  weight_release_pages(graph, index);
  *out = *map_slot(&weights->uploaded, &place, size_of_place(sharding)) = *holder;
  return NULL;
}
