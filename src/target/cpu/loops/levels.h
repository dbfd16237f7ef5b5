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
INLINE Bits nibbles(Bits word, bool high);
INLINE Bits dot_nibbles(Bits sums, Bits inputs, Bits weights);
INLINE Bits load_bytes(const void *from);   // Unsigned, one to a lane.
INLINE void store_bytes(void *to, Bits x);  // The lowest of each lane.

// ---- What follows from those

INLINE Bits nibbles_times_16(Bits word, bool high) {
  return (Bits)((high ? (Words)word : (Words)word << 4) & 0xF0F0F0F0);
}

INLINE Vector to_floats(Bits x) { return __builtin_convertvector(x, Vector); }
INLINE Bits load_words(const char *line, int64_t v) {
  return (Bits)load((const float *)line + v * LANES);
}

// `count` may be outside 0 to LANES.
INLINE Bits load_some_bytes(const uint8_t *from, int64_t count) {
  if (count >= LANES) return load_bytes(from);
  uint8_t copy[LANES] = {0};
  if (count > 0) memcpy(copy, from, (size_t)count);
  return load_bytes(copy);
}

INLINE void store_some_bytes(uint8_t *to, Bits x, int64_t count) {
  uint8_t copy[LANES];
  store_bytes(count >= LANES ? to : copy, x);
  if (count > 0 && count < LANES) memcpy(to, copy, (size_t)count);
}

// A band that is narrower than a tile repeats its last panel.
INLINE int64_t existing_panel(const LevelPanels *w, int64_t panel) {
  return smaller(panel, w->count - 1);
}

enum { BYTES_AHEAD = 16 * CACHE_LINE };  // Of a thin product, in each panel.
