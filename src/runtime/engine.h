// The insides of engines and buffers, for the files of the runtime alone.
#pragma once

#include "runtime/cache.h"
#include "runtime/pjrt.h"
#include "runtime/runtime.h"

struct hlow_engine {
  Arena *arena;  // Holds the engine. Nothing is added to it once the engine is open.
  atomic_int references;
  const char *path, *platform, *platform_version;
  bool is_host;

  const PJRT_Api *api;
  PJRT_Client *client;
  PJRT_Device *const *devices;  // Programs run on the first.
  size_t device_count;

  Bytes compile_options, target;
  Cache cache;

  _Atomic int64_t counts[WORK_KINDS], nanoseconds[WORK_KINDS];
};

struct Buffer {
  Engine *engine;
  PJRT_Buffer *handle;
  bool ready;            // Known to need no waiting.
  _Atomic(void *) copy;  // The elements on the host, once they have been read from elsewhere.
};

extern const PJRT_Buffer_Type element_types[];  // By dtype.
Status *results_check(const PJRT_Api *api, PJRT_Executable *executable, const hlow_tensor *types,
                      int count);

// Takes over `handle`, even on failure.
Status *buffer_adopt(Engine *engine, PJRT_Buffer *handle, bool ready, Buffer **out);

// The child of a fork() lacks the plugin's threads, so any call to it could wait for ever. There,
// what was made before is never given back to the plugin, and all else fails.
bool engine_was_forked(void);
Status *engine_check_process(void);

// Sets `compile_options` and `target`.
Status *engine_choose_target(Engine *engine);
// The device's model, such as "NVIDIA H100", and its number.
Status *device_identify(Arena *arena, const Engine *engine, size_t index, const char **kind,
                        int *id);
