// A PJRT plugin with its buffers and executables. Everything here is safe to call from several
// threads. Buffers and executables keep their engine alive.
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/sharding.h"
#include "base/status.h"
#include "runtime/process.h"

typedef hlow_engine Engine;
typedef struct Buffer Buffer;
typedef struct Executable Executable;

Engine *engine_retain(Engine *engine);  // hlow_engine_free releases it.
// Whether the engine computes in this process's memory and can call FFI handlers there.
bool engine_is_host(const Engine *engine);
// Whether its compiler may turn a product and a sum into a fused multiply-add.
bool engine_fuses_products(const Engine *engine);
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
int grid_local_devices(Grid grid);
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
  BUFFER_BORROW,  // Shares the memory where it can, so that must outlive the buffer, unchanged.
  BUFFER_COPY,    // Owns its memory, and so can be donated.
} BufferMode;

// `tensor` may have any strides, negative ones too.
Status *buffer_upload(Engine *engine, const hlow_tensor *tensor, BufferMode mode, Buffer **out);
Status *buffer_upload_to(Engine *engine, int device, const hlow_tensor *tensor, BufferMode mode,
                         Buffer **out);
// The elements, dense, row-major, aligned and writable, for as long as the buffer lives. They are
// the buffer's own memory on the host, and a copy if it is elsewhere or split. Never NULL, even
// when there are none.
Status *buffer_read(Buffer *buffer, void **data);
// Whether the plugin has not taken it. After a run that failed, one that was donated may be either.
bool buffer_is_intact(const Buffer *buffer);
void buffer_free(Buffer *buffer);

// A buffer may consist of a part on each device of a mesh.
Status *buffer_spread(Engine *engine, const Sharding *sharding, const hlow_tensor *tensor,
                      BufferMode mode, Buffer **out);
// Takes over the parts, even on failure. `type` is that of the whole.
Status *buffer_join(const Sharding *sharding, const hlow_tensor *type, Buffer *const *parts,
                    Buffer **out);
const Sharding *buffer_sharding(const Buffer *buffer);  // NULL for one on a single device,
Buffer *buffer_part(Buffer *buffer, int device);        // which is its own part.
// Whether it is on the engine's devices as `sharding` says, or if that is NULL, on `device`.
bool buffer_lies_on(const Buffer *buffer, const Engine *engine, int device,
                    const Sharding *sharding);

// Compiles StableHLO text for the engine's grid, or loads the result from the cache. One that is
// not `counted`, as it only serves another, adds to the engine's times but not to its counts.
Status *executable_compile(Engine *engine, const char *text, size_t size, bool counted,
                           Executable **out);
// Runs to completion. The caller has checked the arguments' types, and still frees those that were
// donated. On failure there are no results. The counts are those of one device, and the arrays hold
// those of each of the grid's devices in turn.
Status *executable_run(Executable *executable, Buffer *const *arguments, int argument_count,
                       Buffer **results, int result_count);
// The same for one that watches `*stop`, which this sets if the engine's owner interrupts. It may
// be NULL.
Status *executable_run_until(Executable *executable, Buffer *const *arguments, int argument_count,
                             Buffer **results, int result_count, atomic_bool *stop);
void executable_free(Executable *executable);
// Refuses an executable whose results do not have these types.
Status *executable_check_results(const Executable *executable, const hlow_tensor *types, int count);
