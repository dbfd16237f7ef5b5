// Chooses the inner loops for the processor that we are running on.
#include "target/cpu/isa.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

bool is_turned_off(const char *variable) {
  const char *setting = getenv(variable);
  return setting && !strcmp(setting, "0");
}

static const Isa *chosen;

static void choose(void) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
  chosen = !is_turned_off("HLOW_CPU_AVX512") && __builtin_cpu_supports("avx512f") ? &AVX512 : &AVX2;
#elif defined(__aarch64__)
  chosen = &NEON;
#endif
}

const Isa *isa_detect(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, choose);
  return chosen;
}
