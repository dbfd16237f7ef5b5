// Turns StableHLO into an executable. If the caller can be interrupted, another thread compiles.
// The compilation then goes on without it, and the next call for the same text takes it over.
#include <stdlib.h>
#include <string.h>

#include "base/os/threads.h"
#include "pjrt/executable.h"
#include "pjrt/interrupt.h"
#include "pjrt/memory.h"

typedef struct Compilation {
  struct Compilation *next;
  pthread_t thread;
  Executable *executable;
  Status *status;
  size_t size;
  char text[];
} Compilation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Compilation *abandoned;

static void *work(void *context) {
  Compilation *c = context;
  c->status = executable_build(c->executable, (Bytes){c->text, c->size});
  return NULL;
}

static void discard(Compilation *c) {
  hlow_status_free(c->status);
  executable_free(c->executable);
  free(c);
}

// ---- Those that nobody waits for

// exit() destroys the compiler's static objects, so it has to wait for whatever is using them.
static void finish_abandoned(void *unused) {
  (void)unused;
  if (engine_was_forked()) return;
  pthread_mutex_lock(&lock);
  Compilation *all = abandoned;
  abandoned = NULL;
  pthread_mutex_unlock(&lock);
  for (Compilation *next; all; all = next) {
    next = all->next;
    pthread_join(all->thread, NULL);
    discard(all);
  }
}

static void finish_at_exit(void) { finish_abandoned(NULL); }
static void watch_exit(void) { atexit(finish_at_exit); }

static void abandon(Compilation *c) {
  pthread_mutex_lock(&lock);
  c->next = abandoned;
  abandoned = c;
  pthread_mutex_unlock(&lock);
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_exit);
  // Objects that the compiler has yet to make are destroyed before that handler runs. Only the
  // exiting thread's own destructors come before all of them.
  os_at_thread_exit(finish_abandoned);
}

// On the way, it frees the others that have finished.
static Compilation *take_abandoned(const Executable *like, Bytes text) {
  Compilation *found = NULL;
  pthread_mutex_lock(&lock);
  for (Compilation **link = &abandoned, *c; !found && (c = *link);) {
    if (c->executable->engine == like->engine &&
        c->executable->deterministic == like->deterministic &&
        c->executable->portable == like->portable && c->size == text.size &&
        !memcmp(c->text, text.data, text.size)) {
      *link = c->next;
      found = c;
    } else if (os_try_join(c->thread)) {
      *link = c->next;
      discard(c);
    } else {
      link = &c->next;
    }
  }
  pthread_mutex_unlock(&lock);
  return found;
}

// ---- Compiling

static Compilation *start(Executable *executable, Bytes text) {
  Compilation *c = malloc(sizeof *c + text.size);
  if (!c) return NULL;
  *c = (Compilation){.executable = executable, .size = text.size};
  memcpy(c->text, text.data, text.size);
  if (os_start_worker(&c->thread, work, c)) return c;
  free(c);
  return NULL;
}

// It may replace `*executable`, also by NULL.
static Status *build_in_background(Executable **executable, Bytes text) {
  const Engine *engine = (*executable)->engine;
  Compilation *c = take_abandoned(*executable, text);
  if (c)
    executable_free(*executable);
  else if (!(c = start(*executable, text)))
    return executable_build(*executable, text);
  if (!worker_await(engine, c->thread)) {
    abandon(c);
    *executable = NULL;
    return status_interrupted();
  }
  *executable = c->executable;
  Status *status = c->status;
  free(c);
  return status;
}

static Status *load_or_build(Arena *arena, Executable **executable, Bytes text, int flags) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  Engine *engine = (*executable)->engine;
  TRY(memory_require_to_compile(engine->platform, text.size));
  if (!(flags & COMPILE_AFRESH)) TRY(executable_load(arena, *executable, text));
  if ((*executable)->loaded || flags & COMPILE_FROM_CACHE) return NULL;
  // The compiler needs memory, and the next call will want other sizes.
  platform_release_pool(engine->platform);
  return engine_is_interruptible(engine) ? build_in_background(executable, text)
                                         : executable_build(*executable, text);
}

Status *executable_compile(Engine *engine, const char *text, size_t size, int flags,
                           Executable **out) {
  *out = NULL;
  TRY(engine_check_process());
  Executable *executable = executable_new(engine, flags);
  if (!executable) return status_out_of_memory();

  Arena *arena = arena_new();
  Status *status = arena ? load_or_build(arena, &executable, (Bytes){(char *)text, size}, flags)
                         : status_out_of_memory();
  arena_free(arena);

  if (status || !executable->compiled)
    executable_free(executable);
  else
    *out = executable;
  return status;
}
