// A PJRT plugin with its buffers and executables. Everything here is safe to call from several
// threads. Buffers and executables keep their engine alive.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/sharding.h"
#include "base/status.h"
#include "pjrt/platform.h"
#include "pjrt/process.h"

typedef hlow_engine Engine;
typedef struct Buffer Buffer;
typedef struct Executable Executable;

// Loads the plugin at `path`, which is absolute, and makes a client. The engine only keeps
// `target`, for the layers above. It ignores the plugin that `options` names. Only one thread may
// call this at a time.
struct Target;
Status *engine_open(const char *path, const Platform *platform, const struct Target *target,
                    const hlow_engine_options *options, Engine **out);
Engine *engine_retain(Engine *engine);  // hlow_engine_free releases it.
Engine *engine_root(Engine *engine);    // The one that was opened.
const struct Target *engine_target(const Engine *engine);
const Platform *engine_platform(const Engine *engine);
const char *engine_client_name(const Engine *engine);  // What the plugin calls its platform.

const DeviceModel *engine_device_model(const Engine *engine);  // Its `memory_bytes` may be 0.
int engine_threads(const Engine *engine);                      // That it computes with.
int engine_device_number(const Engine *engine);
bool engine_has_patch(const Engine *engine, const Patch *patch);
bool engine_only_compiles(const Engine *engine);      // Its device is a model, and is not there.
Status *engine_require_device(const Engine *engine);  // And that the process was not forked.

// What must be the same for another engine to load this one's executables, wherever it is: the
// plugin, and the device's architecture or instruction set.
const char *engine_plugin_identity(const Engine *engine);
const char *engine_architecture(const Engine *engine);
bool engine_runs_code_for(const Engine *engine, const char *architecture);
const char *engine_plugin_path(const Engine *engine);
// Whether its executables can call FFI handlers that run on the host.
bool engine_calls_host(const Engine *engine);
// Makes `custom_call @name` reach an XLA FFI handler. Registering a name again does nothing.
struct FfiCallFrame;
struct FfiError;
Status *engine_register(Engine *engine, const char *name,
                        struct FfiError *(*handler)(struct FfiCallFrame *frame));

// Whether the engine's owner may interrupt calls, and what they then return.
bool engine_is_interruptible(const Engine *engine);
Status *status_interrupted(void);
// Takes a lock that may be held for long. It fails if it is interrupted, after a fork(), and for a
// lock that checks errors, if this thread has it already.
Status *engine_lock(const Engine *engine, pthread_mutex_t *lock);

// The devices that one executable runs on.
typedef struct {
  int replicas, partitions;
  bool spans_processes;  // This process has only one of the replicas.
} Grid;
static inline int grid_local_devices(Grid grid) {
  return grid.spans_processes ? 1 : grid.replicas * grid.partitions;
}
// An engine that compiles for the grid and has its devices. It lives as long as `root`, which is
// also what retaining it retains.
Status *engine_for_grid(Engine *root, Grid grid, Engine **out);

typedef enum {
  WORK_LOWER,
  WORK_COMPILE,
  WORK_LOAD,  // From the cache.
  WORK_EXECUTE,
  WORK_UPLOAD,
  WORK_DOWNLOAD,
  WORK_KINDS,
} Work;
// Adds `count` pieces of work, and the time since `start`, to the engine's metrics.
void engine_account(Engine *engine, Work work, int count, int64_t start);

typedef enum {
  BUFFER_BORROW,    // Shares the memory where it can, so that must outlive the buffer, unchanged.
  BUFFER_COPY,      // Owns its memory, and so can be donated.
  BUFFER_IN_PLACE,  // It can be donated. Where it shares the memory, that is then written to.
} BufferMode;

// `tensor` may have any strides, negative ones too.
Status *buffer_upload(Engine *engine, const hlow_tensor *tensor, BufferMode mode, Buffer **out);
Status *buffer_upload_to(Engine *engine, int device, const hlow_tensor *tensor, BufferMode mode,
                         Buffer **out);
// The elements on the host: dense, row-major, aligned and writable. They are the buffer's own
// memory where that is the host's, and a copy if it is elsewhere or split.
typedef struct {
  void *data;   // Never NULL, even when there are none.
  void *owned;  // The copy, for the caller to free, or NULL.
} HostView;
Status *buffer_read(Buffer *buffer, HostView *out);
Status *buffer_read_in(Arena *arena, Buffer *buffer, void **data);  // The arena frees the copy.
// Whether the plugin has not taken it. After a run that failed, one that was donated may be either.
bool buffer_is_intact(const Buffer *buffer);
Buffer *buffer_retain(Buffer *buffer);  // It then takes one more buffer_free.
void buffer_free(Buffer *buffer);
// Places for buffers. Whatever they hold when the arena is freed is freed with it.
Buffer **buffers_new(Arena *arena, int count);

