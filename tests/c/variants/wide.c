// An instruction set in plain C with the vectors and tiles of AVX-512 and AMX, so that the shared
// loops run in that form on any processor. AddressSanitizer also sees its partial loads and stores,
// which it does not those of an intrinsic.
#define TARGET
enum { LANES = 16, TILE_HEIGHT = 12, BAND = 4 };
#include "target/cpu/integer_isa.h"
#include "target/cpu/loops/loops.h"
#include "target/cpu/loops/split.h"

#define BY_LANE(value)                            \
  Vector y;                                       \
  for (int i = 0; i < LANES; i++) y[i] = (value); \
  return y

INLINE Vector multiply_add(Vector a, Vector b, Vector c) { BY_LANE(fmaf(a[i], b[i], c[i])); }
INLINE Vector at_least(Vector x, Vector low) { BY_LANE(low[i] > x[i] ? low[i] : x[i]); }
INLINE Vector at_most(Vector x, Vector high) { BY_LANE(high[i] < x[i] ? high[i] : x[i]); }
INLINE Vector choose(Bits which, Vector a, Vector b) { BY_LANE(which[i] < 0 ? a[i] : b[i]); }
INLINE Vector load_first(const float *from, int64_t count) { BY_LANE(i < count ? from[i] : 0); }

INLINE void store_first(float *to, Vector x, int64_t count) {
  memcpy(to, &x, (size_t)count * sizeof(float));
}

// Of a normal number or zero.
static float decode(uint16_t bits, int fraction_bits, int bias) {
  int one = 1 << fraction_bits, exponent = (bits & 0x7FFF) >> fraction_bits;
  float size = exponent ? ldexpf((float)(one + bits % one), exponent - bias - fraction_bits) : 0;
  return bits >> 15 ? -size : size;
}

INLINE Vector load_bfloat16(const void *from) {
  BY_LANE(decode(((const uint16_t *)from)[i], 7, 127));
}
INLINE Vector load_float16(const void *from) {
  BY_LANE(decode(((const uint16_t *)from)[i], 10, 15));
}
INLINE Vector load_int8(const void *from) { BY_LANE(((const int8_t *)from)[i]); }

INLINE float sum_of_lanes(Vector x) {
  for (int half = LANES / 2; half; half /= 2)
    for (int i = 0; i < half; i++) x[i] += x[i + half];
  return x[0];
}

INLINE float largest_lane(Vector x) {
  for (int i = 1; i < LANES; i++) x[0] = fmaxf(x[0], x[i]);
  return x[0];
}

INLINE Vector load_quads(const float *from, int64_t stride) {
  BY_LANE(from[i / 4 * stride + i % 4]);
}
INLINE Vector zip_low(Vector a, Vector b) { BY_LANE((i % 2 ? b : a)[i / 4 * 4 + i % 4 / 2]); }
INLINE Vector zip_high(Vector a, Vector b) { BY_LANE((i % 2 ? b : a)[i / 4 * 4 + i % 4 / 2 + 2]); }

// ---- The matrix unit

static _Thread_local struct {
  Words left[2][PANEL], right[2][PANEL];
  TileRow sums[2][2 * PANEL];
} unit;

static bool unit_is_usable(void) { return true; }
INLINE void unit_start(void) {}
INLINE void unit_stop(void) {}
INLINE void unit_clear(void) { memset(unit.sums, 0, sizeof unit.sums); }

INLINE void unit_load_left(UnitShape shape, const uint32_t *square, int64_t to_second) {
  EACH(1 + shape.tall) memcpy(unit.left[i], square + i * to_second, sizeof unit.left[i]);
}

INLINE void unit_load_right(UnitShape shape, const uint32_t *square, int64_t to_second) {
  EACH(1 + shape.wide) memcpy(unit.right[i], square + i * to_second, sizeof unit.right[i]);
}

INLINE void unit_multiply(UnitShape shape) {
  for (int p = 0; p <= shape.wide; p++) {
    for (int r = 0; r < (1 + shape.tall) * PANEL; r++) {
      Words left = unit.left[r / PANEL][r % PANEL];
      Vector low = (Vector)(left << 16), high = upper_half((Vector)left), sum = {0};
      for (int k = 0; k < PANEL; k++)
        sum += low[k] * (Vector)(unit.right[p][k] << 16) +
               high[k] * upper_half((Vector)unit.right[p][k]);
      unit.sums[p][r][0] += sum;
    }
  }
}

INLINE void unit_store(UnitShape shape, TileRow sums[2][2 * PANEL]) {
  EACH(1 + shape.wide) memcpy(sums[i], unit.sums[i], (1 + shape.tall) * sizeof(TileRow[PANEL]));
}

const Isa *isa_detect(void) {
  static const Isa wide = ISA_TABLE(&MATRIX_UNIT, NULL);
  return &wide;
}

const IntegerIsa *integer_isa_detect(void) { return NULL; }
