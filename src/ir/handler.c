// The name of the custom call that reaches this copy of hlow's handlers.
#include "ir/handler.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/map.h"
#include "base/os/library.h"

static char target[64];

// The file tells two copies apart, and is the same in the next process, which reads the cache.
static void choose_target(void) {
  char path[PATH_MAX] = "";
  os_own_path(path);
  snprintf(target, sizeof target, "hlow_" HLOW_VERSION "_handler_%" PRIx64,
           hash_bytes(0, path, strlen(path)));
}

const char *handler_target(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, choose_target);
  return target;
}
