// Adds FFI handlers to a plugin's table of them, which has no lock of its own.
#include <stdlib.h>
#include <string.h>

#include "pjrt/engine.h"

// What a table has already, so that only a new name waits for the compilations that are under way.
typedef struct Name {
  const struct Name *next;
  const Plugin *plugin;
  char text[];
} Name;

static const Name *names;
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;

void registry_hold(void) { pthread_rwlock_rdlock(&lock); }
void registry_release(void) { pthread_rwlock_unlock(&lock); }

static bool is_known(const Plugin *plugin, const char *text) {
  registry_hold();
  const Name *name = names;
  while (name && (name->plugin != plugin || strcmp(name->text, text) != 0)) name = name->next;
  registry_release();
  return name;
}

Status *engine_register(Engine *engine, const char *name,
                        struct FfiError *(*handler)(struct FfiCallFrame *frame)) {
  TRY(engine_check_process());
  if (!engine_calls_host(engine))
    return status_new(HLOW_ENGINE, "%s cannot call handlers on the host", engine->path);
  if (is_known(engine->plugin, name)) return NULL;
  size_t size = strlen(name);
  Name *added = malloc(sizeof *added + size + 1);
  if (!added) return status_out_of_memory();
  PjrtFfiRegistration args = {HLOW_SIZE_THROUGH(PjrtFfiRegistration, traits),
                              name,
                              size,
                              (void *)handler,
                              "Host",
                              strlen("Host")};
  pthread_rwlock_wrlock(&lock);
  PJRT_Error *error = pjrt_ffi_extension(engine->api)->register_handler(&args);
  *added = (Name){names, engine->plugin};
  memcpy(added->text, name, size + 1);
  if (!error) names = added;
  pthread_rwlock_unlock(&lock);
  if (error) free(added);
  return pjrt_status(engine->api, error);
}
