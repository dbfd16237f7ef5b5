// x86-64 with AVX2 and FMA.
#ifdef __x86_64__
#define TARGET __attribute__((target("avx2,fma,f16c")))
enum { LANES = 8, TILE_HEIGHT = 6, BAND = 1 };  // A tile takes twelve of the sixteen registers.
#include "target/cpu/isa/avx2.h"
#include "target/cpu/loops/loops.h"

const Isa AVX2 = ISA_TABLE(NULL, NULL);
#endif