// Memory that another library has on the first device, and that is ready on hlow_engine_stream.
// After a success, freeing the buffer calls `release`.
Status *buffer_borrow(Engine *engine, const hlow_tensor *tensor, void (*release)(void *context),
                      void *context, Buffer **out);
// Gives the address on the device, and makes the other library's stream wait until it is ready.
Status *buffer_lend(Buffer *buffer, intptr_t stream, void **data);
bool buffer_is_foreign(const Buffer *buffer);  // Borrowed or lent.

// A buffer may consist of a part on each device of a mesh, whose device 0 is the engine's `first`.
Status *buffer_spread(Engine *engine, int first, const Sharding *sharding,
                      const hlow_tensor *tensor, BufferMode mode, Buffer **out);
// Takes over the parts, even on failure. `type` is that of the whole.
Status *buffer_join(const Sharding *sharding, const hlow_tensor *type, Buffer *const *parts,
                    Buffer **out);
const Sharding *buffer_sharding(const Buffer *buffer);  // NULL for one on a single device,
Buffer *buffer_part(Buffer *buffer, int device);        // which is its own part.
// What one replica holds of a buffer that all of them have a part in.
Status *buffer_of_replica(Buffer *buffer, int replica, int replicas, Buffer **out);
// Whether it is on the engine's devices from `device` on as `sharding` says, which may be NULL.
bool buffer_lies_on(const Buffer *buffer, const Engine *engine, int device,
                    const Sharding *sharding);

enum {
  COMPILE_COUNTED = 1,  // Otherwise it only serves another, and adds to the engine's times alone.
  COMPILE_DETERMINISTIC = 2,
  COMPILE_AFRESH = 4,      // To be serialized for other machines, so not from the cache.
  COMPILE_FROM_CACHE = 8,  // Only from there. Otherwise the executable is NULL.
};
// Compiles StableHLO text for the engine's grid, or loads the result from the cache.
Status *executable_compile(Engine *engine, const char *text, size_t size, int flags,
                           Executable **out);

// Bytes on one device. Those that are `aliased` count among both arguments and outputs.
typedef struct {
  int64_t arguments, outputs, aliased, temporaries, code;
} MemoryUse;
// The bytes last as long as the arena. They have no checksum, and damaged ones would be run.
Status *executable_serialize(Arena *arena, const Executable *executable, Bytes *out);
Status *executable_deserialize(Engine *engine, Bytes code, int flags, Executable **out);
Executable *executable_retain(Executable *executable);  // It then takes one more executable_free.
MemoryUse executable_memory(const Executable *executable);

// One run of an executable, from its launch until it has been awaited. It must not move meanwhile.
typedef struct {
  Executable *executable;
  // The caller has checked the arguments' types, and still frees those that were donated. The
  // counts are those of one device, and the arrays hold those of each of the grid's devices in
  // turn.
  Buffer *const *arguments;
  Buffer **results;
  int argument_count, result_count;
  // A flag that the executable watches, and that is set if the engine's owner interrupts. May be
  // NULL.
  atomic_bool *stop;

  // The rest is the runtime's.
  int64_t start;
  Status *status;
  bool has_thread;
  pthread_t thread;
  struct PJRT_Buffer *
      *handles;  // The arguments, room for the results, and for a list of positions.
  struct PJRT_Event *done[MOST_DEVICES];
} Execution;

// Starts the run, which a plugin may also finish at once. After a success, the same thread must
// call execution_await. If either fails, there are no results.
Status *execution_launch(Execution *execution);
Status *execution_await(Execution *execution);
// In place of execution_await, for a run on the engine that was opened, with no `stop`: leaves it
// running. The results can be used at once, and the completion tells whether they are real.
typedef struct PJRT_Event Completion;
Completion *execution_detach(Execution *execution);
bool completion_is_ready(const Engine *engine, Completion *completion);
Status *completion_await(const Engine *engine, Completion *completion);  // It frees it.
// Both steps, for an executable that watches no flag.
Status *executable_run(Executable *executable, Buffer *const *arguments, int argument_count,
                       Buffer **results, int result_count);

bool executable_fits(const Executable *executable);  // Whether there is memory to run it now.
void executable_free(Executable *executable);
// Refuses an executable whose results do not have these types.
Status *executable_check_results(const Executable *executable, const hlow_tensor *types, int count);
