// Brings weights to the engine, and does the work that depends on them alone.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "api/program.h"
#include "runtime/memory.h"

typedef struct {
  int count;
  Buffer *at[];
} Holder;

static void release_held(void *held) {
  const Holder *holder = held;
  for (int i = 0; i < holder->count; i++)
    if (holder->at[i]) buffer_free(holder->at[i]);
}

Buffer **buffers_new(Arena *arena, int count) {
  Holder *holder = arena_alloc(arena, 1, sizeof(Holder) + count * sizeof(Buffer *));
  holder->count = count;
  arena_defer(arena, release_held, holder);
  return holder->at;
}

// Pages that we have read would otherwise count as ours for as long as the graph lives.
static void release_pages(const Program *program, int index) {
  const Weight *weight = &program->graph->weights.at[index];
  if (weight->mapped) private_copy_release(weight->source);
}

static const hlow_tensor *stored_weight(const Program *program, int index) {
  return &program->graph->weights.at[index].port.sample->tensor;
}

// A frozen weight on the first device.
static Status *weight_buffer(Program *program, int index, Buffer **out) {
  if (!program->weights[index]) {
    TRY(buffer_upload(program->engine, stored_weight(program, index), BUFFER_BORROW,
                      &program->weights[index]));
    release_pages(program, index);
  }
  *out = program->weights[index];
  return NULL;
}

Status *weight_frozen(Program *program, Engine *engine, const Slot *slot, Buffer **out) {
  if (!slot->sharding) return weight_buffer(program, slot->index, out);
  struct {
    int index;
    Sharding sharding;
  } key = {slot->index, *slot->sharding};
  if ((*out = map_get(&program->spread, &key, sizeof key))) return NULL;
  Buffer **holder = buffers_new(program->arena, 1);
  TRY(buffer_spread(engine, slot->sharding, stored_weight(program, slot->index), BUFFER_BORROW,
                    holder));
  release_pages(program, slot->index);
  *out = *map_slot(&program->spread, &key, sizeof key) = *holder;
  return NULL;
}

// Variants may want it in different places, as when only some calls have sharded inputs.
Status *weight_state(Program *program, Engine *engine, const Slot *slot, Buffer **out) {
  Buffer *old = *out = program->weights[slot->index];
  if (old && buffer_lies_on(old, engine, 0, slot->sharding)) return NULL;
  hlow_tensor tensor = old ? slot->type : *stored_weight(program, slot->index);
  if (old) TRY(buffer_read(old, &tensor.data));
  TRY(slot->sharding ? buffer_spread(engine, slot->sharding, &tensor, BUFFER_COPY, out)
                     : buffer_upload(engine, &tensor, BUFFER_COPY, out));
  buffer_free(old);
  program->weights[slot->index] = *out;
  release_pages(program, slot->index);
  return NULL;
}

Status *weight_share(Engine *engine, const Slot *slot, Arena *owner, Buffer **buffer) {
  if (!slot->sharding) return NULL;
  hlow_tensor tensor = slot->type;
  Buffer **holder = buffers_new(owner, 1);
  TRY(buffer_read(*buffer, &tensor.data));
  TRY(buffer_spread(engine, slot->sharding, &tensor, BUFFER_BORROW, holder));
  *buffer = *holder;
  return NULL;
}

Status *compile_module(Engine *engine, const Module *module, bool counted, Executable **out) {
  Text text = {.arena = module->b->arena};
  TRY(ir_print(module, (PrintOptions){0}, &text));
  return executable_compile(engine, text_string(&text), text.size, counted, out);
}

// ---- The computed part

static Status *run_once(Program *program, const Module *once, Buffer **results) {
  if (!once->results.count) return NULL;
  Buffer **arguments = NEW_ARRAY(once->b->arena, Buffer *, once->arguments.count);
  for (int i = 0; i < once->arguments.count; i++)
    TRY(weight_buffer(program, once->arguments.at[i].index, &arguments[i]));
  Executable *executable;
  TRY(compile_module(program->engine, once, false, &executable));
  Status *status =
      executable_run(executable, arguments, once->arguments.count, results, once->results.count);
  executable_free(executable);
  for (int i = 0; i < once->arguments.count; i++)
    release_pages(program, once->arguments.at[i].index);
  return status;
}

