// Intel's AMX, for isa/avx512.c. loops/split.h says what these do. Registers 0 to 3 hold the sums,
// 4 and 5 the left side, and 6 and 7 the right. This is assembly because GCC's intrinsics do not
// tell it that they read memory.
#pragma once

#include <cpuid.h>
#include <pthread.h>

#include "base/os/amx.h"
#include "target/cpu/loops/split.h"

static bool is_permitted;

// Asking changes the process, so this waits for the first product that would gain.
static void ask_permission(void) {
  enum { AMX_BFLOAT16 = 1 << 22 };
  unsigned a, b, c, d;
  is_permitted = !is_turned_off("HLOW_CPU_AMX") && __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
                 d & AMX_BFLOAT16 && os_request_amx();
}

static bool unit_is_usable(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, ask_permission);
  return is_permitted;
}

#define LOAD_SQUARE(instruction, tile, from) \
  __asm__ volatile(instruction " (%0,%1,1), %%tmm" #tile ::"r"(from), "r"(64L) : "memory")
#define STORE_SQUARE(tile, to) \
  __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(to), "r"(64L) : "memory")

INLINE void unit_start(void) {
  static const struct {
    uint8_t palette, reserved[15];
    uint16_t line_bytes[16];
    uint8_t lines[16];
  } layout = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  __asm__ volatile("ldtilecfg %0" ::"m"(layout));
}

INLINE void unit_stop(void) { __asm__ volatile("tilerelease"); }

INLINE void unit_clear(void) {
  __asm__ volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
}

INLINE void unit_load_left(UnitShape shape, const uint32_t *square, int64_t to_second) {
  LOAD_SQUARE("tileloadd", 4, square);
  if (shape.tall) LOAD_SQUARE("tileloadd", 5, square + to_second);
}

INLINE void unit_load_right(UnitShape shape, const uint32_t *square, int64_t to_second) {
  LOAD_SQUARE("tileloaddt1", 6, square);
  if (shape.wide) LOAD_SQUARE("tileloaddt1", 7, square + to_second);
}

INLINE void unit_multiply(UnitShape shape) {
  __asm__ volatile("tdpbf16ps %tmm6, %tmm4, %tmm0");
  if (shape.wide) __asm__ volatile("tdpbf16ps %tmm7, %tmm4, %tmm1");
  if (shape.tall) __asm__ volatile("tdpbf16ps %tmm6, %tmm5, %tmm2");
  if (shape.tall && shape.wide) __asm__ volatile("tdpbf16ps %tmm7, %tmm5, %tmm3");
}

INLINE void unit_store(UnitShape shape, TileRow sums[2][2 * PANEL]) {
  STORE_SQUARE(0, sums[0]);
  if (shape.wide) STORE_SQUARE(1, sums[1]);
  if (shape.tall) STORE_SQUARE(2, sums[0] + PANEL);
  if (shape.tall && shape.wide) STORE_SQUARE(3, sums[1] + PANEL);
}
