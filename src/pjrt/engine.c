// Opens an engine, which owns a plugin's client, and describes it.
#include "pjrt/engine.h"

#include <jansson.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_load.h"
#include "base/os/threads.h"
#include "base/text.h"
#include "pjrt/memory.h"
#include "pjrt/threads.h"

// ---- Opening

static Status *inspect_client(Engine *engine) {
  PJRT_ARGS(Client_PlatformName, name, .client = engine->client);
  PJRT_ARGS(Client_PlatformVersion, version, .client = engine->client);
  PJRT_ARGS(Client_AddressableDevices, devices, .client = engine->client);
  TRY(PJRT_CALL(engine->api, Client_PlatformName, name));
  TRY(PJRT_CALL(engine->api, Client_PlatformVersion, version));
  TRY(PJRT_CALL(engine->api, Client_AddressableDevices, devices));
  engine->client_name = arena_strndup(engine->arena, name.platform_name, name.platform_name_size);
  engine->platform_version =
      arena_strndup(engine->arena, version.platform_version, version.platform_version_size);
  engine->devices = devices.addressable_devices;
  engine->device_count = devices.num_addressable_devices;
  if (!engine->device_count) return status_new(HLOW_ENGINE, "%s has no device", engine->path);
  if (engine->platform->chooses_devices) TRY(device_choose(engine));
  return engine->platform->instruction_sets ? NULL : device_inspect(engine);
}

static void destroy_client(void *object) {
  const Engine *engine = object;
  if (engine->owns_client && !engine_was_forked())
    PJRT_RELEASE(engine->api, Client_Destroy, .client = engine->client);
}

Status *engine_start(Engine *engine, bool new_client) {
  if (engine->topology) {
    engine->client_name = engine->platform->client_name;
    engine->platform_version = "";
    engine->cache.directory = NULL;  // Only a client can load what it holds.
    return engine_set_compile_options(engine);
  }
  arena_defer(engine->arena, destroy_client, engine);
  int devices = grid_local_devices(engine->grid);
  if (new_client) TRY(memory_require_to_start(engine->platform, engine->root->threads, devices));
  if (new_client) TRY(client_create(engine, devices));
  TRY(inspect_client(engine));
  return engine_set_compile_options(engine);
}

static Status *check_store(const hlow_store *store) {
  if (store->rank >= 0 && store->rank < store->size && store->device >= 0 && store->put &&
      store->get)
    return NULL;
  return status_new(HLOW_INVALID,
                    "a store needs a rank below its size, a device and two functions");
}

static Status *choose_device(Engine *engine, const char *device) {
  engine->first_device = engine->store.device;
  if ((!device || !*device) && !engine->store.size && engine->platform->chooses_devices)
    device = getenv("HLOW_DEVICE");
  bool is_named = device && device[strspn(device, "0123456789")];
  const InstructionSets *sets = engine->platform->instruction_sets;
  if (sets) TRY(sets->find(engine->arena, is_named ? device : NULL, &engine->model));
  if (is_named) return sets ? NULL : topology_create(engine, device);
  if (!device || !*device) return NULL;
  long number = strtol(device, NULL, 10);
  if (number >= MOST_DEVICES || (number && !engine->platform->chooses_devices))
    return status_new(HLOW_INVALID, "the %s plugin has no device %s to choose",
                      engine->platform->name, device);
  engine->first_device = (int)number;
  return NULL;
}

static Status *open_in(Arena *arena, const char *path, const Platform *platform,
                       const struct Target *target, const hlow_engine_options *options,
                       Engine **out) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  Engine *engine = NEW(arena, Engine);
  *engine = (Engine){arena,
                     engine,
                     .grid = {1, 1},
                     .references = 1,
                     .devices_lock = OS_CHECKED_MUTEX,
                     .path = arena_strdup(arena, path),
                     .platform = platform,
                     .target = target,
                     .interrupted = options->interrupted,
                     .interrupted_context = options->interrupted_context};
  if (options->store) {
    TRY(check_store(options->store));
    engine->store = *options->store;
  }
  TRY(threads_choose(options->threads, &engine->threads));
  TRY(cache_init(arena, options->cache_dir, &engine->cache));
  TRY(plugin_load(arena, engine->path, platform, &engine->plugin));
  engine->api = engine->plugin->api;
  TRY(choose_device(engine, options->device));
  TRY(engine_start(engine, true));
  *out = engine;
  return NULL;
}

Status *engine_open(const char *path, const Platform *platform, const struct Target *target,
                    const hlow_engine_options *options, Engine **out) {
  *out = NULL;
  Arena *arena = arena_new();
  if (!arena) return status_out_of_memory();
  Status *status = open_in(arena, path, platform, target, options, out);
  if (status) arena_free(arena);
  return status;
}

Engine *engine_retain(Engine *engine) {
  atomic_fetch_add_explicit(&engine->root->references, 1, memory_order_relaxed);
  return engine;
}

void hlow_engine_free(hlow_engine *engine) {
  if (!engine || --engine->root->references > 0) return;
  Engine *root = engine->root;
  for (Engine *derived = root->next, *next; derived; derived = next) {
    next = derived->next;
    arena_free(derived->arena);
  }
  arena_free(root->arena);
}

