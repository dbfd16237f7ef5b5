// Notices a fork(), whose child has the plugin's state but none of its threads.
#include "pjrt/process.h"

#include <pthread.h>
#include <stdatomic.h>

static atomic_int users;
static bool forked;

static void note_fork(void) { forked = users > 0; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, note_fork); }

void process_count_user(int change) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  users += change;
}

bool engine_was_forked(void) { return forked; }

Status *engine_check_process(void) {
  if (!forked) return NULL;
  return status_new(HLOW_ENGINE,
                    "hlow cannot run after fork() in a process that had already used it; start "
                    "processes with 'spawn', or fork before loading any program");
}
