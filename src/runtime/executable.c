// Compiles StableHLO, by way of the cache, and runs the result.
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/engine.h"
#include "runtime/recycle.h"

struct Executable {
  Engine *engine;
  PJRT_LoadedExecutable *loaded;
  PJRT_Executable *compiled;  // The same program, apart from its device.
  size_t result_count;
  bool counted;
};

// ---- Compiling

static bool load_cached(Arena *arena, Executable *executable, CacheKey key) {
  Engine *engine = executable->engine;
  Bytes value;
  if (!cache_load(arena, &engine->cache, key, &value)) return false;
  PJRT_ARGS(Executable_DeserializeAndLoad, load, .client = engine->client,
            .serialized_executable = value.data, .serialized_executable_size = value.size);
  Status *status = PJRT_CALL(engine->api, Executable_DeserializeAndLoad, load);
  if (!status) executable->loaded = load.loaded_executable;
  hlow_status_free(status);
  return executable->loaded;
}

static void store_cached(Arena *arena, const Executable *executable, CacheKey key) {
  Engine *engine = executable->engine;
  if (!engine->cache.directory) return;
  PJRT_ARGS(Executable_Serialize, save, .executable = executable->compiled);
  Status *status = PJRT_CALL(engine->api, Executable_Serialize, save);
  if (status) {  // Not every plugin can serialize.
    hlow_status_free(status);
    return;
  }
  arena_defer(arena, (void (*)(void *))save.serialized_executable_deleter,
              save.serialized_executable);
  cache_store(arena, &engine->cache, key,
              (Bytes){(char *)save.serialized_bytes, save.serialized_bytes_size});
}

static Status *compile(Executable *executable, Bytes text) {
  const Engine *engine = executable->engine;
  PJRT_Program program = {.struct_size = PJRT_Program_STRUCT_SIZE,
                          .code = text.data,
                          .code_size = text.size,
                          .format = "mlir",
                          .format_size = strlen("mlir")};
  PJRT_ARGS(Client_Compile, args, .client = engine->client, .program = &program,
            .compile_options = engine->compile_options.data,
            .compile_options_size = engine->compile_options.size);
  TRY(status_prefix(PJRT_CALL(engine->api, Client_Compile, args),
                    "the %s plugin cannot compile the program", engine->platform));
  executable->loaded = args.executable;
  return NULL;
}

static Status *inspect(Executable *executable) {
  const PJRT_Api *api = executable->engine->api;
  PJRT_ARGS(LoadedExecutable_GetExecutable, get, .loaded_executable = executable->loaded);
  TRY(PJRT_CALL(api, LoadedExecutable_GetExecutable, get));
  executable->compiled = get.executable;
  PJRT_ARGS(Executable_NumOutputs, count, .executable = get.executable);
  TRY(PJRT_CALL(api, Executable_NumOutputs, count));
  executable->result_count = count.num_outputs;
  return NULL;
}

static Status *load_or_compile(Arena *arena, Executable *executable, Bytes text) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  Engine *engine = executable->engine;
  CacheKey key = {engine->target, text};
  int64_t start = clock_nanoseconds();
  if (load_cached(arena, executable, key)) {
    engine_account(engine, WORK_LOAD, executable->counted, start);
    return inspect(executable);
  }
  recycle_release();  // The compiler needs memory, and the next call will want other sizes.
  TRY(compile(executable, text));
  TRY(inspect(executable));
  store_cached(arena, executable, key);
  // The compiler frees tens of megabytes in small pieces, which malloc would keep.
  malloc_trim(0);
  engine_account(engine, WORK_COMPILE, executable->counted, start);
  return NULL;
}

Status *executable_compile(Engine *engine, const char *text, size_t size, bool counted,
                           Executable **out) {
  *out = NULL;
  TRY(engine_check_process());
  Executable *executable = calloc(1, sizeof *executable);
  if (!executable) return status_out_of_memory();
  executable->engine = engine_retain(engine);
  executable->counted = counted;

  Arena *arena = arena_new();
  Status *status = arena ? load_or_compile(arena, executable, (Bytes){(char *)text, size})
                         : status_out_of_memory();
  arena_free(arena);

  if (status)
    executable_free(executable);
  else
    *out = executable;
  return status;
}

