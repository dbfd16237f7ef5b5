// Errors as values. NULL is success. A status copies its strings, so it outlives any arena.
#pragma once

#include <stdarg.h>

#include "base/arena.h"
#include "hlow.h"

typedef hlow_status Status;
typedef hlow_origin Origin;

__attribute__((format(printf, 2, 3), returns_nonnull)) Status *status_new(hlow_code code,
                                                                          const char *format, ...);
// `origin` may be NULL.
__attribute__((format(printf, 3, 4), returns_nonnull)) Status *status_at(const Origin *origin,
                                                                         hlow_code code,
                                                                         const char *format, ...);
__attribute__((returns_nonnull)) Status *status_vat(const Origin *origin, hlow_code code,
                                                    const char *format, va_list args);
// Replaces `status` with one whose reason begins "<context>: ". NULL stays NULL.
__attribute__((format(printf, 2, 3))) Status *status_prefix(Status *status, const char *format,
                                                            ...);
__attribute__((returns_nonnull)) Status *status_out_of_memory(void);
__attribute__((returns_nonnull)) Status *status_copy(const Status *status);
void status_keep(Arena *arena, Status *status);  // It is freed with the arena.
// Frees a status that only answers a question. A lack of memory is no answer, so then it jumps.
void status_ignore(Arena *arena, Status *status);

// The message without its origin.
const char *status_reason(const Status *status);

// Copies a caller's options, which begin with their size, into `known`. Fields that the caller
// lacks read as zero, and nonzero fields that we lack are refused.
Status *options_read(const void *given, void *known, size_t known_size);

#define TRY(call)                  \
  do {                             \
    Status *failure_ = (call);     \
    if (failure_) return failure_; \
  } while (0)
