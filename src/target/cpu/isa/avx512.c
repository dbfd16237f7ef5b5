// x86-64 with AVX-512F.
#ifdef __x86_64__
#define TARGET __attribute__((target("avx512f")))
// A row of a tile is one vector, so it takes more panels, or else more rows, to keep two
// multipliers busy.
enum { LANES = 16, TILE_HEIGHT = 12, BAND = 4 };
#include "target/cpu/isa/avx512.h"
#include "target/cpu/isa/amx.h"
#include "target/cpu/loops/loops.h"

const Isa AVX512 = ISA_TABLE(&MATRIX_UNIT);
#endif
