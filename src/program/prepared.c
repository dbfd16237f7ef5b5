// Does the work that depends on frozen weights alone, and shares its results among variants,
// also those of other programs that have the same weights.
//
// What one variant is the first to need forms a group, which lasts until no variant uses any of it.
// So a folded batch norm is kept once for all sizes, and a table for one length goes with it.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/memory.h"
#include "passes/identity.h"
#include "pjrt/memory.h"
#include "program/weights.h"

typedef struct PreparedGroup {
  Arena *arena;
  struct PreparedGroup *next;
  const Engine *engine;
  atomic_int uses;
  atomic_bool is_complete;  // From then on `buffers` does not change.
  Map buffers;              // By a preparation's identity.
} PreparedGroup;

// ---- Groups

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // Held for a moment, and over no jump.
static PreparedGroup *groups;

static void end_use(void *group) { ((PreparedGroup *)group)->uses--; }

// NULL if no group has it.
static Buffer *find(const Weights *weights, const Preparation *item, Arena *user) {
  Buffer *buffer = NULL;
  pthread_mutex_lock(&lock);
  PreparedGroup *group = item->identity.size ? groups : NULL;
  for (; group; group = group->next)
    if (group->engine == weights->engine && group->is_complete &&
        (buffer = map_get(&group->buffers, item->identity.data, item->identity.size)))
      break;
  if (group) group->uses++;
  pthread_mutex_unlock(&lock);
  if (group) arena_defer(user, end_use, group);
  return buffer;
}

void weights_free_unused(void) {
  if (engine_was_forked()) return;  // Another thread may have held the lock.
  PreparedGroup *unused = NULL;
  pthread_mutex_lock(&lock);
  for (PreparedGroup **link = &groups, *group; (group = *link);) {
    if (group->uses) {
      link = &group->next;
      continue;
    }
    *link = group->next;
    group->next = unused;
    unused = group;
  }
  pthread_mutex_unlock(&lock);
  for (PreparedGroup *next; unused; unused = next) {
    next = unused->next;
    arena_free(unused->arena);
  }
}

// ---- Computing, on the engine

// The module for the items that `done` lacks, or for all if it is NULL.
static Module module_for(const Preparations *work, Buffer *const *done) {
  Arena *scratch = work->once.b->arena;
  Module once = {work->once.b};
  for (int i = 0; i < work->items.count; i++)
    if (!(done && done[i]) && work->items.at[i].weight < 0)
      VEC_PUSH(scratch, once.results, work->once.results.at[work->items.at[i].result]);
  for (int i = 0; once.results.count && i < work->once.arguments.count; i++)
    VEC_PUSH(scratch, once.arguments, work->once.arguments.at[i]);
  if (once.results.count) pass_prune_arguments(&once);
  return once;
}

// It may leave NULL in `results` for the items that `done` has already.
static Status *compute(Weights *weights, Order order, Buffer *const *done, Buffer **results) {
  Arena *scratch = order.work->once.b->arena;
  bool needs_any = false;
  for (int i = 0; i < order.work->items.count; i++)
    needs_any |= !done[i] && order.work->items.at[i].weight < 0;
  if (!needs_any) return NULL;
  // Only the whole was compiled ahead.
  bool does_all = order.is_stored || weights->executables->never_compiles;
  Module once = module_for(order.work, does_all ? NULL : done);

  const Port *ports = once.arguments.at;
  Buffer **arguments = buffers_new(scratch, once.arguments.count);
  Buffer **computed = NEW_ARRAY(scratch, Buffer *, once.results.count);
  for (int i = 0; i < once.arguments.count; i++)
    TRY(weights_frozen_once(weights, order.graph, ports[i].index, &arguments[i]));
  Found found;
  TRY(executables_for_module(weights->executables, weights->engine, &once, 0, &found));
  Status *status = executable_run(found.executable, arguments, once.arguments.count, computed,
                                  once.results.count);
  executable_free(found.executable);
  for (int i = 0; i < once.results.count; i++) results[once.results.at[i].index] = computed[i];
  for (int i = 0; i < once.arguments.count; i++) weight_release_pages(order.graph, ports[i].index);
  return status;
}

// ---- Packing, on the host

static size_t exact_bytes(const Preparation *item) {
  return (size_t)shape_numel(item->type->shape).value * hlow_dtype_size(item->type->dtype);
}

static size_t packed_bytes(const Preparation *item) {
  return (exact_bytes(item) + TENSOR_ALIGNMENT - 1) / TENSOR_ALIGNMENT * TENSOR_ALIGNMENT;
}

