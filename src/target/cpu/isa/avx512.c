// x86-64 with AVX-512F.
#ifdef __x86_64__
#define TARGET __attribute__((target("avx512f")))
// A row of a tile is one vector, so it takes more panels, or else more rows, to keep two
// multipliers busy.
enum { LANES = 16, TILE_HEIGHT = 12, BAND = 4 };
#include "target/cpu/isa/avx512.h"
#include "target/cpu/isa/amx.h"
#include "target/cpu/loops/loops.h"
#include "target/cpu/loops/pairs.h"

static bool pairs_are_usable(void) { return __builtin_cpu_supports("avx512bf16"); }

INLINE Vector dot_pairs(Vector sums, Vector a, Vector b) {
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

const Isa AVX512 = ISA_TABLE(&MATRIX_UNIT, &PAIR_UNIT);
#endif
