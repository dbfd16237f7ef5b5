// hlow_buffer: a tensor that stays on the device.
#pragma once

#include "program/outcome.h"

struct hlow_buffer {
  Engine *engine;    // Which `held` keeps alive.
  Buffer *held;      // NULL once the plugin has lost it.
  hlow_tensor type;  // The leading corner of `padded`, which is what `held` has.
  hlow_tensor padded;
  Provenance provenance;
  int64_t shape[HLOW_MAX_RANK], padded_shape[HLOW_MAX_RANK];
  bool is_borrowed;
  int64_t lender_strides[HLOW_MAX_RANK];  // `held` is row-major all the same.
};

// These two take over `held`, even on failure.
Status *resident_new(Engine *engine, Buffer *held, const hlow_tensor *type, hlow_buffer **out);
void resident_replace(hlow_buffer *buffer, Buffer *held, const hlow_tensor *padded);
Status *resident_require(const hlow_buffer *buffer, const Engine *engine);
// The elements in host memory. `strides` has room for any rank, and the caller frees `*owned`.
Status *resident_view(const hlow_buffer *buffer, int64_t *strides, hlow_tensor *out, void **owned);
