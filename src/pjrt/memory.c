// XLA aborts when a small allocation fails, and when a large one does, it has already taken the
// state that the call was to update. Linux, for its part, grants more than it has. So hlow looks
// first.
#include "pjrt/memory.h"

#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/arena.h"

enum { MEGABYTE = 1000 * 1000, SMALLEST = 1 << 20, HEAP_OF_A_THREAD = 64 << 20 };

// ---- The most that there could be

// The number that follows `label` at the start of a line, or `otherwise`.
static int64_t read_number(const char *directory, const char *name, const char *label,
                           int64_t otherwise) {
  char line[PATH_MAX + 64];
  snprintf(line, sizeof line, "%s/%s", directory, name);
  FILE *file = fopen(line, "re");
  if (!file) return otherwise;
  bool found = false;
  while (!found && fgets(line, sizeof line, file)) found = !strncmp(line, label, strlen(label));
  fclose(file);
  if (!found) return otherwise;
  char *digits = line + strlen(label), *end;
  int64_t number = strtoll(digits, &end, 10);
  return end == digits ? otherwise : number;
}

// The names of things in one version of Linux's control groups.
typedef struct {
  const char *controller, *mount, *limit;
} Groups;

static const Groups versions[] = {
    {"::", "/sys/fs/cgroup", "memory.max"},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes"},
};

// Lowers `most` to the limits of a group and of those above it.
static int64_t within_groups(const Groups *v, const char *group, int64_t most) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s%s", v->mount, group);
  for (char *end = path + strlen(path); end; end = strrchr(path + strlen(v->mount), '/')) {
    *end = '\0';
    int64_t limit = read_number(path, v->limit, "", INT64_MAX);
    if (limit < most) most = limit;
  }
  return most;
}

// The memory and swap of the machine or the container, less what the process holds. What others
// hold is not counted: much of it is caches that the kernel would give up, and no figure says how
// much.
static int64_t room_to_grow(void) {
  int64_t most = 1024 * read_number("/proc", "meminfo", "MemTotal:", 0);
  if (!most) return INT64_MAX;
  char line[PATH_MAX];
  FILE *file = fopen("/proc/self/cgroup", "re");
  while (file && fgets(line, sizeof line, file)) {
    line[strcspn(line, "\n")] = '\0';
    const char *fields = line + strcspn(line, ":");
    for (const Groups *v = versions; v < versions + COUNT_OF(versions); v++)
      if (!strncmp(fields, v->controller, strlen(v->controller)))
        most = within_groups(v, fields + strlen(v->controller), most);
  }
  if (file) fclose(file);
  most += 1024 * read_number("/proc", "meminfo", "SwapTotal:", 0);
  int64_t held = 1024 * read_number("/proc/self", "status", "RssAnon:", 0);
  return most > held ? most - held : 0;
}

// ---- Requests

static bool can_map(int64_t bytes, int protection) {
  void *trial = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return trial != MAP_FAILED && !munmap(trial, bytes);
}

static intmax_t megabytes(int64_t bytes) { return (bytes + MEGABYTE / 2) / MEGABYTE; }

static void give_back(const Platform *platform) {
  if (platform) platform_release_pool(platform);
  malloc_trim(0);
}

static Status *require_space(const Platform *platform, int64_t bytes, const char *need) {
  if (can_map(bytes, PROT_READ | PROT_WRITE)) return NULL;
  give_back(platform);
  if (can_map(bytes, PROT_READ | PROT_WRITE)) return NULL;
  return status_new(HLOW_OUT_OF_MEMORY,
                    "out of memory: %s needs %jd MB more than the process holds, which is past its "
                    "limits; raise them (`ulimit -v` and `ulimit -d`), or try a smaller batch",
                    need, megabytes(bytes));
}

Status *memory_require(const Platform *platform, int64_t bytes, const char *need) {
  if (bytes < SMALLEST || (platform->pooled_bytes && bytes <= platform->pooled_bytes()))
    return NULL;
  // Reading the files takes as long as a small call, so a sixteenth of their answer is on trust.
  static _Atomic int64_t trusted;
  if (atomic_fetch_sub(&trusted, bytes) < bytes) {
    int64_t room = room_to_grow();
    if (room < bytes) {
      give_back(platform);
      room = room_to_grow();
    }
    trusted = room > bytes ? (room - bytes) / 16 : 0;
    if (room < bytes)
      return status_new(HLOW_OUT_OF_MEMORY,
                        "out of memory: %s needs %jd MB, and the machine or the container has room "
                        "for only %jd MB more; try a smaller batch, or give it more memory",
                        need, megabytes(bytes), megabytes(room));
  }
  return require_space(platform, bytes, need);
}

// ---- What the plugin needs for itself. These are estimates, and are held only against the limits.

enum { LIBRARY_BYTES = 16 << 20, COMPILER_BYTES = 32 << 20, BYTES_FOR_A_CHARACTER = 8 };

static int core_count(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores);
}

static int pool_size(void) {
  const char *chosen = getenv("PJRT_NPROC") ? getenv("PJRT_NPROC") : getenv("NPROC");
  long count = chosen ? strtol(chosen, NULL, 10) : 0;
  return count > 0 && count <= CPU_SETSIZE ? (int)count : core_count();
}

static int64_t stack_bytes(void) {
  pthread_attr_t defaults;
  size_t bytes = 0;
  if (pthread_attr_init(&defaults)) return 0;
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  return (int64_t)bytes;
}

static Status *require_with_threads(const Platform *platform, int threads, int64_t bytes,
                                    const char *need) {
  bytes += threads * stack_bytes();
  // malloc reserves address space for each thread, at its first allocation, until none is left for
  // anything else. Where it could come to that, threads had better share.
  int64_t heaps = (3 * core_count() + 4) * (int64_t)HEAP_OF_A_THREAD;
  if (!can_map(bytes + heaps, PROT_NONE)) mallopt(M_ARENA_MAX, 1);
  return require_space(platform, bytes, need);
}

Status *memory_require_to_load(void) {
  return require_space(NULL, LIBRARY_BYTES, "loading the plugin");
}

// Two pools, each with a thread for every device at least, and a few threads besides.
Status *memory_require_to_start(const Platform *platform, int devices) {
  int pool = pool_size() > devices ? pool_size() : devices;
  return require_with_threads(platform, 2 * pool + devices + 2, 0, "starting the plugin");
}

Status *memory_require_to_compile(const Platform *platform, size_t text_size) {
  int64_t bytes = COMPILER_BYTES + BYTES_FOR_A_CHARACTER * (int64_t)text_size;
  return require_with_threads(platform, core_count() + 2, bytes, "compiling");
}
