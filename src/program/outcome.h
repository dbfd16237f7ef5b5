// How a call ends that was left running on an accelerator. Any thread may use these.
//
// Whatever the call wrote carries its outcome. If the call fails, so does reading that, and so do
// the calls that took it. Even if nothing is read, the thread that launched it hears of it once.
#pragma once

#include "program/variant.h"

typedef struct Outcome Outcome;

// Where a tensor came from. A zeroed one is sound.
typedef struct {
  Outcome *outcome;
  int checks;  // So many of the call's checks come before it. A later one's failure spares it.
} Provenance;

// ---- Making one. These come in this order.

// NULL when out of memory. It can have so many sources, and as many buffers.
Outcome *outcome_new(const void *owner, Engine *engine, Variant *variant, int room);
void outcome_add_source(Outcome *outcome, Provenance source);
void outcome_keep(Outcome *outcome, Buffer *buffer);  // Until the device has finished with it.
// Takes over the event, and the PORT_FAILURE result if there is one.
void outcome_start(Outcome *outcome, Completion *completion, Buffer *failure);
void outcome_release(Outcome *outcome);

// ---- Tensors

void provenance_set(Provenance *provenance, Outcome *outcome, int checks);  // NULL clears it.
// Each fails if the tensor was not computed. The first waits to find out, the second waits only if
// some check has yet to tell, and the third goes by what is known.
Status *provenance_await(Provenance provenance);
Status *provenance_await_checks(Provenance provenance);
Status *provenance_peek(Provenance provenance);

// ---- An engine's calls

// Finishes those that the device has done, or with `waits` all that this thread launched. It gives
// the first failure that this thread has yet to hear of.
Status *outcomes_collect(Engine *engine, bool waits);
// Waits for the calls of an owner, whose graph is about to be freed.
void outcomes_finish_all(const void *owner, Engine *engine);
