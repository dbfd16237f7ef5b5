// Whether this thread's processor flushes denormals to zero, as torch.set_flush_denormal asks.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __x86_64__
enum { FLUSH_BITS = 0x8040 };  // MXCSR's flush-to-zero and denormals-are-zero.
static inline uint64_t float_control(void) { return __builtin_ia32_stmxcsr(); }
static inline void set_float_control(uint64_t bits) { __builtin_ia32_ldmxcsr((unsigned)bits); }
#elif defined(__aarch64__)
enum { FLUSH_BITS = 1 << 24 };  // FPCR's flush-to-zero.
static inline uint64_t float_control(void) {
  uint64_t bits;
  __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
static inline void set_float_control(uint64_t bits) {
  __asm__ volatile("msr fpcr, %0" ::"r"(bits));
}
#else
enum { FLUSH_BITS = 0 };
static inline uint64_t float_control(void) { return 0; }
static inline void set_float_control(uint64_t bits) { (void)bits; }
#endif

static inline bool denormals_are_flushed(void) { return float_control() & FLUSH_BITS; }

// Returns the control register as it was, for set_float_control to restore.
static inline uint64_t denormals_flush(bool flush) {
  uint64_t before = float_control();
  set_float_control(flush ? before | FLUSH_BITS : before & ~(uint64_t)FLUSH_BITS);
  return before;
}
