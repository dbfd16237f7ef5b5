// XLA allocates its results and temporaries afresh in every call, and malloc gives large blocks
// back to the system at once. Faulting their pages in again can take longer than the arithmetic.
// PJRT has no allocator to set, and donating buffers would spare only the results. So the plugin's
// GOT entries for posix_memalign and free are pointed here, where large blocks wait to be used
// again. They all remain malloc's, so one that is freed by any other route comes to no harm.
#include "target/cpu/recycle.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/os/links.h"
#include "base/os/memory.h"
#include "pjrt/process.h"

enum { SMALLEST = 128 << 10, PAGE = 4 << 10, MOST_BLOCKS = 4096 };

typedef struct {
  void *memory;
  int64_t size;
} PooledBlock;

// The child of a fork() may find the lock taken for ever, and so keeps away from the pool.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static PooledBlock idle[MOST_BLOCKS];  // The oldest first.
static int idle_count;
static int64_t used_bytes, most_used_bytes;
static _Atomic int64_t idle_bytes;

// ---- Idle blocks. These need the lock.

static void *remove_idle(int index) {
  PooledBlock block = idle[index];
  memmove(idle + index, idle + index + 1, (size_t)(--idle_count - index) * sizeof(PooledBlock));
  idle_bytes -= block.size;
  return block.memory;
}

// The tightest fit, and of those the latest, which may still be in a cache.
static void *take_idle(int64_t size) {
  int best = -1;
  int64_t most = size + size / 4;
  for (int i = 0; i < idle_count; i++) {
    if (idle[i].size < size || idle[i].size > most) continue;
    best = i;
    most = idle[i].size;
  }
  return best < 0 ? NULL : remove_idle(best);
}

// Blocks in use and idle ones together stay within one and a half times the most ever in use.
static void make_room(void) {
  while (idle_count && used_bytes + idle_bytes > most_used_bytes + most_used_bytes / 2)
    free(remove_idle(0));
}

// The plugin also frees large blocks that it had from malloc, and that were never counted.
static void count_use(int64_t change) {
  used_bytes = used_bytes + change > 0 ? used_bytes + change : 0;
  if (change > 0 && used_bytes > most_used_bytes) most_used_bytes = used_bytes;
}

// ---- What the plugin calls

static int allocate_fresh(void **out, size_t size) {
  bool is_large = size >= 2L * LARGE_PAGE_BYTES;
  int error = posix_memalign(out, is_large ? LARGE_PAGE_BYTES : PAGE, size);
  if (!error && is_large) os_prefer_large_pages(*out, size);
  return error;
}

static int allocate(void **out, size_t alignment, size_t size) {
  if (size < SMALLEST || size > INT64_MAX / 4 || alignment > PAGE || engine_was_forked())
    return posix_memalign(out, alignment, size);
  pthread_mutex_lock(&lock);
  *out = take_idle((int64_t)size);
  count_use((int64_t)(*out ? os_block_size(*out) : size));
  make_room();
  pthread_mutex_unlock(&lock);
  if (*out) return 0;

  int error = allocate_fresh(out, size);
  if (error) {
    recycle_release();
    error = posix_memalign(out, PAGE, size);
  }
  pthread_mutex_lock(&lock);
  count_use((error ? 0 : (int64_t)os_block_size(*out)) - (int64_t)size);
  pthread_mutex_unlock(&lock);
  return error;
}

static void release(void *memory) {
  int64_t size = !memory || (uintptr_t)memory % PAGE ? 0 : (int64_t)os_block_size(memory);
  if (size < SMALLEST || engine_was_forked()) {
    free(memory);
    return;
  }
  pthread_mutex_lock(&lock);
  count_use(-size);
  if (idle_count == MOST_BLOCKS) free(remove_idle(0));
  idle[idle_count++] = (PooledBlock){memory, size};
  idle_bytes += size;
  make_room();
  pthread_mutex_unlock(&lock);
}

void recycle_release(void) {
  pthread_mutex_lock(&lock);
  while (idle_count) free(remove_idle(idle_count - 1));
  most_used_bytes = 0;
  pthread_mutex_unlock(&lock);
}

int64_t recycle_idle_bytes(void) { return idle_bytes; }

// ---- The plugin's links

bool recycle_for(const PluginLibrary *plugin) {
  const char *setting = getenv("HLOW_CPU_RECYCLE");
  if (plugin->library.was_loaded || (setting && !strcmp(setting, "0"))) return false;
  void **allocating = os_link(plugin->library.handle, "posix_memalign");
  void **freeing = os_link(plugin->library.handle, "free");
  if (!allocating || !freeing || !os_allocator_is_shared()) return false;
  *allocating = (void *)allocate;
  *freeing = (void *)release;
  return true;
}
