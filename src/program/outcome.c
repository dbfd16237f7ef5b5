// A device runs calls in the order of their launch, so they are finished in that order too. A
// call's sources have then been finished before it.
#include "program/outcome.h"

#include <stdlib.h>

// A host that ran further ahead would only keep more memory from being reused.
enum { MOST_UNFINISHED = 16 };

struct Outcome {
  atomic_int references;
  Outcome *next;  // While it is unfinished, or failed and unheard of. The list has a reference.
  const void *owner;
  Engine *engine;
  pthread_t launcher;
  bool has_checks;  // Its own, or a source's.

  pthread_mutex_t finishing;
  atomic_bool is_finished, is_heard;
  Status *status;
  int64_t failed_check;  // 0 if the failure spares nothing.

  // These last until it is finished.
  Variant *variant;
  Completion *completion;
  Buffer *failure;
  int source_count, kept_count;
  struct {
    Provenance source;
    Buffer *kept;
  } held[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Outcome *_Atomic listed;

// ---- Making one

Outcome *outcome_new(const void *owner, Engine *engine, Variant *variant, int room) {
  Outcome *outcome = calloc(1, sizeof *outcome + room * sizeof *outcome->held);
  if (!outcome) return NULL;
  *outcome = (Outcome){1,
                       NULL,
                       owner,
                       engine,
                       pthread_self(),
                       .finishing = PTHREAD_MUTEX_INITIALIZER,
                       .variant = variant};
  variant->references++;
  return outcome;
}

void outcome_add_source(Outcome *outcome, Provenance source) {
  if (!source.outcome || (source.outcome->is_finished && !source.outcome->status)) return;
  outcome->has_checks |= source.outcome->has_checks || source.outcome->is_finished;
  provenance_set(&outcome->held[outcome->source_count++].source, source.outcome, source.checks);
}

void outcome_keep(Outcome *outcome, Buffer *buffer) {
  outcome->held[outcome->kept_count++].kept = buffer_retain(buffer);
}

void outcome_start(Outcome *outcome, Completion *completion, Buffer *failure) {
  outcome->completion = completion;
  outcome->failure = failure;
  outcome->has_checks |= failure != NULL;
  outcome->references++;
  pthread_mutex_lock(&lock);
  Outcome *last = listed;
  while (last && last->next) last = last->next;
  if (last)
    last->next = outcome;
  else
    listed = outcome;
  pthread_mutex_unlock(&lock);
}

// Freeing a borrowed buffer calls its owner, so no lock may be held.
static void let_go(Outcome *outcome) {
  for (int i = 0; i < outcome->source_count; i++) outcome_release(outcome->held[i].source.outcome);
  for (int i = 0; i < outcome->kept_count; i++) buffer_free(outcome->held[i].kept);
}

void outcome_release(Outcome *outcome) {
  if (!outcome || --outcome->references) return;
  if (!outcome->is_finished) {  // It was never started.
    variant_release(outcome->variant);
    let_go(outcome);
  }
  hlow_status_free(outcome->status);
  free(outcome);
}

void provenance_set(Provenance *provenance, Outcome *outcome, int checks) {
  if (outcome) outcome->references++;
  outcome_release(provenance->outcome);
  *provenance = (Provenance){outcome, checks};
}

// ---- Finishing

static bool is_spoiled(Provenance provenance) {
  const Outcome *outcome = provenance.outcome;
  return outcome && outcome->is_finished && outcome->status &&
         outcome->failed_check <= provenance.checks;
}

static Status *read_failure(Outcome *outcome) {
  HostView view;
  TRY(buffer_read(outcome->failure, &view));
  const int64_t *failure = view.data;
  outcome->failed_check = failure[0];
  Status *status = variant_failure(outcome->variant, failure);
  free(view.owned);
  if (!status) return NULL;
  // A node's name would be taken for one in the call that reports it.
  Origin origin = *hlow_status_origin(status);
  origin.node = NULL;
  Status *late = status_at(&origin, hlow_status_code(status), "%s", status_reason(status));
  hlow_status_free(status);
  return late;
}

static void find_status(Outcome *outcome) {
  outcome->status = completion_await(outcome->engine, outcome->completion);
  for (int i = 0; i < outcome->source_count; i++) {
    if (!is_spoiled(outcome->held[i].source)) continue;
    const Outcome *cause = outcome->held[i].source.outcome;
    hlow_status_free(outcome->status);
    outcome->status = status_copy(cause->status);
    outcome->is_heard = pthread_equal(cause->launcher, outcome->launcher);
    return;
  }
  if (!outcome->status && outcome->failure) outcome->status = read_failure(outcome);
}

// False if it would have had to wait.
static bool finish(Outcome *outcome, bool waits) {
  if ((waits ? pthread_mutex_lock : pthread_mutex_trylock)(&outcome->finishing)) return false;
  bool is_ours =
      !outcome->is_finished && (waits || completion_is_ready(outcome->engine, outcome->completion));
  if (is_ours) {
    find_status(outcome);
    buffer_free(outcome->failure);
    variant_release(outcome->variant);
    outcome->is_finished = true;
  }
  pthread_mutex_unlock(&outcome->finishing);
  if (is_ours) let_go(outcome);
  return outcome->is_finished;
}

// ---- The list

typedef struct {
  Outcome *first;  // A new reference.
  int count, owners, own;
} Unfinished;

// On the way, it drops those that nobody needs to hear of any more.
static Unfinished find_unfinished(const Engine *engine, const void *owner) {
  Unfinished found = {0};
  pthread_mutex_lock(&lock);
  for (Outcome *at = listed, *previous = NULL, *next; at; at = next) {
    next = at->next;
    if (at->is_finished && (!at->status || at->is_heard)) {
      if (previous)
        previous->next = next;
      else
        listed = next;
      outcome_release(at);
      continue;
    }
    previous = at;
    if (at->is_finished || at->engine != engine) continue;
    if (!found.count++) (found.first = at)->references++;
    found.owners += at->owner == owner;
    found.own += pthread_equal(at->launcher, pthread_self()) != 0;
  }
  pthread_mutex_unlock(&lock);
  return found;
}

// Gives whether it has finished one.
static bool finish_first(Unfinished unfinished, bool waits) {
  bool finished = unfinished.first && finish(unfinished.first, waits);
  outcome_release(unfinished.first);
  return finished;
}

static Status *first_unheard(const Engine *engine) {
  Status *status = NULL;
  pthread_mutex_lock(&lock);
  for (Outcome *at = listed; at && !status; at = at->next)
    if (at->engine == engine && at->is_finished && at->status &&
        pthread_equal(at->launcher, pthread_self()) && !atomic_exchange(&at->is_heard, true))
      status = status_copy(at->status);
  pthread_mutex_unlock(&lock);
  return status;
}

Status *outcomes_collect(Engine *engine, bool waits) {
  TRY(engine_check_process());
  if (!listed) return NULL;
  Unfinished unfinished;
  do unfinished = find_unfinished(engine, NULL);
  while (
      finish_first(unfinished, (waits && unfinished.own) || unfinished.count >= MOST_UNFINISHED));
  return first_unheard(engine);
}

void outcomes_finish_all(const void *owner, Engine *engine) {
  if (!listed || engine_was_forked()) return;
  Unfinished unfinished;
  do unfinished = find_unfinished(engine, owner);
  while (finish_first(unfinished, unfinished.owners));
}

// ---- Tensors

Status *provenance_peek(Provenance provenance) {
  if (!is_spoiled(provenance)) return NULL;
  return status_prefix(status_copy(provenance.outcome->status),
                       "this tensor was never computed, because of an earlier error");
}

Status *provenance_await(Provenance provenance) {
  Outcome *outcome = provenance.outcome;
  if (!outcome) return NULL;
  TRY(engine_check_process());
  while (!outcome->is_finished) finish_first(find_unfinished(outcome->engine, NULL), true);
  TRY(first_unheard(outcome->engine));
  return provenance_peek(provenance);
}

Status *provenance_await_checks(Provenance provenance) {
  bool may_fail = provenance.outcome && provenance.outcome->has_checks;
  return may_fail ? provenance_await(provenance) : provenance_peek(provenance);
}