static Status *lend(Engine *engine, const Preparation *item, void *data, Buffer **out) {
  int64_t shape[SHAPE_CAPACITY];
  hlow_tensor tensor = {item->type->dtype, item->type->shape.rank, shape, NULL, data};
  for (int d = 0; d < tensor.rank; d++) shape[d] = item->type->shape.dims[d].value;
  return buffer_upload(engine, &tensor, BUFFER_BORROW, out);
}

// Packed weights lie side by side. Kernels stream through all of them in every call, so large pages
// save many misses of the TLB, and most weights alone are too small for one.
typedef struct {
  Arena *owner;
  size_t bytes;
  char *next;
} Shelf;

static void *shelf_take(Shelf *shelf, size_t bytes) {
  if (!shelf->next) {
    shelf->next = arena_alloc_aligned(shelf->owner, shelf->bytes);
    os_prefer_large_pages(shelf->next, shelf->bytes);
  }
  shelf->next += bytes;
  return shelf->next - bytes;
}

static Status *run_preparer(const Preparation *item, const hlow_tensor *source, void *out) {
  if (source->dtype == item->operand_dtype) {
    item->preparer->run(source, item->parameters, out);
    return NULL;
  }
  // The narrow elements are gathered at the front, and widened from the back.
  int64_t count = host_numel(source), size = (int64_t)hlow_dtype_size(source->dtype),
          strides[HLOW_MAX_RANK];
  float *wide = malloc(count * sizeof(float));
  if (!wide) return status_out_of_memory();
  hlow_tensor dense = {source->dtype, source->rank, source->shape, NULL, wide};
  host_copy(&dense, source);
  for (int64_t i = count - 1; i >= 0; i--)
    wide[i] = (float)float_load(source->dtype, (char *)wide + i * size);
  host_strides(&dense, strides);
  dense = (hlow_tensor){HLOW_FLOAT32, source->rank, source->shape, strides, wide};
  item->preparer->run(&dense, item->parameters, out);
  free(wide);
  return NULL;
}

static Status *pack(Engine *engine, const Preparation *item, const hlow_tensor *source,
                    Shelf *shelf, Buffer **out) {
  TRY(memory_require(engine_platform(engine), (int64_t)packed_bytes(item), "preparing a weight"));
  void *data = shelf_take(shelf, packed_bytes(item));
  TRY(run_preparer(item, source, data));
  return lend(engine, item, data, out);
}

// ---- Forms that were made ahead

static Digest stored_name(Order order, const Preparation *item) {
  return digest_of(
      identity_from(order.work->once.b->arena, item->identity, order.graph->serials->first), 0);
}

Status *weights_executable(Weights *weights, const Preparations *work, Found *out) {
  Module once = module_for(work, NULL);
  return executables_for_module(weights->executables, weights->engine, &once, 0, out);
}

Status *weights_record(Weights *weights, Order order, Buffer *const *forms) {
  for (int i = 0; i < order.work->items.count; i++) {
    const Preparation *item = &order.work->items.at[i];
    if (!item->identity.size) continue;
    Bytes form = {.size = exact_bytes(item)};
    TRY(buffer_read_in(weights->arena, forms[i], (void **)&form.data));
    blobs_add(weights->executables->recording, stored_name(order, item).text, form);
  }
  return NULL;
}

// Empty unless the form is there.
static Digest find_stored(const Weights *weights, Order order, const Preparation *item) {
  if (!item->identity.size) return (Digest){{0}};
  Digest name = stored_name(order, item);
  bool is_there = blobs_size(weights->executables->stored, name.text) == (int64_t)exact_bytes(item);
  return is_there ? name : (Digest){{0}};
}

static void remember(PreparedGroup *group, const Preparation *item, Buffer *buffer) {
  if (item->identity.size)
    *map_slot(&group->buffers, item->identity.data, item->identity.size) = buffer;
}

