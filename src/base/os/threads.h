// The processor's cores, and what POSIX lacks for threads.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

#include "base/text.h"

// Locking it again on the same thread is the error EDEADLK.
#define OS_CHECKED_MUTEX ((pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP)

int os_core_count(void);  // Those that this thread may run on.
// Appends the processor's model and features. False if the system does not tell them.
bool os_describe_processor(Text *text);
// 512 with AVX-512's F, VL, BW and DQ, 256 with AVX2 and FMA, and 0 on anything but x86-64.
int os_x86_vector_bits(void);
int64_t os_stack_bytes(void);  // Of a new thread, by default.

// Starts a thread that takes no signals. False if there can be no more threads.
bool os_start_worker(pthread_t *thread, void *(*work)(void *), void *context);
// Each joins the thread and gives true if it has ended: by now, or by a time of CLOCK_REALTIME.
bool os_try_join(pthread_t thread);
bool os_join_until(pthread_t thread, struct timespec until);
// Runs as this thread ends, and if it calls exit(), before any static object is destroyed.
void os_at_thread_exit(void (*run)(void *));
