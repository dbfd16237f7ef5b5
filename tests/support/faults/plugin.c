// A plugin that cannot be used, for the reason that a macro gives.
#include <pjrt_c_api.h>
#include <string.h>

#ifndef MAJOR
#define MAJOR PJRT_API_MAJOR
#endif
#ifndef MINOR
#define MINOR PJRT_API_MINOR
#endif
#ifndef SIZE
#define SIZE sizeof(PJRT_Api)
#endif
#ifndef CREATE
#define CREATE create_client
#endif
#ifndef ENTRY
#define ENTRY GetPjrtApi
#endif

static char message[] = "no device was found";

static void destroy_error(PJRT_Error_Destroy_Args *args) { (void)args; }

static void get_message(PJRT_Error_Message_Args *args) {
  args->message = message;
  args->message_size = strlen(message);
}

static PJRT_Error *get_code(PJRT_Error_GetCode_Args *args) {
  args->code = PJRT_Error_Code_FAILED_PRECONDITION;
  return NULL;
}

static PJRT_Error *initialize(PJRT_Plugin_Initialize_Args *args) {
  (void)args;
  return NULL;
}

static PJRT_Error *create_client(PJRT_Client_Create_Args *args) {
  (void)args;
  return (PJRT_Error *)message;
}

const PJRT_Api *ENTRY(void) {
  static const PJRT_Api api = {.struct_size = SIZE,
                               .pjrt_api_version = {.major_version = MAJOR, .minor_version = MINOR},
                               .PJRT_Error_Destroy = destroy_error,
                               .PJRT_Error_Message = get_message,
                               .PJRT_Error_GetCode = get_code,
                               .PJRT_Plugin_Initialize = initialize,
                               .PJRT_Client_Create = CREATE};
  return &api;
}
