// Turns a plugin's errors and events into statuses.
#include "pjrt/pjrt.h"

#include <string.h>

// XLA ends every parse error with a guess about version mismatches, which misleads.
static int useful_length(const char *message, size_t size) {
  static const char guess[] = "<unknown>:0: error: Failed to parse using StableHLO";
  const char *end = memmem(message, size, guess, sizeof guess - 1);
  if (end) size = end - message;
  while (size && strchr(" \n", message[size - 1])) size--;
  return (int)size;
}

Status *pjrt_status(const PJRT_Api *api, PJRT_Error *error) {
  if (!error) return NULL;
  PJRT_ARGS(Error_Message, text, .error = error);
  PJRT_ARGS(Error_GetCode, kind, .error = error);
  PJRT_ARGS(Error_Destroy, destroy, .error = error);
  api->PJRT_Error_Message(&text);
  api->PJRT_Error_GetCode(&kind);
  // An allocation that fails in the middle of a run arrives as an internal error.
  bool exhausted = kind.code == PJRT_Error_Code_RESOURCE_EXHAUSTED ||
                   memmem(text.message, text.message_size, "Out of memory", 13);
  Status *status = status_new(exhausted ? HLOW_OUT_OF_MEMORY : HLOW_ENGINE, "%.*s%s",
                              useful_length(text.message, text.message_size), text.message,
                              exhausted ? " (try a smaller batch, or free some memory)" : "");
  api->PJRT_Error_Destroy(&destroy);
  return status;
}

Status *pjrt_lacks(const char *function) {
  return status_new(HLOW_ENGINE, "the plugin lacks PJRT_%s; install a newer one", function);
}

Status *pjrt_await(const PJRT_Api *api, PJRT_Event *event) {
  if (!event) return NULL;
  PJRT_ARGS(Event_Await, wait, .event = event);
  Status *status = PJRT_CALL(api, Event_Await, wait);
  PJRT_RELEASE(api, Event_Destroy, .event = event);
  return status;
}

static const void *find_extension(const PJRT_Api *api, PJRT_Extension_Type type, size_t size) {
  for (const PJRT_Extension_Base *at = api->extension_start; at; at = at->next)
    if (at->type == type && at->struct_size >= size) return at;
  return NULL;
}

const PjrtFfiExtension *pjrt_ffi_extension(const PJRT_Api *api) {
  return find_extension(api, PJRT_Extension_Type_FFI, sizeof(PjrtFfiExtension));
}

const PjrtStreamExtension *pjrt_stream_extension(const PJRT_Api *api) {
  return find_extension(api, PJRT_Extension_Type_Stream, sizeof(PjrtStreamExtension));
}

PJRT_Buffer_MemoryLayout pjrt_row_major(int rank, int64_t minor_to_major[HLOW_MAX_RANK]) {
  for (int d = 0; d < rank; d++) minor_to_major[d] = rank - 1 - d;
  return (PJRT_Buffer_MemoryLayout){
      .struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
      .type = PJRT_Buffer_MemoryLayout_Type_Tiled,
      .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                .minor_to_major = minor_to_major,
                .minor_to_major_size = rank}};
}
