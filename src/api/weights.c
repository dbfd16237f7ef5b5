// Brings weights to the engine, and does the work that depends on them alone.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "api/program.h"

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

// Pages that we have read would otherwise count as ours for as long as the archive is mapped.
static void release_pages(const Program *program, int index) {
  const Weight *weight = &program->graph->weights.at[index];
  if (weight->mapped) file_release_pages(weight->source);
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

// Kernels stream through all of it in every call, so large pages save many misses of the TLB.
static void *allocate_packed(Arena *arena, size_t bytes) {
  enum { LARGE_PAGE = 2 << 20 };
  char *memory = arena_alloc_aligned(arena, bytes);
  size_t skipped = -(uintptr_t)memory % LARGE_PAGE;
  if (bytes >= skipped + LARGE_PAGE)
    madvise(memory + skipped, (bytes - skipped) / LARGE_PAGE * LARGE_PAGE, MADV_HUGEPAGE);
  return memory;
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
                    Arena *owner, Buffer **out) {
  int64_t shape[SHAPE_CAPACITY];
  hlow_tensor packed = {item->type->dtype, item->type->shape.rank, shape};
  for (int d = 0; d < packed.rank; d++) shape[d] = item->type->shape.dims[d].value;
  packed.data = allocate_packed(owner, host_dense_bytes(&packed));
  Buffer **holder = buffers_new(owner, 1);
  TRY(run_preparer(item, source, packed.data));
  TRY(buffer_upload(program->engine, &packed, BUFFER_BORROW, holder));
  *out = *holder;
  return NULL;
}

static Status *pack_weight(Program *program, const Preparation *item, Arena *scratch,
                           Buffer **out) {
  const hlow_tensor *source = &item->source;
  const void *identity[] = {item->preparer, source->data};
  Text key = {.arena = scratch};
  text_append(&key, (const char *)identity, sizeof identity);
  text_printf(&key, "%s%s", host_describe(scratch, source), shape_text(scratch, item->type->shape));
  text_append(&key, (const char *)source->strides, source->rank * sizeof(int64_t));
  text_append(&key, (const char *)item->parameters, item->parameter_count * sizeof(int64_t));
  if ((*out = map_get(&program->packed, key.data, key.size))) return NULL;
  TRY(pack(program, item, source, program->arena, out));
  *map_slot(&program->packed, key.data, key.size) = *out;
  release_pages(program, item->weight);
  return NULL;
}

Status *weights_prepare(Program *program, const Preparations *work, Arena *owner, Buffer **out) {
  Arena *scratch = work->once.b->arena;
  Buffer **computed = buffers_new(owner, work->once.results.count);
  TRY(run_once(program, &work->once, computed));
  for (int i = 0; i < work->items.count; i++) {
    const Preparation *item = &work->items.at[i];
    hlow_tensor source = item->source;
    if (item->weight >= 0) {
      TRY(pack_weight(program, item, scratch, &out[i]));
    } else if (item->preparer) {
      TRY(buffer_read(computed[item->result], &source.data));
      TRY(pack(program, item, &source, owner, &out[i]));
    } else {
      out[i] = computed[item->result];
    }
  }
  return NULL;
}
