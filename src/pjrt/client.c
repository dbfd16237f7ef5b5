// Creates a plugin's client: the options that it takes, and the store through which its processes
// meet.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pjrt/engine.h"

// ---- The store, as PJRT's key-value callbacks

static PJRT_Error *store_error(const PJRT_CallbackError *make, PJRT_Error_Code code,
                               const char *what, const char *key, size_t key_size) {
  char message[256];
  snprintf(message, sizeof message, "%s %.*s", what, (int)key_size, key);
  return (*make)(code, message, strlen(message));
}

static void free_value(char *value) { free(value); }

static PJRT_Error *get(PJRT_KeyValueGetCallback_Args *args) {
  const hlow_store *store = args->user_arg;
  args->value =
      store->get(store->context, args->key, args->key_size, args->timeout_in_ms, &args->value_size);
  args->value_deleter_callback = free_value;
  if (args->value) return NULL;
  return store_error(args->callback_error, PJRT_Error_Code_DEADLINE_EXCEEDED,
                     "no rank has put in the store the key", args->key, args->key_size);
}

static PJRT_Error *try_get(PJRT_KeyValueTryGetCallback_Args *args) {
  const hlow_store *store = args->user_arg;
  args->value = store->get(store->context, args->key, args->key_size, 0, &args->value_size);
  args->value_deleter_callback = free_value;
  if (args->value) return NULL;
  return store_error(args->callback_error, PJRT_Error_Code_NOT_FOUND, "the store lacks the key",
                     args->key, args->key_size);
}

static PJRT_Error *put(PJRT_KeyValuePutCallback_Args *args) {
  const hlow_store *store = args->user_arg;
  if (store->put(store->context, args->key, args->key_size, args->value, args->value_size))
    return NULL;
  return store_error(args->callback_error, PJRT_Error_Code_UNAVAILABLE,
                     "the store did not take the key", args->key, args->key_size);
}

// ---- The client

// It points into `option`.
static PJRT_NamedValue named_value(const ClientOption *option) {
  PJRT_NamedValue value = {.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                           .name = option->name,
                           .name_size = strlen(option->name),
                           .value_size = 1};
  switch (option->type) {
    case OPTION_BOOL:
      value.type = PJRT_NamedValue_kBool;
      value.bool_value = option->value;
      break;
    case OPTION_INT:
      value.type = PJRT_NamedValue_kInt64;
      value.int64_value = option->value;
      break;
    case OPTION_INT_LIST:
      value.type = PJRT_NamedValue_kInt64List;
      value.int64_array_value = &option->value;
      break;
  }
  return value;
}

Status *client_create(Engine *engine, int devices) {
  const Platform *platform = engine->platform;
  hlow_store *store = &engine->store;
  ClientOption options[MOST_CLIENT_OPTIONS];
  PJRT_NamedValue values[MOST_CLIENT_OPTIONS];
  int count = platform->client_options ? platform->client_options(devices, store, options) : 0;
  for (int i = 0; i < count; i++) values[i] = named_value(&options[i]);
  PJRT_ARGS(Client_Create, create, .create_options = values, .num_options = count);
  engine->is_joined = platform->joins_processes && store->size > 0;
  if (engine->is_joined) {
    create.kv_get_callback = get;
    create.kv_try_get_callback = try_get;
    create.kv_put_callback = put;
    create.kv_get_user_arg = create.kv_try_get_user_arg = create.kv_put_user_arg = store;
  }
  TRY(plugin_start_failure(engine->arena, PJRT_CALL(engine->api, Client_Create, create),
                           engine->path, platform));
  engine->client = create.client;
  engine->owns_client = true;
  return NULL;
}

Status *device_identify(Arena *arena, const Engine *engine, size_t index, const char **kind,
                        int *id) {
  PJRT_ARGS(Device_GetDescription, device, .device = engine->devices[index]);
  TRY(PJRT_CALL(engine->api, Device_GetDescription, device));
  PJRT_ARGS(DeviceDescription_Kind, model, .device_description = device.device_description);
  PJRT_ARGS(DeviceDescription_Id, number, .device_description = device.device_description);
  TRY(PJRT_CALL(engine->api, DeviceDescription_Kind, model));
  TRY(PJRT_CALL(engine->api, DeviceDescription_Id, number));
  *kind = arena_strndup(arena, model.device_kind, model.device_kind_size);
  *id = number.id;
  return NULL;
}
