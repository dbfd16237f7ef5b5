// hlow_engine_handle: lets a plain C function serve a custom call.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/dtype.h"
#include "ir/handler.h"
#include "pjrt/ffi.h"
#include "program/handlers/handlers.h"

// ---- From XLA's call frame to hlow_call

static DType dtype_from_xla(int code) {
  static const DType dtypes[] = {[1] = HLOW_BOOL,
                                 [2] = HLOW_INT8,
                                 [3] = HLOW_INT16,
                                 [4] = HLOW_INT32,
                                 [5] = HLOW_INT64,
                                 [6] = HLOW_UINT8,
                                 [7] = HLOW_UINT16,
                                 [8] = HLOW_UINT32,
                                 [9] = HLOW_UINT64,
                                 [10] = HLOW_FLOAT16,
                                 [11] = HLOW_FLOAT32,
                                 [12] = HLOW_FLOAT64,
                                 [15] = HLOW_COMPLEX64,
                                 [16] = HLOW_BFLOAT16,
                                 [18] = HLOW_COMPLEX128,
                                 [19] = HLOW_FLOAT8_E5M2,
                                 [20] = HLOW_FLOAT8_E4M3FN,
                                 [24] = HLOW_FLOAT8_E5M2FNUZ,
                                 [25] = HLOW_FLOAT8_E4M3FNUZ};
  return code >= 0 && code < COUNT_OF(dtypes) ? dtypes[code] : HLOW_NO_DTYPE;
}

static const hlow_tensor *read_buffers(Arena *arena, const FfiBuffers *buffers) {
  hlow_tensor *tensors = NEW_ARRAY(arena, hlow_tensor, buffers->size);
  for (int64_t i = 0; i < buffers->size; i++) {
    const FfiBuffer *buffer = buffers->buffers[i];
    tensors[i] = (hlow_tensor){dtype_from_xla(buffer->dtype), (int)buffer->rank, buffer->dims, NULL,
                               buffer->data};
  }
  return tensors;
}

static hlow_arg read_number(DType dtype, const void *element) {
  if (dtype_in(dtype, FLOATS))
    return (hlow_arg){HLOW_ARG_FLOAT, .real = float_load(dtype, element)};
  if (!dtype_in(dtype, EXACT)) return (hlow_arg){HLOW_ARG_NONE};
  return (hlow_arg){dtype == HLOW_BOOL ? HLOW_ARG_BOOL : HLOW_ARG_INT,
                    .integer = int_load(dtype, element)};
}

static const char *read_string(Arena *arena, const FfiString *string) {
  return arena_strndup(arena, string->data, string->size);
}

static hlow_arg read_attribute(Arena *arena, int type, const void *attribute) {
  const FfiScalar *scalar = attribute;
  const FfiArray *array = attribute;
  if (type == FFI_STRING)
    return (hlow_arg){HLOW_ARG_STRING, .string = read_string(arena, attribute)};
  if (type == FFI_SCALAR) return read_number(dtype_from_xla(scalar->dtype), scalar->value);
  if (type != FFI_ARRAY) return (hlow_arg){HLOW_ARG_NONE};
  DType dtype = dtype_from_xla(array->dtype);
  hlow_arg *items = NEW_ARRAY(arena, hlow_arg, array->size);
  for (size_t i = 0; i < array->size; i++)
    items[i] = read_number(dtype, (const char *)array->data + i * hlow_dtype_size(dtype));
  return (hlow_arg){HLOW_ARG_LIST, .list = {items, array->size}};
}

static hlow_arg *read_attributes(Arena *arena, const FfiAttributes *given) {
  hlow_arg *attributes = NEW_ARRAY(arena, hlow_arg, given->size);
  for (int64_t i = 0; i < given->size; i++) {
    attributes[i] = read_attribute(arena, given->types[i], given->attrs[i]);
    attributes[i].name = read_string(arena, given->names[i]);
  }
  return attributes;
}

const hlow_arg *hlow_call_attribute(const hlow_call *call, const char *name) {
  for (size_t i = 0; i < call->attribute_count; i++)
    if (!strcmp(call->attributes[i].name, name)) return &call->attributes[i];
  return NULL;
}

// ---- The handlers of the process. They are never removed.

