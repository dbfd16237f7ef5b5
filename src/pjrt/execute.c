// Launches an executable, and waits for it.
#include <stdlib.h>

#include "base/os/threads.h"
#include "pjrt/executable.h"
#include "pjrt/interrupt.h"
#include "pjrt/memory.h"

static Engine *engine_of(const Execution *e) { return e->executable->engine; }
static int device_count(const Execution *e) { return grid_local_devices(engine_of(e)->grid); }

static Status *call_plugin(Execution *e) {
  Engine *engine = engine_of(e);
  size_t devices = device_count(e), argument_count = e->argument_count, count = e->result_count;
  PJRT_Buffer *const *inputs[MOST_DEVICES];
  PJRT_Buffer **outputs[MOST_DEVICES], **all_outputs = e->handles + devices * argument_count;
  for (size_t d = 0; d < devices; d++) {
    inputs[d] = e->handles + d * argument_count;
    outputs[d] = all_outputs + d * count;
  }
  int64_t *foreign = (int64_t *)(all_outputs + devices * count);
  PJRT_ExecuteOptions options = {.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE,
                                 .non_donatable_input_indices = foreign};
  for (size_t i = 0; engine->platform->dlpack_type && i < argument_count; i++)
    if (e->arguments[i]->is_foreign)
      foreign[options.num_non_donatable_input_indices++] = (int64_t)i;
  PJRT_ARGS(LoadedExecutable_Execute, run, .executable = e->executable->loaded, .options = &options,
            .argument_lists = inputs, .num_devices = devices, .num_args = argument_count,
            .output_lists = outputs, .device_complete_events = e->done);
  TRY(PJRT_CALL(engine->api, LoadedExecutable_Execute, run));
  for (size_t i = 0; i < devices * count; i++) e->results[i]->handle = all_outputs[i];
  return NULL;
}

// What fails after the launch shows only on the events, and still leaves results to destroy.
static Status *await_devices(const Execution *e) {
  Status *first = NULL;
  for (int d = 0; d < device_count(e); d++) {
    Status *problem = pjrt_await(engine_of(e)->api, e->done[d]);
    if (first)
      hlow_status_free(problem);
    else
      first = problem;
  }
  return first;
}

static void *run_whole(void *execution) {
  Execution *e = execution;
  e->status = call_plugin(e);
  if (!e->status) e->status = await_devices(e);
  return NULL;
}

// The plugin may use the calling thread for the whole run, so for one that can be interrupted,
// another thread makes the call. Partitions that stopped in different rounds of a loop would wait
// for one another.
static Status *start(Execution *e) {
  bool is_watched = e->stop && engine_of(e)->grid.partitions == 1;
  e->has_thread = is_watched && os_start_worker(&e->thread, run_whole, e);
  return e->has_thread ? NULL : call_plugin(e);
}

// Runs on several devices take turns.
static bool takes_turns(const Engine *engine) { return engine != engine->root; }

static Status *start_in_turn(Execution *e) {
  Engine *engine = engine_of(e);
  if (takes_turns(engine)) TRY(engine_lock(engine, &engine->root->devices_lock));
  Status *status = start(e);
  if (status && takes_turns(engine)) pthread_mutex_unlock(&engine->root->devices_lock);
  return status;
}

static Status *require_memory(const Executable *executable) {
  const Engine *engine = executable->engine;
  return memory_require(engine->platform, grid_local_devices(engine->grid) * executable->run_bytes,
                        "the call");
}

bool executable_fits(const Executable *executable) {
  Status *status = require_memory(executable);
  hlow_status_free(status);
  return !status;
}

// The results are made ahead of the launch, after which a failure would lose what was donated.
static Status *prepare(Execution *e) {
  int devices = device_count(e);
  TRY(engine_require_device(engine_of(e)));
  if ((size_t)e->result_count != e->executable->result_count)
    return status_new(HLOW_INTERNAL, "the executable has %zu results, not %d",
                      e->executable->result_count, e->result_count);
  TRY(require_memory(e->executable));
  e->handles = calloc((size_t)devices * (e->argument_count + e->result_count) + e->argument_count,
                      sizeof(int64_t));
  if (!e->handles) return status_out_of_memory();
  for (int i = 0; i < devices * e->argument_count; i++) e->handles[i] = e->arguments[i]->handle;
  for (int i = 0; i < devices * e->result_count; i++)
    TRY(buffer_new(engine_of(e), i / e->result_count, true, &e->results[i]));
  return NULL;
}

static Status *finish(const Execution *e, Status *status) {
  free((void *)e->handles);
  for (int i = 0; status && i < device_count(e) * e->result_count; i++) {
    buffer_free(e->results[i]);
    e->results[i] = NULL;
  }
  return status;
}

Status *execution_launch(Execution *e) {
  for (int i = 0; i < device_count(e) * e->result_count; i++) e->results[i] = NULL;
  Status *status = prepare(e);
  e->start = clock_nanoseconds();
  if (!status) status = start_in_turn(e);
  return status ? finish(e, status) : NULL;
}

Status *execution_await(Execution *e) {
  Engine *engine = engine_of(e);
  if (!e->has_thread) {
    e->status = await_devices(e);
  } else if (!worker_await(engine, e->thread)) {
    *e->stop = true;
    pthread_join(e->thread, NULL);
  }
  if (takes_turns(engine)) pthread_mutex_unlock(&engine->root->devices_lock);
  engine_account(engine, WORK_EXECUTE, e->executable->counted, e->start);
  return finish(e, e->status);
}

Completion *execution_detach(Execution *e) {
  engine_account(engine_of(e), WORK_EXECUTE, e->executable->counted, e->start);
  finish(e, NULL);
  return e->done[0];
}

bool completion_is_ready(const Engine *engine, Completion *completion) {
  PJRT_ARGS(Event_IsReady, question, .event = completion, .is_ready = true);
  if (completion) hlow_status_free(PJRT_CALL(engine->api, Event_IsReady, question));
  return question.is_ready;
}

Status *completion_await(const Engine *engine, Completion *completion) {
  return pjrt_await(engine->api, completion);
}

Status *executable_run(Executable *executable, Buffer *const *arguments, int argument_count,
                       Buffer **results, int result_count) {
  Execution execution = {executable, arguments, results, argument_count, result_count};
  TRY(execution_launch(&execution));
  return execution_await(&execution);
}