// ---- An open engine

Engine *engine_root(Engine *engine) { return engine->root; }
const struct Target *engine_target(const Engine *engine) { return engine->root->target; }
const Platform *engine_platform(const Engine *engine) { return engine->platform; }
const char *engine_client_name(const Engine *engine) { return engine->client_name; }

const DeviceModel *engine_device_model(const Engine *engine) { return &engine->model; }
int engine_threads(const Engine *engine) { return engine->root->threads; }
int engine_device_number(const Engine *engine) { return engine->root->first_device; }
bool engine_has_patch(const Engine *engine, const Patch *patch) {
  return plugin_has_patch(engine->plugin, patch);
}
bool engine_only_compiles(const Engine *engine) { return engine->topology; }

Status *engine_require_device(const Engine *engine) {
  if (!engine->topology) return engine_check_process();
  return status_new(HLOW_INVALID,
                    "nothing can run on a device that is only named, as %s is; give a GPU's number",
                    engine->model.kind);
}

const char *engine_plugin_identity(const Engine *engine) { return engine->plugin->identity; }
const char *engine_plugin_path(const Engine *engine) { return engine->path; }

const char *engine_architecture(const Engine *engine) {
  return *engine->model.architecture ? engine->model.architecture : engine->model.kind;
}

bool engine_runs_code_for(const Engine *engine, const char *architecture) {
  const InstructionSets *sets = engine->platform->instruction_sets;
  return sets ? sets->runs_here(architecture) : !strcmp(architecture, engine_architecture(engine));
}

bool engine_calls_host(const Engine *engine) {
  return engine->platform->calls_host && pjrt_ffi_extension(engine->api);
}

// The newest StableHLO that the plugin reads, or NULL if it does not say.
static const char *stablehlo_version(Arena *arena, const PJRT_Api *api) {
  static const char name[] = "stablehlo_current_version";
  PJRT_ARGS(Plugin_Attributes, plugin);
  hlow_status_free(PJRT_CALL(api, Plugin_Attributes, plugin));
  for (size_t i = 0; i < plugin.num_attributes; i++) {
    const PJRT_NamedValue *at = &plugin.attributes[i];
    if (at->name_size == strlen(name) && !memcmp(at->name, name, at->name_size) &&
        at->type == PJRT_NamedValue_kInt64List && at->value_size == 3)
      return arena_printf(arena, "%d.%d.%d", (int)at->int64_array_value[0],
                          (int)at->int64_array_value[1], (int)at->int64_array_value[2]);
  }
  return NULL;
}

// Up to the last device that holds anything.
static json_t *describe_spread_bytes(const Engine *engine) {
  int count = MOST_DEVICES;
  while (count && !engine->spread_bytes[count - 1]) count--;
  json_t *list = json_array();
  for (int i = 0; i < count; i++) {
    if (!json_array_append_new(list, json_integer(engine->spread_bytes[i]))) continue;
    json_decref(list);
    return NULL;
  }
  return list;
}

static json_t *describe_patches(const Engine *engine) {
  json_t *patches = json_object();
  for (const Patch *patch = engine->platform->patches; patch && patch->name; patch++) {
    json_t *is_active = json_boolean(plugin_has_patch(engine->plugin, patch));
    if (!json_object_set_new(patches, patch->name, is_active)) continue;
    json_decref(patches);
    return NULL;
  }
  return patches;
}

static Status *describe(Text *text, const void *context) {
  const Engine *engine = context;
  Arena *arena = text->arena;
  json_t *devices = json_keep(arena, json_array());
  for (size_t i = 0; i < engine->device_count; i++) {
    const char *kind;
    int id;
    TRY(device_identify(arena, engine, i, &kind, &id));
    if (json_array_append_new(devices, json_pack("{s:i, s:s}", "id", id, "kind", kind)))
      return status_out_of_memory();
  }
  const PJRT_Api_Version *api = &engine->api->pjrt_api_version;
  const char *pjrt = arena_printf(arena, "%d.%d", api->major_version, api->minor_version);
  const char *stablehlo = stablehlo_version(arena, engine->api);
  int type = engine->platform->dlpack_type;
  json_t *dlpack = type ? json_pack("[i, i]", type, engine->first_device) : json_null();
  return text_json(
      text, json_pack("{s:o, s:s, s:s, s:s, s:s?, s:O, s:o, s:o, s:o, s:b, s:b, s:i}", "plugin",
                      json_text_or_null(engine->path), "platform", engine->client_name,
                      "platform_version", engine->platform_version, "pjrt_version", pjrt,
                      "stablehlo_version", stablehlo, "devices", devices, "device_bytes",
                      describe_spread_bytes(engine), "patches", describe_patches(engine),
                      "dlpack_device", dlpack, "runs_ahead", engine->platform->runs_ahead,
                      "host_memory", engine->platform->shares_memory, "threads", engine->threads));
}

hlow_status *hlow_engine_describe(const hlow_engine *engine, hlow_text **out) {
  *out = NULL;
  TRY(engine_check_process());
  return text_produce(describe, engine, out);
}