void executable_free(Executable *executable) {
  if (!executable) return;
  const PJRT_Api *api = executable->engine->api;
  if (executable->compiled && !engine_was_forked())
    PJRT_RELEASE(api, Executable_Destroy, .executable = executable->compiled);
  if (executable->loaded && !engine_was_forked())
    PJRT_RELEASE(api, LoadedExecutable_Destroy, .executable = executable->loaded);
  recycle_release();
  hlow_engine_free(executable->engine);
  free(executable);
}

Status *executable_check_results(const Executable *executable, const hlow_tensor *types,
                                 int count) {
  return results_check(executable->engine->api, executable->compiled, types, count);
}

// ---- Running

// `handles` holds the arguments, and has room for the results after them.
static Status *execute(const Executable *executable, int devices, PJRT_Buffer **handles,
                       int argument_count, Buffer **results) {
  Engine *engine = executable->engine;
  size_t result_count = executable->result_count;
  PJRT_Buffer *const *inputs[MOST_DEVICES];
  PJRT_Buffer **outputs[MOST_DEVICES], **all_outputs = handles + (size_t)devices * argument_count;
  PJRT_Event *done[MOST_DEVICES];
  for (int d = 0; d < devices; d++) {
    inputs[d] = handles + (size_t)d * argument_count;
    outputs[d] = all_outputs + d * result_count;
    done[d] = NULL;
  }
  PJRT_ExecuteOptions options = {.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  PJRT_ARGS(LoadedExecutable_Execute, run, .executable = executable->loaded, .options = &options,
            .argument_lists = inputs, .num_devices = devices, .num_args = argument_count,
            .output_lists = outputs, .device_complete_events = done);
  TRY(PJRT_CALL(engine->api, LoadedExecutable_Execute, run));

  // What fails after the launch shows only on the events, and still leaves outputs to destroy.
  Status *status = NULL;
  for (int d = 0; d < devices; d++) {
    Status *problem = pjrt_await(engine->api, done[d]);
    if (status)
      hlow_status_free(problem);
    else
      status = problem;
  }
  for (size_t i = 0; i < devices * result_count; i++) {
    if (status)
      PJRT_RELEASE(engine->api, Buffer_Destroy, .buffer = all_outputs[i]);
    else
      status = buffer_adopt(engine, (int)(i / result_count), all_outputs[i], true, &results[i]);
  }
  return status;
}

Status *executable_run(Executable *executable, Buffer *const *arguments, int argument_count,
                       Buffer **results, int result_count) {
  Engine *engine = executable->engine;
  int devices = grid_local_devices(engine->grid);
  for (int i = 0; i < devices * result_count; i++) results[i] = NULL;
  TRY(engine_check_process());
  if ((size_t)result_count != executable->result_count)
    return status_new(HLOW_INTERNAL, "the executable has %zu results, not %d",
                      executable->result_count, result_count);

  PJRT_Buffer *few[512];
  int count = devices * (argument_count + result_count);
  PJRT_Buffer **handles = count <= COUNT_OF(few) ? few : calloc(count, sizeof few[0]);
  if (!handles) return status_out_of_memory();
  for (int i = 0; i < devices * argument_count; i++) handles[i] = arguments[i]->handle;

  int64_t start = clock_nanoseconds();
  if (engine != engine->root) pthread_mutex_lock(&engine->root->devices_lock);
  Status *status = execute(executable, devices, handles, argument_count, results);
  if (engine != engine->root) pthread_mutex_unlock(&engine->root->devices_lock);
  engine_account(engine, WORK_EXECUTE, executable->counted, start);

  if (handles != few) free(handles);
  for (int i = 0; status && i < devices * result_count; i++) {
    buffer_free(results[i]);
    results[i] = NULL;
  }
  return status;
}
