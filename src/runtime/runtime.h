// A PJRT plugin with its buffers and executables. Everything here is safe to call from several
// threads. Buffers and executables keep their engine alive.
#pragma once

#include "base/status.h"

typedef hlow_engine Engine;
typedef struct Buffer Buffer;
typedef struct Executable Executable;

Engine *engine_retain(Engine *engine);  // hlow_engine_free releases it.
// Whether the engine computes in this process's memory and can call FFI handlers there.
bool engine_is_host(const Engine *engine);
// Makes `custom_call @name` reach an XLA FFI handler. Registering a name again does nothing.
struct FfiCallFrame;
struct FfiError;
Status *engine_register(Engine *engine, const char *name,
                        struct FfiError *(*handler)(struct FfiCallFrame *frame));

typedef enum {
  WORK_LOWER,
  WORK_COMPILE,
  WORK_LOAD,  // From the cache.
  WORK_EXECUTE,
  WORK_UPLOAD,
  WORK_DOWNLOAD,
  WORK_KINDS,
} Work;
int64_t clock_nanoseconds(void);
// Adds `count` pieces of work, and the time since `start`, to the engine's metrics.
void engine_account(Engine *engine, Work work, int count, int64_t start);

typedef enum {
  BUFFER_BORROW,  // Shares the memory where it can, so that must outlive the buffer, unchanged.
  BUFFER_COPY,    // Owns its memory, and so can be donated.
} BufferMode;

// `tensor` may have any strides, negative ones too.
Status *buffer_upload(Engine *engine, const hlow_tensor *tensor, BufferMode mode, Buffer **out);
// The elements, dense, row-major, aligned and writable, for as long as the buffer lives. They are
// the buffer's own memory on the host and a copy elsewhere. Never NULL, even when there are none.
Status *buffer_read(Buffer *buffer, void **data);
void buffer_free(Buffer *buffer);

// Compiles StableHLO text for one device, or loads the result from the cache. One that is not
// `counted`, as it only serves another, adds to the engine's times but not to its counts.
Status *executable_compile(Engine *engine, const char *text, size_t size, bool counted,
                           Executable **out);
// Runs to completion. The caller has checked the arguments' types, and still frees those that were
// donated. On failure there are no results.
Status *executable_run(Executable *executable, Buffer *const *arguments, int argument_count,
                       Buffer **results, int result_count);
void executable_free(Executable *executable);
// Refuses an executable whose results do not have these types.
Status *executable_check_results(const Executable *executable, const hlow_tensor *types, int count);
