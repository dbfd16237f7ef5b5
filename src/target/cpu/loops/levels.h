// Vectors of levels. A tile is TILE_HEIGHT rows by BAND panels, or two rows by THIN_BAND.
#pragma once

#include "target/cpu/integer_isa.h"
#include "target/cpu/loops/tile.h"

typedef Bits LevelRow[TILE_VECTORS];

// ---- What each instruction set supplies

// Adds to each lane the four products of its signed weights and its unsigned inputs less
// INPUT_OFFSET, exactly.
INLINE Bits dot_bytes(Bits sums, Bits inputs, Bits weights);
// The low or the high nibbles as signed bytes, times NIBBLE_FACTOR, and the same sum for those.
// Only one that defines OWN_NIBBLES supplies these two.
INLINE Bits nibbles(Bits word, bool high);
INLINE Bits dot_nibbles(Bits sums, Bits inputs, Bits weights);
INLINE Bits load_bytes(const void *from);   // Unsigned, one to a lane.
INLINE void store_bytes(void *to, Bits x);  // The lowest of each lane.
// `count` is from 1 to LANES - 1.
INLINE Bits load_first_bytes(const void *from, int64_t count);
INLINE void store_first_bytes(void *to, Bits x, int64_t count);
// Of the four words at `from`, the one that each lane names. Four lanes in a row name the same one.
INLINE Bits choose_words(const void *from, Bits which);

// ---- What follows from those

#ifndef OWN_NIBBLES
_Static_assert(NIBBLE_FACTOR == 16, "a nibble is left in the high half of its byte");
INLINE Bits nibbles(Bits word, bool high) {
  return (Bits)((high ? (Words)word : (Words)word << 4) & 0xF0F0F0F0);
}
INLINE Bits dot_nibbles(Bits sums, Bits inputs, Bits weights) {
  return dot_bytes(sums, inputs, weights);
}
#endif

INLINE Vector to_floats(Bits x) { return __builtin_convertvector(x, Vector); }
INLINE Bits load_words(const char *line, int64_t v) {
  return (Bits)load((const float *)line + v * LANES);
}

// For an instruction set that has no masks.
INLINE Bits load_bytes_by_copy(const void *from, int64_t count) {
  uint8_t copy[LANES] = {0};
  memcpy(copy, from, (size_t)count);
  return load_bytes(copy);
}

INLINE void store_bytes_by_copy(void *to, Bits x, int64_t count) {
  uint8_t copy[LANES];
  store_bytes(copy, x);
  memcpy(to, copy, (size_t)count);
}

// In these two, `count` may be outside 0 to LANES.
INLINE Bits load_some_bytes(const uint8_t *from, int64_t count) {
  return count >= LANES ? load_bytes(from) : count > 0 ? load_first_bytes(from, count) : (Bits){0};
}

INLINE void store_some_bytes(uint8_t *to, Bits x, int64_t count) {
  if (count >= LANES) {
    store_bytes(to, x);
  } else if (count > 0) {
    store_first_bytes(to, x, count);
  }
}

// A band that is narrower than a tile repeats its last panel.
INLINE int64_t existing_panel(const LevelPanels *w, int64_t panel) {
  return smaller(panel, w->count - 1);
}

enum { BYTES_AHEAD = 16 * CACHE_LINE };  // Of a thin product, in each panel.
