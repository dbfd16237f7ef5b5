// The functions that stand in for the C library's. cmake/tests.cmake lists them too.
#include "failing.h"

#include <dirent.h>
#include <errno.h>
#include <jansson.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

_Thread_local Failing failing;

// ---- What is held, as a set with linear probing

enum { SLOTS = 1 << 16 };
static void *slots[SLOTS];

static size_t slot_of(const void *memory) {
  size_t i = ((uintptr_t)memory * 0x9E3779B97F4A7C15u >> 32) % SLOTS;
  while (slots[i] && slots[i] != memory) i = (i + 1) % SLOTS;
  return i;
}

static void *track(void *memory) {
  if (!memory || !failing.is_on) return memory;
  if (++failing.held == SLOTS) abort();
  return slots[slot_of(memory)] = memory;
}

static void forget(const void *memory) {
  size_t i = failing.held ? slot_of(memory) : 0;
  if (!failing.held || !slots[i]) return;
  failing.held--;
  for (slots[i] = NULL; slots[i = (i + 1) % SLOTS];) {
    void *later = slots[i];
    slots[i] = NULL;
    slots[slot_of(later)] = later;
  }
}

// ---- The functions

static _Thread_local bool is_parsing;

static bool fails_for(void *caller) {
  if (!failing.is_on || is_parsing ||
      (failing.has_failed ? !failing.for_good : failing.spared-- > 0))
    return false;
  if (!failing.has_failed) failing.failed_in = caller;
  errno = ENOMEM;
  return failing.has_failed = true;
}

#define FAILS() fails_for(__builtin_return_address(0))
#define WRAP(Type, name, ...)      \
  Type __real_##name(__VA_ARGS__); \
  Type __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size) { return FAILS() ? NULL : track(__real_malloc(size)); }

WRAP(void *, calloc, size_t count, size_t size) {
  return FAILS() ? NULL : track(__real_calloc(count, size));
}

WRAP(void *, realloc, void *memory, size_t size) {
  if (FAILS()) return NULL;
  forget(memory);
  return track(__real_realloc(memory, size));
}

WRAP(char *, strdup, const char *text) { return FAILS() ? NULL : track(__real_strdup(text)); }

WRAP(int, posix_memalign, void **out, size_t alignment, size_t size) {
  int error = FAILS() ? ENOMEM : __real_posix_memalign(out, alignment, size);
  if (!error) track(*out);
  return error;
}

WRAP(void, free, void *memory) {
  forget(memory);
  __real_free(memory);
}

WRAP(void *, mmap, void *at, size_t size, int protection, int flags, int file, off_t offset) {
  void *memory = FAILS() ? MAP_FAILED : __real_mmap(at, size, protection, flags, file, offset);
  return memory == MAP_FAILED || flags & MAP_FIXED ? memory : track(memory);
}

WRAP(int, munmap, void *memory, size_t size) {
  forget(memory);
  return __real_munmap(memory, size);
}

// These two allocate within the C library. One that is left open shows among the descriptors.
WRAP(FILE *, fopen, const char *path, const char *mode) {
  return FAILS() ? NULL : __real_fopen(path, mode);
}

WRAP(DIR *, opendir, const char *path) { return FAILS() ? NULL : __real_opendir(path); }

// hlow has just had all the memory that the parser can need, in one allocation that does fail.
WRAP(json_t *, json_loadb, const char *text, size_t size, size_t flags, json_error_t *error) {
  is_parsing = true;
  json_t *json = __real_json_loadb(text, size, flags, error);
  is_parsing = false;
  return json;
}
