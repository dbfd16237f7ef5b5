// The caller posts its job on a board and starts on it. Helpers, which are tasks of the pool, watch
// the board and join in. The caller waits only for helpers that have joined, so nothing deadlocks
// when the pool is busy. A helper keeps watching for a while after its last job, because waking a
// thread takes as long as a small kernel does.
//
// The board is global since helpers outlive the call, and the executable, that asked for them.
#include "target/cpu/kernels/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/denormals.h"
#include "target/cpu/isa.h"

enum { MAX_SHARES = 64, BOARD_SIZE = 8 };
enum { LINGER_NANOSECONDS = 200 * 1000, PATIENCE_NANOSECONDS = 1000 * 1000 };

// One thread's range of tasks. Others take from it when they have finished their own.
typedef struct {
  alignas(CACHE_LINE) _Atomic int64_t next;
  int64_t end;
} Share;

typedef struct {
  alignas(CACHE_LINE) atomic_bool taken;  // A caller owns this place on the board.
  atomic_bool open;                       // There may be tasks left.
  atomic_int visitors;                    // Helpers that may be looking at the job.
  atomic_int arrivals;
  const Job *job;
  bool flushes_denormals;  // Helpers do as the caller does.
  int share_count;
  Share *shares;
} Posting;

static Posting board[BOARD_SIZE];
static atomic_int callers, helpers;  // Helpers count from when they are scheduled.
static atomic_int thread_limit;
static _Atomic(const char *) expected;

// ---- Scratch memory. Each thread keeps its own, as fresh pages would fault in every call.

typedef struct {
  size_t capacity;
  alignas(CACHE_LINE) char data[];
} Scratch;

static pthread_key_t scratch_key;
static bool has_scratch_key;

static void create_scratch_key(void) { has_scratch_key = !pthread_key_create(&scratch_key, free); }

static size_t whole_lines(size_t bytes) { return (bytes + CACHE_LINE - 1) & -(size_t)CACHE_LINE; }

static char *thread_scratch(size_t bytes) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_scratch_key);
  if (!has_scratch_key) return NULL;
  Scratch *old = pthread_getspecific(scratch_key);
  if (old && old->capacity >= bytes) return old->data;
  Scratch *grown = aligned_alloc(CACHE_LINE, sizeof(Scratch) + whole_lines(bytes));
  if (!grown || pthread_setspecific(scratch_key, grown)) {
    free(grown);
    return NULL;
  }
  free(old);
  grown->capacity = bytes;
  return grown->data;
}

size_t job_reserve(Job *job, int64_t count, size_t size) {
  size_t offset = job->scratch_bytes;
  job->scratch_bytes += whole_lines((size_t)count * size);
  return offset;
}

// ---- Borrowed threads. Each is a helper, or asleep until it is wanted as one.

typedef struct {
  pthread_t owner;
  void (*work)(void *);
  void *data;
  atomic_bool has_ended;
} Loan;

static pthread_mutex_t sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake_up = PTHREAD_COND_INITIALIZER;
static int sleepers, wanted_awake;

static bool wake_sleeper(void) {
  pthread_mutex_lock(&sleep_lock);
  bool has_one = sleepers > wanted_awake;
  wanted_awake += has_one;
  pthread_mutex_unlock(&sleep_lock);
  if (has_one) pthread_cond_signal(&wake_up);
  return has_one;
}

// False if the loan has ended instead.
static bool sleep_until_wanted(const Loan *loan) {
  pthread_mutex_lock(&sleep_lock);
  sleepers++;
  while (!wanted_awake && !loan->has_ended) pthread_cond_wait(&wake_up, &sleep_lock);
  sleepers--;
  bool is_wanted = wanted_awake > 0;
  wanted_awake -= is_wanted;
  pthread_mutex_unlock(&sleep_lock);
  return is_wanted;
}

static void help(void *borrowed);

static void serve(void *borrowed) {
  Loan *loan = borrowed;
  if (!pthread_equal(pthread_self(), loan->owner)) {
    helpers++;
    do help(loan);
    while (sleep_until_wanted(loan));
    return;
  }
  loan->work(loan->data);
  pthread_mutex_lock(&sleep_lock);
  loan->has_ended = true;
  pthread_mutex_unlock(&sleep_lock);
  pthread_cond_broadcast(&wake_up);
}

void parallel_borrow(void (*team)(void (*member)(void *), void *), void (*work)(void *),
                     void *data) {
  team(serve, &(Loan){pthread_self(), work, data});
}

// ---- Sharing a job

// Helpers may leave as fast as they are started, so this does not wait until there are enough.
static void recruit(const Pool *pool, int wanted) {
  for (int tries = wanted - helpers; tries > 0; tries--) {
    int count = helpers;
    if (count >= wanted || count + callers >= pool->threads) return;
    if (!atomic_compare_exchange_strong(&helpers, &count, count + 1)) continue;
    if (wake_sleeper() || pool->schedule(pool, help)) continue;
    helpers--;
    return;
  }
}

