// Gives each cmocka test an arena of its own, as its state.
#pragma once

#include "base/arena.h"

static inline int set_up(void **arena) { return !(*arena = arena_new()); }

static inline int tear_down(void **arena) {
  arena_free(*arena);
  return 0;
}
