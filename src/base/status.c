// Builds statuses and words their messages.
#include "base/status.h"

#include <string.h>

#include "base/arena.h"
#include "base/printable.h"

struct hlow_status {
  hlow_code code;
  const char *reason, *message;
  Origin origin;
  Arena *arena;  // Holds the status. NULL for the static one.
};

Status *status_out_of_memory(void) {
  static const char message[] = "out of memory; free some, or raise the process's limit";
  static Status status = {HLOW_OUT_OF_MEMORY, message, message, {0}, NULL};
  return &status;
}

static const char *label(hlow_code code) {
  if (code == HLOW_UNSUPPORTED) return "unsupported: ";
  return code == HLOW_INTERNAL ? "internal error (a bug in hlow): " : "";
}

static const char *compose(Arena *arena, const Status *status) {
  const Origin *at = &status->origin;
  const char *place = at->file ? arena_printf(arena, "%s:%d: ", at->file, at->line) : "";
  const char *source = at->source ? arena_printf(arena, "\n  %s", at->source) : "";
  const char *op = at->op ? arena_printf(arena, "\nin %s", at->op) : "";
  const char *node = at->op && at->node ? arena_printf(arena, ", node %s", at->node) : "";
  return printable_copy(arena, arena_printf(arena, "%s%s%s%s%s%s", place, label(status->code),
                                            status->reason, source, op, node));
}

static Status *build(Arena *arena, const Origin *origin, hlow_code code, const char *format,
                     va_list args) {
  Status *status = NEW(arena, Status);
  status->arena = arena;
  status->code = code;
  status->reason = arena_vprintf(arena, format, args);
  if (origin)
    status->origin = (Origin){arena_strdup(arena, origin->op),
                              arena_strdup(arena, origin->node),
                              arena_strdup(arena, origin->file),
                              arena_strdup(arena, origin->source),
                              origin->line,
                              arena_strdup(arena, origin->module)};
  status->message = compose(arena, status);
  return status;
}

Status *status_vat(const Origin *origin, hlow_code code, const char *format, va_list args) {
  Arena *arena = arena_new();
  if (!arena) return status_out_of_memory();
  if (ARENA_EXHAUSTED(arena)) {
    arena_free(arena);
    return status_out_of_memory();
  }
  return build(arena, origin, code, format, args);
}

Status *status_at(const Origin *origin, hlow_code code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  Status *status = status_vat(origin, code, format, args);
  va_end(args);
  return status;
}

Status *status_new(hlow_code code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  Status *status = status_vat(NULL, code, format, args);
  va_end(args);
  return status;
}

Status *status_prefix(Status *status, const char *format, ...) {
  if (!status) return NULL;
  va_list args;
  va_start(args, format);
  Status *context = status_vat(NULL, status->code, format, args);
  va_end(args);
  Status *whole =
      status_at(&status->origin, context->code, "%s: %s", context->reason, status->reason);
  hlow_status_free(context);
  hlow_status_free(status);
  return whole;
}

Status *status_copy(const Status *status) {
  return status_at(&status->origin, status->code, "%s", status->reason);
}

static void release(void *status) { hlow_status_free(status); }

void status_keep(Arena *arena, Status *status) { arena_defer(arena, release, status); }

void status_ignore(Arena *arena, Status *status) {
  bool lacks_memory = hlow_status_code(status) == HLOW_OUT_OF_MEMORY;
  hlow_status_free(status);
  if (lacks_memory) arena_give_up(arena);
}

const char *status_reason(const Status *status) { return status->reason; }

Status *options_read(const void *given, void *known, size_t known_size) {
  memset(known, 0, known_size);
  if (!given) return NULL;
  size_t size = *(const size_t *)given;
  if (size < sizeof size) return status_new(HLOW_INVALID, "struct_size is not set");
  for (size_t i = known_size; i < size; i++)
    if (((const char *)given)[i])
      return status_new(HLOW_UNSUPPORTED, "an option needs a newer hlow than " HLOW_VERSION);
  memcpy(known, given, size < known_size ? size : known_size);
  return NULL;
}

hlow_code hlow_status_code(const Status *status) { return status ? status->code : HLOW_OK; }
const char *hlow_status_message(const Status *status) { return status ? status->message : ""; }

const hlow_origin *hlow_status_origin(const Status *status) {
  static const Origin nowhere;
  return status ? &status->origin : &nowhere;
}

void hlow_status_free(Status *status) {
  if (status) arena_free(status->arena);
}
