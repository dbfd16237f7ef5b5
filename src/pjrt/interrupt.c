// The plugin's calls cannot be cancelled. So for an owner who wants to interrupt, the long ones are
// made on another thread, while the caller's own keeps asking.
#include "pjrt/interrupt.h"

#include <errno.h>
#include <time.h>

#include "base/os/threads.h"

enum { ASKING_NANOSECONDS = 20 * 1000 * 1000, SECOND = 1000 * 1000 * 1000 };

bool engine_is_interruptible(const Engine *engine) { return engine->root->interrupted; }

static bool is_interrupted(const Engine *engine) {
  const Engine *root = engine->root;
  return root->interrupted && root->interrupted(root->interrupted_context);
}

Status *status_interrupted(void) {
  return status_new(HLOW_INTERRUPTED, "the call was interrupted");
}

static struct timespec next_asking(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  long later = now.tv_nsec + ASKING_NANOSECONDS;
  return (struct timespec){now.tv_sec + later / SECOND, later % SECOND};
}

Status *engine_lock(const Engine *engine, pthread_mutex_t *lock) {
  TRY(engine_check_process());
  for (int error = pthread_mutex_trylock(lock); error;) {
    if (error == EDEADLK)
      return status_new(HLOW_INVALID,
                        "a signal handler or a callback cannot use the program whose call it came "
                        "in the middle of; use it once that call has returned");
    if (error == ETIMEDOUT && is_interrupted(engine)) return status_interrupted();
    struct timespec until = next_asking();
    error = pthread_mutex_timedlock(lock, &until);
  }
  return NULL;
}

bool worker_await(const Engine *engine, pthread_t thread) {
  do {
    if (os_join_until(thread, next_asking())) return true;
  } while (!is_interrupted(engine));
  return false;
}
