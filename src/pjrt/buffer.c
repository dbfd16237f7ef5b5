// Moves tensors between the host and the device, sharing memory where those are the same.
#include <stdalign.h>
#include <stdlib.h>

#include "base/tensor.h"
#include "pjrt/engine.h"
#include "pjrt/memory.h"

const PJRT_Buffer_Type element_types[DTYPE_COUNT] = {
    [HLOW_BOOL] = PJRT_Buffer_Type_PRED,
    [HLOW_UINT8] = PJRT_Buffer_Type_U8,
    [HLOW_UINT16] = PJRT_Buffer_Type_U16,
    [HLOW_UINT32] = PJRT_Buffer_Type_U32,
    [HLOW_UINT64] = PJRT_Buffer_Type_U64,
    [HLOW_INT8] = PJRT_Buffer_Type_S8,
    [HLOW_INT16] = PJRT_Buffer_Type_S16,
    [HLOW_INT32] = PJRT_Buffer_Type_S32,
    [HLOW_INT64] = PJRT_Buffer_Type_S64,
    [HLOW_FLOAT16] = PJRT_Buffer_Type_F16,
    [HLOW_BFLOAT16] = PJRT_Buffer_Type_BF16,
    [HLOW_FLOAT32] = PJRT_Buffer_Type_F32,
    [HLOW_FLOAT64] = PJRT_Buffer_Type_F64,
    [HLOW_COMPLEX64] = PJRT_Buffer_Type_C64,
    [HLOW_COMPLEX128] = PJRT_Buffer_Type_C128,
    [HLOW_FLOAT8_E4M3FN] = PJRT_Buffer_Type_F8E4M3FN,
    [HLOW_FLOAT8_E5M2] = PJRT_Buffer_Type_F8E5M2,
    [HLOW_FLOAT8_E4M3FNUZ] = PJRT_Buffer_Type_F8E4M3FNUZ,
    [HLOW_FLOAT8_E5M2FNUZ] = PJRT_Buffer_Type_F8E5M2FNUZ,
};

// The address of every empty tensor.
static alignas(TENSOR_ALIGNMENT) char nothing[TENSOR_ALIGNMENT];

Status *buffer_new(Engine *engine, int device, bool ready, Buffer **out) {
  *out = malloc(sizeof **out);
  if (!*out) return status_out_of_memory();
  **out = (Buffer){engine_retain(engine), NULL, ready, .device = device, .references = 1};
  return NULL;
}

Status *buffer_adopt(Engine *engine, int device, bool ready, PJRT_Buffer *handle, Buffer **out) {
  Status *status = buffer_new(engine, device, ready, out);
  if (status)
    PJRT_RELEASE(engine->api, Buffer_Destroy, .buffer = handle);
  else
    (*out)->handle = handle;
  return status;
}

Buffer *buffer_retain(Buffer *buffer) {
  buffer->references++;
  return buffer;
}

bool buffer_is_intact(const Buffer *buffer) {
  if (!buffer) return false;
  if (buffer->spread) {
    bool intact = true;
    for (int i = 0; i < buffer_sharding(buffer)->mesh.device_count; i++)
      intact &= buffer_is_intact(buffer_part((Buffer *)buffer, i));
    return intact;
  }
  PJRT_ARGS(Buffer_IsDeleted, question, .buffer = buffer->handle, .is_deleted = true);
  hlow_status_free(PJRT_CALL(buffer->engine->api, Buffer_IsDeleted, question));
  return !question.is_deleted;
}

void buffer_free(Buffer *buffer) {
  if (!buffer || --buffer->references) return;
  if (buffer->spread)
    spread_free(buffer->engine, buffer->spread);
  else if (buffer->handle && !engine_was_forked())
    PJRT_RELEASE(buffer->engine->api, Buffer_Destroy, .buffer = buffer->handle);
  hlow_engine_free(buffer->engine);
  if (buffer->release) buffer->release(buffer->release_context);
  free(buffer);
}

Status *buffer_upload(Engine *engine, const hlow_tensor *tensor, BufferMode mode, Buffer **out) {
  return buffer_upload_to(engine, 0, tensor, mode, out);
}