// ---- The host's part

static size_t packed_bytes(const Preparation *item) {
  size_t bytes = (size_t)shape_numel(item->type->shape).value * hlow_dtype_size(item->type->dtype);
  return (bytes + TENSOR_ALIGNMENT - 1) / TENSOR_ALIGNMENT * TENSOR_ALIGNMENT;
}

// Packed weights lie side by side. Kernels stream through all of them in every call, so large pages
// save many misses of the TLB, and most weights alone are too small for one.
typedef struct {
  Arena *owner;
  size_t bytes;
  char *next;
} Shelf;

static void *shelf_take(Shelf *shelf, size_t bytes) {
  enum { LARGE_PAGE = 2 << 20 };
  if (!shelf->next) {
    shelf->next = arena_alloc_aligned(shelf->owner, shelf->bytes);
    size_t skipped = -(uintptr_t)shelf->next % LARGE_PAGE;
    if (shelf->bytes >= skipped + LARGE_PAGE)
      madvise(shelf->next + skipped, (shelf->bytes - skipped) / LARGE_PAGE * LARGE_PAGE,
              MADV_HUGEPAGE);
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

static Status *pack(Program *program, const Preparation *item, const hlow_tensor *source,
                    Shelf *shelf, Buffer **out) {
  int64_t shape[SHAPE_CAPACITY];
  hlow_tensor packed = {item->type->dtype, item->type->shape.rank, shape};
  for (int d = 0; d < packed.rank; d++) shape[d] = item->type->shape.dims[d].value;
  TRY(memory_require((int64_t)packed_bytes(item), "preparing a weight"));
  packed.data = shelf_take(shelf, packed_bytes(item));
  Buffer **holder = buffers_new(shelf->owner, 1);
  TRY(run_preparer(item, source, packed.data));
  TRY(buffer_upload(program->engine, &packed, BUFFER_BORROW, holder));
  *out = *holder;
  return NULL;
}

// Variants share what is packed straight from a weight.
static Buffer **packed_slot(Program *program, const Preparation *item, Arena *scratch) {
  const hlow_tensor *source = &item->source;
  const void *identity[] = {item->preparer, source->data};
  Text key = {.arena = scratch};
  text_append(&key, (const char *)identity, sizeof identity);
  text_printf(&key, "%s%s", host_describe(scratch, source), shape_text(scratch, item->type->shape));
  text_append(&key, (const char *)source->strides, source->rank * sizeof(int64_t));
  text_append(&key, (const char *)item->parameters, item->parameter_count * sizeof(int64_t));
  return (Buffer **)map_slot(&program->packed, key.data, key.size);
}

static Status *pack_weight(Program *program, const Preparation *item, Arena *scratch, Shelf *shelf,
                           Buffer **out) {
  Buffer **slot = packed_slot(program, item, scratch);
  if (!*slot) {
    TRY(pack(program, item, &item->source, shelf, slot));
    release_pages(program, item->weight);
  }
  *out = *slot;
  return NULL;
}

Status *weights_prepare(Program *program, const Preparations *work, Arena *owner, Buffer **out) {
  Arena *scratch = work->once.b->arena;
  Buffer **computed = buffers_new(owner, work->once.results.count);
  TRY(run_once(program, &work->once, computed));
  Shelf shared = {program->arena}, own = {owner};
  for (int i = 0; i < work->items.count; i++) {
    const Preparation *item = &work->items.at[i];
    if (item->weight >= 0 && !*packed_slot(program, item, scratch))
      shared.bytes += packed_bytes(item);
    if (item->weight < 0 && item->preparer) own.bytes += packed_bytes(item);
  }
  for (int i = 0; i < work->items.count; i++) {
    const Preparation *item = &work->items.at[i];
    hlow_tensor source = item->source;
    if (item->weight >= 0) {
      TRY(pack_weight(program, item, scratch, &shared, &out[i]));
    } else if (item->preparer) {
      TRY(buffer_read(computed[item->result], &source.data));
      TRY(pack(program, item, &source, &own, &out[i]));
    } else {
      out[i] = computed[item->result];
    }
  }
  return NULL;
}