// Fills in those items of `out` that are NULL and stored. One that is damaged is left.
static Status *read_stored(Weights *weights, Order order, PreparedGroup *group, Buffer **out) {
  const Preparations *work = order.work;
  Arena *scratch = work->once.b->arena;
  Digest *names = NEW_ARRAY(scratch, Digest, work->items.count);
  Shelf shelf = {group->arena};
  for (int i = 0; i < work->items.count; i++) {
    if (!out[i]) names[i] = find_stored(weights, order, &work->items.at[i]);
    if (*names[i].text) shelf.bytes += packed_bytes(&work->items.at[i]);
  }
  const Blobs *blobs = weights->executables->stored;
  if (shelf.bytes && weights->maps) TRY(blobs_map(group->arena, blobs, &blobs));
  VEC(BlobRead) reads = {0};
  for (int i = 0; i < work->items.count; i++) {
    if (!*names[i].text) continue;
    void *room = blobs->mapping.data ? NULL : shelf_take(&shelf, packed_bytes(&work->items.at[i]));
    VEC_PUSH(scratch, reads, (BlobRead){names[i].text, room});
  }
  blobs_read_all(blobs, reads.at, reads.count, engine_threads(weights->engine));
  Buffer **made = buffers_new(group->arena, work->items.count);
  for (int i = 0, next = 0; i < work->items.count; i++) {
    void *data = *names[i].text ? reads.at[next++].bytes.data : NULL;
    if (!data) continue;
    TRY(lend(weights->engine, &work->items.at[i], data, &made[i]));
    remember(group, &work->items.at[i], out[i] = made[i]);
  }
  return NULL;
}

// ---- Making the others

// Takes `computed[item->result]`, if the item has one.
static Status *make(Weights *weights, Order order, const Preparation *item, Buffer **computed,
                    Shelf *shelf, Buffer **out) {
  Arena *scratch = order.work->once.b->arena;
  hlow_tensor source = item->source;
  if (item->weight >= 0) {
    TRY(graph_load_weight(order.graph, item->weight));
    TRY(pack(weights->engine, item, &source, shelf, out));
    weight_release_pages(order.graph, item->weight);
    return NULL;
  }
  Buffer **result = &computed[item->result];
  if (item->preparer) {
    TRY(buffer_read_in(scratch, *result, &source.data));
    TRY(pack(weights->engine, item, &source, shelf, out));
    buffer_free(*result);
  } else {
    *out = *result;
  }
  *result = NULL;
  return NULL;
}

// Fills in the items of `out` that are NULL.
static Status *fill(Weights *weights, Order order, PreparedGroup *group, Buffer **computed,
                    Buffer **out) {
  const Preparations *work = order.work;
  Shelf shelf = {group->arena};
  for (int i = 0; i < work->items.count; i++)
    if (!out[i] && work->items.at[i].preparer) shelf.bytes += packed_bytes(&work->items.at[i]);
  Buffer **made = buffers_new(group->arena, work->items.count);
  for (int i = 0; i < work->items.count; i++) {
    const Preparation *item = &work->items.at[i];
    if (!out[i] && item->identity.size)
      out[i] = map_get(&group->buffers, item->identity.data, item->identity.size);
    if (out[i]) continue;
    TRY(make(weights, order, item, computed, &shelf, &made[i]));
    remember(group, item, out[i] = made[i]);
  }
  return NULL;
}

static Status *make_missing(Weights *weights, Order order, PreparedGroup *group, Buffer **out) {
  if (ARENA_EXHAUSTED(group->arena)) return status_out_of_memory();
  if (order.is_stored && weights->has_stored_forms) TRY(read_stored(weights, order, group, out));
  for (int i = 0; order.work->cannot_be_made && i < order.work->items.count; i++)
    if (!out[i]) return status_new(HLOW_INVALID, "a prepared weight is missing or damaged");
  Buffer **computed = buffers_new(order.work->once.b->arena, order.work->once.results.count + 1);
  TRY(compute(weights, order, out, computed));
  return fill(weights, order, group, computed, out);
}

// NULL when out of memory.
static PreparedGroup *add_group(Weights *weights, Arena *arena) {
  if (ARENA_EXHAUSTED(arena)) {
    arena_free(arena);
    return NULL;
  }
  PreparedGroup *group = NEW(arena, PreparedGroup);
  pthread_mutex_lock(&lock);
  *group = (PreparedGroup){arena, groups, weights->engine, 1, .buffers = {arena}};
  groups = group;
  pthread_mutex_unlock(&lock);
  return group;
}

Status *weights_prepare(Weights *weights, Order order, Arena *user, Buffer **out) {
  const Preparations *work = order.work;
  bool has_all = true;
  for (int i = 0; i < work->items.count; i++) {
    out[i] = find(weights, &work->items.at[i], user);
    has_all &= out[i] != NULL;
  }
  weights_free_unused();
  if (has_all) return NULL;
  Arena *arena = arena_new();
  PreparedGroup *group = arena ? add_group(weights, arena) : NULL;
  if (!group) return status_out_of_memory();
  arena_defer(user, end_use, group);
  TRY(make_missing(weights, order, group, out));
  group->is_complete = true;
  return NULL;
}