// The caller passes its pool, and looks for help before each task, as a helper may have just left
// or a thread have come free.
static void work(Posting *posting, int own_share, char *scratch, const Pool *pool) {
  const Job *job = posting->job;
  Worker worker = {scratch, {-1, -1}};
  for (int i = 0; i < posting->share_count; i++) {
    Share *share = &posting->shares[(own_share + i) % posting->share_count];
    for (int64_t task = share->next++; task < share->end; task = share->next++) {
      if (pool) recruit(pool, posting->share_count - 1);
      job->run(job->context, task, &worker);
    }
  }
  posting->open = false;
}

static bool visit(Posting *posting) {
  if (!posting->open) return false;
  posting->visitors++;
  // The job may have ended before the caller could see this visitor.
  char *scratch = posting->open ? thread_scratch(posting->job->scratch_bytes) : NULL;
  if (scratch) {
    uint64_t control = denormals_flush(posting->flushes_denormals);
    work(posting, ++posting->arrivals % posting->share_count, scratch, NULL);
    set_float_control(control);
  }
  posting->visitors--;
  return scratch;
}

static void relax(void) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// Yielding at once would give a busy machine's other processes a whole time slice in every kernel.
// After a long wait, though, the helper may need this very core.
static void await_visitors(const Posting *posting) {
  for (int64_t start = clock_nanoseconds(); posting->visitors; relax())
    if (clock_nanoseconds() - start > PATIENCE_NANOSECONDS) sched_yield();
}

void parallel_expect(const void *memory) { expected = memory; }

typedef struct {
  const char *start;
  int64_t done, wanted;  // In bytes.
} Fetched;

// A little at a time, so that the next job is seen soon. False if there is no more to fetch.
static bool fetch_expected(Fetched *fetched) {
  enum { STEP = 2 << 10, MOST = 512 << 10 };
  const char *start = expected;
  if (start != fetched->start) *fetched = (Fetched){start, 0, MOST};
  if (fetched->done == fetched->wanted) return false;
  for (int64_t end = fetched->done + STEP; fetched->done < end; fetched->done += CACHE_LINE)
    __builtin_prefetch(start + fetched->done, 0, 2);
  return true;
}

static void help(void *borrowed) {
  const Loan *loan = borrowed;
  Fetched fetched = {expected};  // That one may be from long ago.
  int64_t last_job = clock_nanoseconds();
  while (callers + helpers <= thread_limit && !(loan && loan->has_ended) &&
         clock_nanoseconds() - last_job < LINGER_NANOSECONDS) {
    bool worked = false;
    for (int i = 0; i < BOARD_SIZE; i++) worked |= visit(&board[i]);
    if (worked) last_job = clock_nanoseconds();
    if (!fetch_expected(&fetched)) relax();
  }
  helpers--;
}

static Posting *take_posting(void) {
  for (int i = 0; i < BOARD_SIZE; i++)
    if (!atomic_exchange(&board[i].taken, true)) return &board[i];
  return NULL;
}

static void run_shared(const Pool *pool, const Job *job, Posting *posting, char *scratch) {
  Share shares[MAX_SHARES];
  int count = pool->threads < MAX_SHARES ? pool->threads : MAX_SHARES;
  if (count > job->task_count) count = (int)job->task_count;
  for (int i = 0; i < count; i++) {
    atomic_init(&shares[i].next, job->task_count * i / count);
    shares[i].end = job->task_count * (i + 1) / count;
  }
  posting->job = job;
  posting->flushes_denormals = denormals_are_flushed();
  posting->shares = shares;
  posting->share_count = count;
  posting->arrivals = 0;
  posting->open = true;
  callers++;
  thread_limit = pool->threads;
  work(posting, 0, scratch, pool);
  await_visitors(posting);
  callers--;
  posting->shares = NULL;
  posting->taken = false;
}

bool parallel_run(const Pool *pool, const Job *job) {
  char *scratch = thread_scratch(job->scratch_bytes);
  if (!scratch) return false;
  Posting *posting = pool->threads > 1 && job->task_count > 1 ? take_posting() : NULL;
  if (posting) {
    run_shared(pool, job, posting, scratch);
    return true;
  }
  Worker worker = {scratch, {-1, -1}};
  for (int64_t task = 0; task < job->task_count; task++) job->run(job->context, task, &worker);
  return true;
}

// ---- Small items

enum { TASK_FLOATS = 8 * 1024 };

typedef struct {
  void (*run)(const void *context, int64_t item);
  const void *context;
  int64_t count, in_task;
} Items;

static void run_items(const void *context, int64_t task, Worker *worker) {
  (void)worker;
  const Items *items = context;
  int64_t end = smaller((task + 1) * items->in_task, items->count);
  for (int64_t item = task * items->in_task; item < end; item++) items->run(items->context, item);
}

bool parallel_each(const Pool *pool, int64_t count, int64_t floats,
                   void (*run)(const void *context, int64_t item), const void *context) {
  Items items = {run, context, count, ceil_div(TASK_FLOATS, larger(floats, 1))};
  return parallel_run(pool, &(Job){ceil_div(count, items.in_task), 0, run_items, &items});
}