Status *buffer_upload_to(Engine *engine, int device, const hlow_tensor *tensor, BufferMode mode,
                         Buffer **out) {
  *out = NULL;
  TRY(engine_require_device(engine));
  const void *data = host_numel(tensor) ? tensor->data : nothing;
  bool dense = host_is_dense(tensor);
  bool shared = mode != BUFFER_COPY && engine->platform->shares_memory && dense &&
                (uintptr_t)data % TENSOR_ALIGNMENT == 0;
  if (engine->platform->shares_memory && !shared)
    TRY(memory_require(engine->platform, (int64_t)host_dense_bytes(tensor), "copying a tensor"));
  int64_t byte_strides[HLOW_MAX_RANK];
  for (int d = 0; !dense && d < tensor->rank; d++)
    byte_strides[d] = tensor->strides[d] * (int64_t)hlow_dtype_size(tensor->dtype);

  // A copy is asked for outright. Left to decide, the plugin would make it after we have returned.
  PJRT_ARGS(Client_BufferFromHostBuffer, upload, .client = engine->client,
            .device = engine->devices[device], .data = data, .type = element_types[tensor->dtype],
            .dims = tensor->shape, .num_dims = tensor->rank,
            .byte_strides = dense ? NULL : byte_strides,
            .num_byte_strides = dense ? 0 : tensor->rank,
            .host_buffer_semantics = !shared ? PJRT_HostBufferSemantics_kImmutableOnlyDuringCall
                                     : mode == BUFFER_IN_PLACE
                                         ? PJRT_HostBufferSemantics_kMutableZeroCopy
                                         : PJRT_HostBufferSemantics_kImmutableZeroCopy);
  int64_t start = shared ? 0 : clock_nanoseconds();
  TRY(PJRT_CALL(engine->api, Client_BufferFromHostBuffer, upload));
  if (!shared) engine_account(engine, WORK_UPLOAD, 1, start);
  PJRT_RELEASE(engine->api, Event_Destroy, .event = upload.done_with_host_buffer);
  return buffer_adopt(engine, device, shared, upload.buffer, out);
}

static Status *read_in_place(const Buffer *buffer, void **data) {
  const PJRT_Api *api = buffer->engine->api;
  if (!buffer->ready) {
    PJRT_ARGS(Buffer_ReadyEvent, ready, .buffer = buffer->handle);
    TRY(PJRT_CALL(api, Buffer_ReadyEvent, ready));
    TRY(pjrt_await(api, ready.event));
  }
  PJRT_ARGS(Buffer_OpaqueDeviceMemoryDataPointer, address, .buffer = buffer->handle);
  TRY(PJRT_CALL(api, Buffer_OpaqueDeviceMemoryDataPointer, address));
  *data = address.device_memory_ptr ? address.device_memory_ptr : nothing;
  return NULL;
}

// The caller frees `*data`, even on failure.
static Status *download(const Buffer *buffer, void **data) {
  const PJRT_Api *api = buffer->engine->api;
  PJRT_ARGS(Buffer_Dimensions, shape, .buffer = buffer->handle);
  TRY(PJRT_CALL(api, Buffer_Dimensions, shape));

  // Without a layout, the elements would come in the device's own order.
  int64_t minor_to_major[HLOW_MAX_RANK];
  if (shape.num_dims > HLOW_MAX_RANK)
    return status_new(HLOW_INTERNAL, "a result's rank is too high");
  PJRT_Buffer_MemoryLayout row_major = pjrt_row_major((int)shape.num_dims, minor_to_major);

  // The first call, with no destination, gives the size.
  PJRT_ARGS(Buffer_ToHostBuffer, copy, .src = buffer->handle, .host_layout = &row_major);
  TRY(PJRT_CALL(api, Buffer_ToHostBuffer, copy));
  if (posix_memalign(data, TENSOR_ALIGNMENT, copy.dst_size + 1)) return status_out_of_memory();
  copy.dst = *data;
  TRY(PJRT_CALL(api, Buffer_ToHostBuffer, copy));
  return pjrt_await(api, copy.event);
}

Status *buffer_read(Buffer *buffer, HostView *out) {
  *out = (HostView){0};
  TRY(engine_check_process());
  if (buffer->spread && !buffer_sharding(buffer)->split_count) buffer = buffer_part(buffer, 0);
  if (buffer->engine->platform->shares_memory && !buffer->spread)
    return read_in_place(buffer, &out->data);
  void *copy = NULL;
  int64_t start = clock_nanoseconds();
  Status *status =
      buffer->spread ? spread_assemble(buffer->spread, &copy) : download(buffer, &copy);
  if (!buffer->spread) engine_account(buffer->engine, WORK_DOWNLOAD, 1, start);
  if (status)
    free(copy);
  else
    *out = (HostView){copy, copy};
  return status;
}

Status *buffer_read_in(Arena *arena, Buffer *buffer, void **data) {
  HostView view;
  TRY(buffer_read(buffer, &view));
  if (view.owned) arena_defer(arena, free, view.owned);
  *data = view.data;
  return NULL;
}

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
