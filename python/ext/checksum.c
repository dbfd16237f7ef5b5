// A checksum of memory that keeps pace with reading it, by which a change to a weight is noticed.
#include "core.h"

#include <string.h>

enum { LANES = 4, BLOCK = LANES * 2 * sizeof(uint64_t) };

// The two halves of a 128-bit product, so that every bit of an operand reaches most of the result.
static uint64_t mix(uint64_t state, uint64_t a, uint64_t b) {
  unsigned __int128 product = (unsigned __int128)(a ^ 0x9e3779b97f4a7c15) * (b ^ state);
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static void add_block(uint64_t lanes[LANES], const char *block) {
  uint64_t words[LANES][2];
  memcpy(words, block, BLOCK);
  for (int i = 0; i < LANES; i++) lanes[i] = mix(lanes[i], words[i][0], words[i][1]);
}

// The lanes are independent, and hide one another's latency.
static uint64_t checksum_of(const char *data, size_t size) {
  const uint64_t seed = 0xbf58476d1ce4e5b9 ^ size;
  uint64_t lanes[LANES] = {seed, seed, seed, seed}, total = seed;
  for (; size >= BLOCK; data += BLOCK, size -= BLOCK) add_block(lanes, data);
  char last[BLOCK] = {0};
  if (size) memcpy(last, data, size);
  add_block(lanes, last);
  for (int i = 0; i < LANES; i++) total = mix(total, lanes[i], 0);
  return total;
}

PyObject *checksum(PyObject *Py_UNUSED(module), PyObject *args) {
  unsigned long long address, size;
  if (!PyArg_ParseTuple(args, "KK", &address, &size)) return NULL;
  return PyLong_FromUnsignedLongLong(checksum_of((const char *)(uintptr_t)address, size));
}