typedef struct Handler {
  struct Handler *next;
  int64_t number;
  hlow_handler function;
  void *context;
  char reported[512];
  char target[];
} Handler;

static Handler *handlers;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// The caller holds the lock.
static Handler *find(const char *target) {
  Handler *handler = handlers;
  while (handler && strcmp(handler->target, target) != 0) handler = handler->next;
  return handler;
}

bool handler_exists(const char *target) {
  pthread_mutex_lock(&lock);
  bool exists = find(target);
  pthread_mutex_unlock(&lock);
  return exists;
}

Status *handler_failure(int64_t number, const Origin *origin) {
  pthread_mutex_lock(&lock);
  const Handler *handler = handlers;
  while (handler && handler->number != number) handler = handler->next;
  Status *status =
      status_at(origin, HLOW_RAISED, "%s", handler ? handler->reported : HANDLER_FAILED);
  pthread_mutex_unlock(&lock);
  return status;
}

// ---- Calls

// Removes one of hlow's own attributes. Its kind is HLOW_ARG_NONE if the call does not have it.
static hlow_arg take_attribute(hlow_call *call, const char *name) {
  hlow_arg *found = (hlow_arg *)hlow_call_attribute(call, name);
  if (!found) return (hlow_arg){HLOW_ARG_NONE};
  hlow_arg taken = *found;
  memmove(found, found + 1, (call->attributes + --call->attribute_count - found) * sizeof *found);
  return taken;
}

static void report(Handler *handler, const char *message, int64_t *result) {
  *result = message ? handler->number : -1;
  if (!message) return;
  pthread_mutex_lock(&lock);
  snprintf(handler->reported, sizeof handler->reported, "%s", message);
  pthread_mutex_unlock(&lock);
}

// Gives the error that XLA is to hear of, if any.
static const char *call_handler(Arena *arena, const FfiCallFrame *frame) {
  if (ARENA_EXHAUSTED(arena)) return "out of memory";
  hlow_call call = {read_buffers(arena, &frame->args),     frame->args.size,
                    read_buffers(arena, &frame->rets),     frame->rets.size,
                    read_attributes(arena, &frame->attrs), frame->attrs.size};
  hlow_arg target = take_attribute(&call, HANDLER_NAME);
  bool reports = take_attribute(&call, HANDLER_REPORTS).kind != HLOW_ARG_NONE;
  call.result_count -= reports;

  pthread_mutex_lock(&lock);
  Handler *handler = target.kind == HLOW_ARG_STRING ? find(target.string) : NULL;
  hlow_handler function = handler ? handler->function : NULL;
  void *context = handler ? handler->context : NULL;
  pthread_mutex_unlock(&lock);
  if (!function) return "the custom call has no handler";

  const char *error = function(context, &call);
  if (error) error = arena_printf(arena, "%s: %s", target.string, error);
  if (reports) report(handler, error, call.results[call.result_count].data);
  return reports ? NULL : error;
}

static FfiError *handle(FfiCallFrame *frame) {
  if (ffi_answer_metadata(frame)) return NULL;
  Arena *arena = arena_new();
  FfiErrorCreate create = {{sizeof create}, "out of memory", FFI_UNKNOWN};
  if (arena) create.message = call_handler(arena, frame);
  FfiError *error = create.message ? frame->api->error_create(&create) : NULL;
  arena_free(arena);
  return error;
}

// ---- Adding one

// The caller holds the lock. NULL when out of memory.
static Handler *find_or_add(const char *target) {
  Handler *handler = find(target);
  size_t size = strlen(target) + 1;
  if (handler || !(handler = malloc(sizeof *handler + size))) return handler;
  *handler = (Handler){handlers, handlers ? handlers->number + 1 : 0};
  memcpy(handler->target, target, size);
  return handlers = handler;
}

hlow_status *hlow_engine_handle(hlow_engine *engine, const char *target, hlow_handler handler,
                                void *context) {
  if (!handler || !target || !*target)
    return status_new(HLOW_INVALID, "a handler needs a function and a target");
  TRY(engine_register(engine, handler_target(), handle));
  pthread_mutex_lock(&lock);
  Handler *entry = find_or_add(target);
  if (entry) {
    entry->function = handler;
    entry->context = context;
  }
  pthread_mutex_unlock(&lock);
  return entry ? NULL : status_out_of_memory();
}
