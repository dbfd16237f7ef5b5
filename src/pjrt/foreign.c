// Buffers whose memory on the device is shared with another library, in the order of its streams.
#include "base/tensor.h"
#include "pjrt/engine.h"

// The plugin has several such streams, and hands them out in turn. So the first one is kept.
hlow_status *hlow_engine_stream(hlow_engine *engine, intptr_t *out) {
  *out = engine->stream;
  TRY(engine_require_device(engine));
  if (*out) return NULL;
  const PjrtStreamExtension *streams = pjrt_stream_extension(engine->api);
  if (!streams) return pjrt_lacks("Stream_Extension");
  PjrtStreamQuestion question = {sizeof question, engine->devices[0]};
  TRY(pjrt_status(engine->api, streams->get_stream(&question)));
  if (atomic_compare_exchange_strong(&engine->stream, out, question.stream)) *out = question.stream;
  return NULL;
}

// The plugin calls it on a thread of its own, and maybe before the device has finished with the
// memory. It is of no use, then, but the plugin aborts without one.
static void ignore_deletion(void *memory, void *context) { (void)memory, (void)context; }

Status *buffer_borrow(Engine *engine, const hlow_tensor *tensor, void (*release)(void *context),
                      void *context, Buffer **out) {
  intptr_t stream;
  TRY(hlow_engine_stream(engine, &stream));
  PJRT_ARGS(Device_DefaultMemory, memory, .device = engine->devices[0]);
  TRY(PJRT_CALL(engine->api, Device_DefaultMemory, memory));
  int64_t minor_to_major[HLOW_MAX_RANK];
  PJRT_Buffer_MemoryLayout layout = pjrt_row_major(tensor->rank, minor_to_major);
  PJRT_ARGS(Client_CreateViewOfDeviceBuffer, view, .client = engine->client,
            .device_buffer_ptr = tensor->data, .dims = tensor->shape, .num_dims = tensor->rank,
            .element_type = element_types[tensor->dtype], .layout = &layout,
            .device = engine->devices[0], .stream = stream, .memory = memory.memory,
            .on_delete_callback = ignore_deletion);
  TRY(PJRT_CALL(engine->api, Client_CreateViewOfDeviceBuffer, view));
  TRY(buffer_adopt(engine, 0, false, view.buffer, out));
  (*out)->is_foreign = true;
  (*out)->release = release;
  (*out)->release_context = context;
  return NULL;
}

bool buffer_is_foreign(const Buffer *buffer) { return buffer->is_foreign; }

Status *buffer_lend(Buffer *buffer, intptr_t stream, void **data) {
  const PJRT_Api *api = buffer->engine->api;
  TRY(engine_check_process());
  if (buffer->spread || buffer->device)
    return status_new(HLOW_UNSUPPORTED,
                      "only a tensor that is whole on the first device can be lent");
  const PjrtStreamExtension *streams = pjrt_stream_extension(api);
  if (!streams) return pjrt_lacks("Stream_Extension");
  PjrtStreamWait wait = {sizeof wait, stream, buffer->handle};
  TRY(pjrt_status(api, streams->wait_stream(&wait)));
  PJRT_ARGS(Buffer_OpaqueDeviceMemoryDataPointer, address, .buffer = buffer->handle);
  TRY(PJRT_CALL(api, Buffer_OpaqueDeviceMemoryDataPointer, address));
  buffer->is_foreign = true;
  *data = address.device_memory_ptr;
  return NULL;
}
