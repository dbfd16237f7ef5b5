// 64-bit Arm, which always has NEON.
#ifdef __aarch64__
#define TARGET
enum { LANES = 4, TILE_HEIGHT = 6, BAND = 1 };  // A tile takes 24 of the 32 registers.
#include "target/cpu/isa/neon.h"
#include "target/cpu/loops/loops.h"

const Isa NEON = ISA_TABLE(NULL, NULL);
#endif
