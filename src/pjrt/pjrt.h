// Calling a PJRT plugin: its argument structs, its errors and its events.
#pragma once

#include <pjrt_c_api.h>

#include "base/status.h"

// Declares `variable`, the arguments of PJRT_<function>.
#define PJRT_ARGS(function, variable, ...) \
  PJRT_##function##_Args variable = {.struct_size = PJRT_##function##_Args_STRUCT_SIZE, __VA_ARGS__}

// Calls PJRT_<function> and gives a status.
#define PJRT_CALL(api, function, variable)                                        \
  ((api)->PJRT_##function ? pjrt_status(api, (api)->PJRT_##function(&(variable))) \
                          : pjrt_lacks(#function))
Status *pjrt_lacks(const char *function);

// Calls PJRT_<function>, which releases something and whose failure nobody could act on.
#define PJRT_RELEASE(api, function, ...)                  \
  do {                                                    \
    PJRT_ARGS(function, release_, __VA_ARGS__);           \
    hlow_status_free(PJRT_CALL(api, function, release_)); \
  } while (0)

// Both take over their argument, which may be NULL.
Status *pjrt_status(const PJRT_Api *api, PJRT_Error *error);
Status *pjrt_await(const PJRT_Api *api, PJRT_Event *event);

// The FFI extension, whose header does not come with the plugin. The layouts are those of
// PJRT_FFI_Register_Handler_Args and PJRT_FFI_Extension in XLA's pjrt_c_api_ffi_extension.h.
typedef struct {
  size_t struct_size;
  const char *name;
  size_t name_size;
  void *handler;
  const char *platform;
  size_t platform_size;
  uint32_t traits;
} PjrtFfiRegistration;

typedef struct {
  PJRT_Extension_Base base;
  void *register_type, *add_user_data;
  PJRT_Error *(*register_handler)(PjrtFfiRegistration *args);
} PjrtFfiExtension;

// NULL if the plugin cannot register handlers.
const PjrtFfiExtension *pjrt_ffi_extension(const PJRT_Api *api);

// The stream extension, as in pjrt_c_api_stream_extension.h.
typedef struct {
  size_t struct_size;
  PJRT_Device *device;
  intptr_t stream;
} PjrtStreamQuestion;

typedef struct {
  size_t struct_size;
  intptr_t stream;
  PJRT_Buffer *buffer;
} PjrtStreamWait;

typedef struct {
  PJRT_Extension_Base base;
  PJRT_Error *(*get_stream)(PjrtStreamQuestion *args);
  PJRT_Error *(*wait_stream)(PjrtStreamWait *args);
} PjrtStreamExtension;

const PjrtStreamExtension *pjrt_stream_extension(const PJRT_Api *api);  // Or NULL.

// It fills in `minor_to_major`, and points to it.
PJRT_Buffer_MemoryLayout pjrt_row_major(int rank, int64_t minor_to_major[HLOW_MAX_RANK]);
