// Chooses the inner loops for the processor that we are running on.
#include "cpu/isa.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const Isa *chosen;

static void choose(void) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) chosen = &AVX2;
  // These loops have yet to run on a processor that has the instructions.
  const char *setting = getenv("HLOW_CPU_AVX512");
  if (setting && !strcmp(setting, "1") && __builtin_cpu_supports("avx512f")) chosen = &AVX512;
#elif defined(__aarch64__)
  chosen = &NEON;
#endif
}

const Isa *isa_detect(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, choose);
  return chosen;
}
