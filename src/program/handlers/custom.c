// hlow_engine_handle: lets a plain C function serve a custom call.
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/arena.h"
#include "base/dtype.h"
#include "ir/exchange.h"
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

// ---- The handlers of the process
//
// XLA keeps one bare function for each target, for as long as the process lives, and does not tell
// it which target was called. So each target gets a slot, and each slot has a function.

enum { MOST_TARGETS = 256, LONGEST_TARGET = 127 };

typedef struct {
  char target[LONGEST_TARGET + 1];
  hlow_handler handler;
  void *context;
} HandlerSlot;

static HandlerSlot slots[MOST_TARGETS];
static char reported[MOST_TARGETS][512];
static pthread_mutex_t slots_lock = PTHREAD_MUTEX_INITIALIZER;

// The position of HANDLER_REPORTS among the attributes, or -1.
static int64_t find_reporting(const FfiAttributes *attributes) {
  for (int64_t i = 0; i < attributes->size; i++) {
    const FfiString *name = attributes->names[i];
    if (name->size == strlen(HANDLER_REPORTS) && !memcmp(name->data, HANDLER_REPORTS, name->size))
      return i;
  }
  return -1;
}

static void report(int index, const char *message, const FfiBuffers *results) {
  *(int64_t *)results->buffers[results->size - 1]->data = message ? index : -1;
  if (!message) return;
  pthread_mutex_lock(&slots_lock);
  snprintf(reported[index], sizeof reported[index], "%s", message);
  pthread_mutex_unlock(&slots_lock);
}

Status *handler_failure(int64_t number, const Origin *origin) {
  pthread_mutex_lock(&slots_lock);
  bool is_known = number >= 0 && number < MOST_TARGETS;
  Status *status =
      status_at(origin, HLOW_RAISED, "%s", is_known ? reported[number] : HANDLER_FAILED);
  pthread_mutex_unlock(&slots_lock);
  return status;
}

static const char *call_handler(Arena *arena, const HandlerSlot *slot, const FfiCallFrame *frame) {
  if (ARENA_EXHAUSTED(arena)) return "out of memory";
  int64_t own = find_reporting(&frame->attrs), hidden = own >= 0;
  hlow_arg *attributes = read_attributes(arena, &frame->attrs);
  if (hidden) attributes[own] = attributes[frame->attrs.size - 1];
  hlow_call call = {
      read_buffers(arena, &frame->args), frame->args.size, read_buffers(arena, &frame->rets),
      frame->rets.size - hidden,         attributes,       frame->attrs.size - hidden};
  const char *error = slot->handler(slot->context, &call);
  return error ? arena_printf(arena, "%s: %s", slot->target, error) : NULL;
}

static FfiError *handle(int index, FfiCallFrame *frame) {
  if (ffi_answer_metadata(frame)) return NULL;
  pthread_mutex_lock(&slots_lock);
  HandlerSlot slot = slots[index];
  pthread_mutex_unlock(&slots_lock);
  Arena *arena = arena_new();
  FfiErrorCreate create = {{sizeof create}, "out of memory", FFI_UNKNOWN};
  if (arena) create.message = call_handler(arena, &slot, frame);
  bool reports = find_reporting(&frame->attrs) >= 0;
  if (reports) report(index, create.message, &frame->rets);
  FfiError *error = create.message && !reports ? frame->api->error_create(&create) : NULL;
  arena_free(arena);
  return error;
}

// X(0000) to X(0377), in octal.
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
// clang-format off
#define SIXTY_FOUR(X, n) \
  EIGHT(X, n##0) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) \
  EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define EVERY_SLOT(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03)
#define DEFINE_ENTRY(n) static FfiError *entry_##n(FfiCallFrame *frame) { return handle(n, frame); }
#define LIST_ENTRY(n) entry_##n,
EVERY_SLOT(DEFINE_ENTRY)
static FfiError *(*const entries[MOST_TARGETS])(FfiCallFrame *) = {EVERY_SLOT(LIST_ENTRY)};
// clang-format on

// The slot of `target`, or else the first that is free. The caller holds the lock.
static int slot_for(const char *target) {
  int i = 0;
  while (i < MOST_TARGETS && slots[i].handler && strcmp(slots[i].target, target) != 0) i++;
  return i;
}

bool handler_exists(const char *target) {
  pthread_mutex_lock(&slots_lock);
  int i = slot_for(target);
  bool exists = i < MOST_TARGETS && slots[i].handler;
  pthread_mutex_unlock(&slots_lock);
  return exists;
}

hlow_status *hlow_engine_handle(hlow_engine *engine, const char *target, hlow_handler handler,
                                void *context) {
  if (!handler || !target || !*target || strlen(target) > LONGEST_TARGET)
    return status_new(HLOW_INVALID, "a handler needs a function, and a target of 1 to %d bytes",
                      LONGEST_TARGET);
  TRY(engine_check_process());
  HandlerSlot slot = {.handler = handler, .context = context};
  memcpy(slot.target, target, strlen(target));
  pthread_mutex_lock(&slots_lock);
  int i = slot_for(target);
  if (i < MOST_TARGETS) slots[i] = slot;
  pthread_mutex_unlock(&slots_lock);
  if (i == MOST_TARGETS)
    return status_new(HLOW_UNSUPPORTED, "a process can handle at most %d targets", MOST_TARGETS);
  return engine_register(engine, target, entries[i]);
}
