// Memory for Jansson that is handed out in order and never taken back.
//
// A graph is hundreds of thousands of small JSON values, and malloc and free would take a third of
// the time to read it. The setting is global, so only a program can make it and the library cannot.
#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "cli/cli.h"

enum { HUGE_PAGE = 2 << 20 };

static void *take(size_t size) {
  static _Thread_local char *next;
  static _Thread_local size_t left;
  size += -size % alignof(max_align_t);
  if (size > left) {
    size_t bytes = size + -size % HUGE_PAGE;
    char *block = aligned_alloc(HUGE_PAGE, bytes);
    if (!block) return NULL;
    madvise(block, bytes, MADV_HUGEPAGE);
    next = block;
    left = bytes;
  }
  next += size;
  left -= size;
  return next - size;
}

static void keep(void *memory) { (void)memory; }

void use_fast_json_memory(void) { json_set_alloc_funcs(take, keep); }
