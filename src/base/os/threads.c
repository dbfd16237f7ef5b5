// Linux's and glibc's calls for threads.
#include "base/os/threads.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

int os_core_count(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores);
}

static void close_stream(void *file) { fclose(file); }

// What the compiler is told. Under an emulator, /proc/cpuinfo describes the host instead.
static void add_x86_features(Text *text) {
#ifdef __x86_64__
  unsigned a, b, c, d;
  if (__get_cpuid(1, &a, &b, &c, &d)) text_printf(text, "%x %x %x\n", a, c, d);
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d)) text_printf(text, "%x %x %x\n", b, c, d);
#else
  (void)text;
#endif
}

// The lines of /proc/cpuinfo that name the first processor and its features, on x86 and on Arm.
bool os_describe_processor(Text *text) {
  static const char *const fields[] = {"vendor_id", "cpu family",      "model",   "flags",
                                       "Features",  "CPU implementer", "CPU part"};
  FILE *file = fopen("/proc/cpuinfo", "re");
  if (!file) return false;
  arena_defer(text->arena, close_stream, file);
  size_t before = text->size;
  char line[16384];
  while (fgets(line, sizeof line, file) && *line != '\n')
    for (int i = 0; i < COUNT_OF(fields); i++)
      if (!strncmp(line, fields[i], strlen(fields[i]))) text_add(text, line);
  add_x86_features(text);
  return text->size > before;
}

int64_t os_stack_bytes(void) {
  pthread_attr_t defaults;
  size_t bytes = 0;
  if (pthread_attr_init(&defaults)) return 0;
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  return (int64_t)bytes;
}

bool os_start_worker(pthread_t *thread, void *(*work)(void *), void *context) {
  enum { STACK_BYTES = 8 << 20 };  // As the main thread has. The compiler recurses deeply.
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes)) return false;
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  sigset_t blocked, before;
  sigfillset(&blocked);
  // A crash must still reach the process's own handlers.
  static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
  for (int i = 0; i < COUNT_OF(crashes); i++) sigdelset(&blocked, crashes[i]);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  int error = pthread_create(thread, &attributes, work, context);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
  return !error;
}

bool os_try_join(pthread_t thread) { return !pthread_tryjoin_np(thread, NULL); }

bool os_join_until(pthread_t thread, struct timespec until) {
  return !pthread_timedjoin_np(thread, NULL, &until);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): glibc's, behind C++'s thread_local.
int __cxa_thread_atexit_impl(void (*run)(void *), void *object, void *address_in_library);

void os_at_thread_exit(void (*run)(void *)) { __cxa_thread_atexit_impl(run, NULL, (void *)run); }

int os_x86_vector_bits(void) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq"))
    return 512;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? 256 : 128;
#else
  return 0;
#endif
}
