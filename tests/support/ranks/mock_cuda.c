// Stands in for the CUDA plugin of one process among several, on top of the CPU plugin.
//
// Its client meets the others through the key-value callbacks, and has one device. It has no NCCL:
// every other replica runs here too, on a copy of this one's arguments. What it is told goes to the
// file $MOCK_LOG.
#include <dlfcn.h>
#include <pjrt_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST = 16 };

static const PJRT_Api *cpu;
static PJRT_Device *const *devices;
static FILE *log_file;
static int visible;

static PJRT_Error *note_error(PJRT_Error_Code code, const char *message, size_t size) {
  fprintf(log_file, "error %d: %.*s\n", code, (int)size, message);
  return NULL;
}

static void meet(const PJRT_Client_Create_Args *args, int rank, int size) {
  PJRT_CallbackError error = note_error;
  char key[] = {'k', 0, (char)(0xF0 + rank)}, value[] = {0, (char)('a' + rank)};
  args->kv_put_callback(&(PJRT_KeyValuePutCallback_Args){
      0, NULL, key, sizeof key, value, sizeof value, &error, args->kv_put_user_arg});
  for (int other = 0; other <= size; other++) {
    key[2] = (char)(0xF0 + other);
    PJRT_KeyValueGetCallback_Args get = {
        0, NULL, key, sizeof key, other < size ? 60000 : 20, &error, args->kv_get_user_arg};
    args->kv_get_callback(&get);
    if (!get.value) continue;
    fprintf(log_file, "got %zu bytes: %c\n", get.value_size, get.value[1]);
    get.value_deleter_callback(get.value);
  }
  args->kv_try_get_callback(
      &(PJRT_KeyValueTryGetCallback_Args){0, NULL, "absent", 6, &error, args->kv_try_get_user_arg});
}

static PJRT_Error *create(PJRT_Client_Create_Args *args) {
  log_file = fopen(getenv("MOCK_LOG"), "w");
  setbuf(log_file, NULL);
  int rank = 0, size = 1;
  for (size_t i = 0; i < args->num_options; i++) {
    const PJRT_NamedValue *option = &args->create_options[i];
    int value = option->type == PJRT_NamedValue_kBool    ? option->bool_value
                : option->type == PJRT_NamedValue_kFloat ? (int)option->float_value
                : option->type == PJRT_NamedValue_kInt64 ? (int)option->int64_value
                                                         : (int)option->int64_array_value[0];
    fprintf(log_file, "%s = %d\n", option->name, value);
    if (!strcmp(option->name, "visible_devices")) visible = value;
    if (!strcmp(option->name, "node_id")) rank = value;
    if (!strcmp(option->name, "num_nodes")) size = value;
  }
  if (args->kv_put_callback) meet(args, rank, size);
  args->num_options = 0;  // The CPU plugin then has four devices.
  return cpu->PJRT_Client_Create(args);
}

static PJRT_Error *platform(PJRT_Client_PlatformName_Args *args) {
  args->platform_name = "cuda";
  args->platform_name_size = strlen("cuda");
  return NULL;
}

static PJRT_Error *addressable(PJRT_Client_AddressableDevices_Args *args) {
  PJRT_Error *error = cpu->PJRT_Client_AddressableDevices(args);
  devices = args->addressable_devices;
  args->num_addressable_devices = 1;
  return error;
}

static PJRT_Error *hardware_id(PJRT_Device_LocalHardwareId_Args *args) {
  args->local_hardware_id = visible;
  return NULL;
}

static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
  fprintf(log_file, "%.*s", (int)args->program->code_size, args->program->code);
  return cpu->PJRT_Client_Compile(args);
}

static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
  PJRT_LoadedExecutable_AddressableDevices_Args used = {sizeof used, NULL, args->executable};
  cpu->PJRT_LoadedExecutable_AddressableDevices(&used);
  fprintf(log_file, "executing %zu of %zu\n", args->num_devices, used.num_addressable_devices);
  PJRT_Buffer *copies[MOST][MOST], *results[MOST][MOST];
  PJRT_Buffer *const *inputs[MOST] = {args->argument_lists[0]};
  PJRT_Buffer **outputs[MOST] = {args->output_lists[0]};
  PJRT_Event *events[MOST];
  for (size_t d = 1; d < used.num_addressable_devices; d++) {
    for (size_t i = 0; i < args->num_args; i++) {
      PJRT_Buffer_CopyToDevice_Args copy = {sizeof copy, NULL, inputs[0][i], devices[d]};
      cpu->PJRT_Buffer_CopyToDevice(&copy);
      copies[d][i] = copy.dst_buffer;
    }
    inputs[d] = copies[d];
    outputs[d] = results[d];
  }
  PJRT_LoadedExecutable_Execute_Args all = *args;
  all.num_devices = used.num_addressable_devices;
  all.argument_lists = inputs;
  all.output_lists = outputs;
  all.device_complete_events = events;
  PJRT_Error *error = cpu->PJRT_LoadedExecutable_Execute(&all);
  if (!error) args->device_complete_events[0] = events[0];
  return error;
}

const PJRT_Api *GetPjrtApi(void) {
  static PJRT_Api api;
  void *library = dlopen(getenv("MOCK_CPU_PLUGIN"), RTLD_LAZY);
  cpu = ((const PJRT_Api *(*)(void))dlsym(library, "GetPjrtApi"))();
  api = *cpu;
  api.PJRT_Client_Create = create;
  api.PJRT_Client_PlatformName = platform;
  api.PJRT_Client_AddressableDevices = addressable;
  api.PJRT_Device_LocalHardwareId = hardware_id;
  api.PJRT_Client_Compile = compile;
  api.PJRT_LoadedExecutable_Execute = execute;
  return &api;
}
