// Chooses the inner loops for the processor that we are running on.
#include "target/cpu/isa.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include "target/cpu/integer_isa.h"

bool is_turned_off(const char *variable) {
  const char *setting = getenv(variable);
  return setting && !strcmp(setting, "0");
}

static const Isa *chosen;
static const IntegerIsa *chosen_integers;

static void choose(void) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
  chosen = !is_turned_off("HLOW_CPU_AVX512") && __builtin_cpu_supports("avx512f") ? &AVX512 : &AVX2;
  chosen_integers = &AVX2_INTEGERS;
  if (is_turned_off("HLOW_CPU_VNNI")) return;
  enum { HAS_AVX_VNNI = 1 << 4 };
  unsigned a, b, c, d;
  if (__get_cpuid_count(7, 1, &a, &b, &c, &d) && a & HAS_AVX_VNNI) chosen_integers = &AVX_VNNI;
  if (chosen == &AVX512 && __builtin_cpu_supports("avx512vnni") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
    chosen_integers = &AVX512_VNNI;
#elif defined(__aarch64__)
  chosen = &NEON;
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) chosen_integers = &NEON_DOT;
#endif
}

const Isa *isa_detect(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, choose);
  return chosen;
}

const IntegerIsa *integer_isa_detect(void) { return isa_detect() ? chosen_integers : NULL; }
