// Prints the GFLOPS of float32 multiply-adds that never leave the registers, on all threads.
#include <omp.h>
#include <stdio.h>

#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
enum { CHAINS = 12, STEPS = 10 * 1000 * 1000, TRIES = 20 };
typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

static volatile float half = 0.5F, sink;

static void work(void) {
  Vector sums[CHAINS], factor = half - (Vector){0};
  for (int i = 0; i < CHAINS; i++) sums[i] = half - (Vector){0};
  for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
    for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor;
  }
  for (int i = 0; i < CHAINS; i++)
    for (int lane = 0; lane < LANES; lane++) sink = sums[i][lane];
}

int main(void) {
  double best = 0;
  for (int try = 0; try < TRIES; try++) {
    double start = omp_get_wtime();
#pragma omp parallel
    work();
    double rate = 2e-9 * LANES * CHAINS * STEPS * omp_get_max_threads() / (omp_get_wtime() - start);
    if (rate > best) best = rate;
  }
  printf("%f\n", best);
}
