// XLA allocates its results and temporaries afresh in every call, and malloc gives large blocks
// back to the system at once. Faulting their pages in again can take longer than the arithmetic.
// PJRT has no allocator to set, and mallopt would change the whole process. So the plugin's own
// links to posix_memalign and free are pointed here, where large blocks wait to be used again.
// They all remain malloc's, so one that is freed by any other route comes to no harm.
#include "runtime/recycle.h"

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { SMALLEST = 128 << 10, PAGE = 4 << 10, LARGE_PAGE = 2 << 20, MOST_BLOCKS = 4096 };

typedef struct {
  void *memory;
  int64_t size;
} Block;

// Nobody waits for the lock, since a child of fork() may find it taken for ever.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Block idle[MOST_BLOCKS];  // The oldest first.
static int idle_count;
static int64_t idle_bytes, most_used_bytes;
static _Atomic int64_t used_bytes;

// ---- Idle blocks. These need the lock.

static void *remove_idle(int index) {
  Block block = idle[index];
  memmove(idle + index, idle + index + 1, (size_t)(--idle_count - index) * sizeof(Block));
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
static void make_room(int64_t size) {
  int64_t used = used_bytes + size;
  if (used > most_used_bytes) most_used_bytes = used;
  while (idle_count && used + idle_bytes > most_used_bytes + most_used_bytes / 2)
    free(remove_idle(0));
}

// ---- What the plugin calls

static int allocate_fresh(void **out, size_t size) {
  int error = posix_memalign(out, size < 2L * LARGE_PAGE ? PAGE : LARGE_PAGE, size);
  if (!error && size >= 2L * LARGE_PAGE) madvise(*out, size - size % LARGE_PAGE, MADV_HUGEPAGE);
  return error;
}

static int allocate(void **out, size_t alignment, size_t size) {
  if (size < SMALLEST || size > INT64_MAX / 4 || alignment > PAGE)
    return posix_memalign(out, alignment, size);
  *out = NULL;
  if (!pthread_mutex_trylock(&lock)) {
    *out = take_idle((int64_t)size);
    if (!*out) make_room((int64_t)size);
    pthread_mutex_unlock(&lock);
  }
  int error = *out ? 0 : allocate_fresh(out, size);
  if (error)
    recycle_release();
  else
    used_bytes += (int64_t)malloc_usable_size(*out);
  return error;
}

static void release(void *memory) {
  int64_t size = (uintptr_t)memory % PAGE ? 0 : (int64_t)malloc_usable_size(memory);
  if (size >= SMALLEST) used_bytes -= size;
  if (size < SMALLEST || pthread_mutex_trylock(&lock)) {
    free(memory);
    return;
  }
  if (idle_count == MOST_BLOCKS) free(remove_idle(0));
  idle[idle_count++] = (Block){memory, size};
  idle_bytes += size;
  pthread_mutex_unlock(&lock);
}

void recycle_release(void) {
  if (pthread_mutex_trylock(&lock)) return;
  while (idle_count) free(remove_idle(idle_count - 1));
  most_used_bytes = 0;
  pthread_mutex_unlock(&lock);
}

// ---- The plugin's table of links

static Elf64_Xword dynamic_entry(const struct link_map *map, Elf64_Sxword tag) {
  for (const Elf64_Dyn *entry = map->l_ld; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == tag) return entry->d_un.d_val;
  return 0;
}

// A library that is bound at once has its table made read-only.
static bool has_writable_links(const struct link_map *map) {
  return dynamic_entry(map, DT_PLTREL) == DT_RELA &&
         !(dynamic_entry(map, DT_FLAGS) & DF_BIND_NOW) &&
         !(dynamic_entry(map, DT_FLAGS_1) & DF_1_NOW);
}

void recycle_for(void *library) {
  const char *setting = getenv("HLOW_CPU_RECYCLE");
  if (setting && !strcmp(setting, "0")) return;
  struct link_map *map;
  if (dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) || !has_writable_links(map)) return;
  // The plugin frees memory until the process ends, so this code must stay that long.
  Dl_info self;
  if (dladdr(&lock, &self)) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);

  const Elf64_Rela *links = (const Elf64_Rela *)dynamic_entry(map, DT_JMPREL);
  const Elf64_Sym *symbols = (const Elf64_Sym *)dynamic_entry(map, DT_SYMTAB);
  const char *names = (const char *)dynamic_entry(map, DT_STRTAB);
  for (size_t i = 0; i < dynamic_entry(map, DT_PLTRELSZ) / sizeof *links; i++) {
    const char *name = names + symbols[ELF64_R_SYM(links[i].r_info)].st_name;
    void **target = (void **)(map->l_addr + links[i].r_offset);
    if (!strcmp(name, "posix_memalign")) *target = (void *)allocate;
    if (!strcmp(name, "free")) *target = (void *)release;
  }
}
