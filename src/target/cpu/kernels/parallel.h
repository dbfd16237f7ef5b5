// Runs the tasks of a kernel on a thread pool that belongs to someone else. Safe to call from
// several threads at once, the pool's own included.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Pool {
  int threads;  // How many may work at once, the caller included.
  // Asks for `task(NULL)` to be run on another thread at some time. False if it never will be.
  bool (*schedule)(const struct Pool *pool, void (*task)(void *));
  void *context;
} Pool;

// One thread's state during one job.
typedef struct {
  char *scratch;    // Aligned to a cache line, and not cleared.
  int64_t held[2];  // For tasks to note what they have left in the scratch memory. -1 at first.
} Worker;

typedef struct {
  int64_t task_count;
  size_t scratch_bytes;
  // A thread mostly gets consecutive tasks.
  void (*run)(const void *context, int64_t task, Worker *worker);
  const void *context;
} Job;

// Returns when all tasks are done. False, with none done, if there is no memory for scratch.
bool parallel_run(const Pool *pool, const Job *job);

// Runs items that need no scratch and each go through about `floats` floats, enough of them to a
// task to be worth a thread's while.
bool parallel_each(const Pool *pool, int64_t count, int64_t floats,
                   void (*run)(const void *context, int64_t item), const void *context);

// Calls work(data) on this thread. Until it returns, the team's other threads help with any job,
// and are asked before the job's pool is.
void parallel_borrow(void (*team)(void (*member)(void *), void *), void (*work)(void *),
                     void *data);

// Helpers that have no job fetch from here on into their caches. It may be any address.
void parallel_expect(const void *memory);

// Makes room in a job's scratch memory, and returns the offset.
size_t job_reserve(Job *job, int64_t count, size_t size);
