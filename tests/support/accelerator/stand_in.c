// A plugin on top of the CPU one that behaves as strictly as a GPU's does, and calls itself "cuda".
//
//   - Its memory is not the host's: it copies every upload, and its addresses cannot be read.
//   - Its work finishes `stand_in.delay` after the work before it. Until it has been awaited, a
//     download's destination holds rubbish.
//   - The error that `stand_in.fails_next` asks for comes only through events.
//   - It has no FFI extension, and borrows memory only on its own stream.
//   - It counts transfers, waits and live bytes in `stand_in`.
//
// CPU_PLUGIN is the path of the plugin below.
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "cudnn.h"
#include "pjrt/pjrt.h"
#include "target/cpu/unflush.h"

// stand_in.py has the same fields.
struct {
  _Atomic int64_t uploads, uploaded_bytes, downloads, downloaded_bytes, live_bytes, waits;
  _Atomic int64_t borrowed, waiting_stream, first_device;
  _Atomic int64_t delay, fails_next;  // The first is in nanoseconds.
} stand_in = {.delay = 200000};

enum { OWN_STREAM = 0x57EA };
#define DEVICE_BIT ((uintptr_t)1 << 62)

static const PJRT_Api *cpu;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t busy_until;

// ---- Errors

static char device_fault, misuse;
#define FAULT ((PJRT_Error *)&device_fault)
#define MISUSE ((PJRT_Error *)&misuse)

static void error_message(PJRT_Error_Message_Args *args) {
  if (args->error != FAULT && args->error != MISUSE) {
    cpu->PJRT_Error_Message(args);
    return;
  }
  args->message = args->error == FAULT ? "the device has faulted" : "a GPU would not allow that";
  args->message_size = strlen(args->message);
}

static PJRT_Error *error_code(PJRT_Error_GetCode_Args *args) {
  args->code = PJRT_Error_Code_INTERNAL;
  return args->error == FAULT || args->error == MISUSE ? NULL : cpu->PJRT_Error_GetCode(args);
}

static void error_destroy(PJRT_Error_Destroy_Args *args) {
  if (args->error != FAULT && args->error != MISUSE) cpu->PJRT_Error_Destroy(args);
}

// ---- Events. The work below is always done already.

struct PJRT_Event {
  int64_t ready_at;
  PJRT_Error *error;
  void *staged, *destination;
  size_t size;
};

static PJRT_Event *late_event(PJRT_Event *done, int64_t ready_at, bool is_faulty) {
  PJRT_Event *event = calloc(1, sizeof *event);
  PJRT_ARGS(Event_Await, wait, .event = done);
  PJRT_ARGS(Event_Destroy, destroy, .event = done);
  *event = (PJRT_Event){ready_at, done ? cpu->PJRT_Event_Await(&wait) : NULL};
  if (done) cpu->PJRT_Event_Destroy(&destroy);
  if (is_faulty && !event->error) event->error = FAULT;
  return event;
}

static PJRT_Error *event_is_ready(PJRT_Event_IsReady_Args *args) {
  args->is_ready = clock_nanoseconds() >= args->event->ready_at;
  return NULL;
}

static PJRT_Error *event_await(PJRT_Event_Await_Args *args) {
  PJRT_Event *event = args->event;
  stand_in.waits += clock_nanoseconds() < event->ready_at;
  for (int64_t left; (left = event->ready_at - clock_nanoseconds()) > 0;)
    nanosleep(&(struct timespec){left / 1000000000, left % 1000000000}, NULL);
  if (event->staged && !event->error) memcpy(event->destination, event->staged, event->size);
  PJRT_Error *error = event->error;
  event->error = NULL;
  return error;
}

static PJRT_Error *event_destroy(PJRT_Event_Destroy_Args *args) {
  if (!args->event) return NULL;
  if (args->event->error)
    error_destroy(
        &(PJRT_Error_Destroy_Args){PJRT_Error_Destroy_Args_STRUCT_SIZE, NULL, args->event->error});
  free(args->event->staged);
  free(args->event);
  return NULL;
}

// ---- Buffers

struct PJRT_Buffer {
  PJRT_Buffer *below;
  int64_t bytes;  // 0 once it is donated, and if it is borrowed.
  int64_t ready_at;
  bool is_faulty, is_borrowed;
};

static PJRT_Buffer *wrapped(PJRT_Buffer *below, int64_t ready_at, bool is_faulty) {
  PJRT_ARGS(Buffer_OnDeviceSizeInBytes, size, .buffer = below);
  cpu->PJRT_Buffer_OnDeviceSizeInBytes(&size);
  PJRT_Buffer *buffer = malloc(sizeof *buffer);
  *buffer = (PJRT_Buffer){below, (int64_t)size.on_device_size_in_bytes, ready_at, is_faulty};
  stand_in.live_bytes += buffer->bytes;
  return buffer;
}

static void release_bytes(PJRT_Buffer *buffer) {
  stand_in.live_bytes -= buffer->bytes;
  buffer->bytes = 0;
}

#define BELOW(function)                                                      \
  static PJRT_Error *below_##function(PJRT_Buffer_##function##_Args *args) { \
    PJRT_Buffer *buffer = args->buffer;                                      \
    args->buffer = buffer->below;                                            \
    PJRT_Error *error = cpu->PJRT_Buffer_##function(args);                   \
    args->buffer = buffer;                                                   \
    return error;                                                            \
  }
BELOW(Destroy)
BELOW(Dimensions)
BELOW(IsDeleted)
BELOW(OnDeviceSizeInBytes)
BELOW(OpaqueDeviceMemoryDataPointer)

static PJRT_Error *buffer_destroy(PJRT_Buffer_Destroy_Args *args) {
  if (!args->buffer) return NULL;
  PJRT_Error *error = below_Destroy(args);
  // The lender may now reuse the memory that the device has yet to read.
  if (args->buffer->is_borrowed && clock_nanoseconds() < args->buffer->ready_at) abort();
  stand_in.borrowed -= args->buffer->is_borrowed;
  release_bytes(args->buffer);
  free(args->buffer);
  return error;
}

static PJRT_Error *buffer_address(PJRT_Buffer_OpaqueDeviceMemoryDataPointer_Args *args) {
  PJRT_Error *error = below_OpaqueDeviceMemoryDataPointer(args);
  args->device_memory_ptr = (void *)((uintptr_t)args->device_memory_ptr | DEVICE_BIT);
  return error;
}

static PJRT_Error *buffer_ready(PJRT_Buffer_ReadyEvent_Args *args) {
  args->event = late_event(NULL, args->buffer->ready_at, args->buffer->is_faulty);
  return NULL;
}

static PJRT_Error *upload(PJRT_Client_BufferFromHostBuffer_Args *args) {
  args->host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
  PJRT_Error *error = cpu->PJRT_Client_BufferFromHostBuffer(args);
  if (error) return error;
  args->done_with_host_buffer = late_event(args->done_with_host_buffer, 0, false);
  args->buffer = wrapped(args->buffer, 0, false);
  stand_in.uploads++;
  stand_in.uploaded_bytes += args->buffer->bytes;
  return NULL;
}

static PJRT_Error *download(PJRT_Buffer_ToHostBuffer_Args *args) {
  PJRT_Buffer_ToHostBuffer_Args copy = *args;
  copy.src = args->src->below;
  copy.dst = args->dst ? malloc(args->dst_size + 1) : NULL;
  PJRT_Error *error = cpu->PJRT_Buffer_ToHostBuffer(&copy);
  args->dst_size = copy.dst_size;
  if (error || !args->dst) {
    free(copy.dst);
    return error;
  }
  memset(args->dst, 0xA5, args->dst_size);
  PJRT_Event *event = args->event =
      late_event(copy.event, args->src->ready_at, args->src->is_faulty);
  *event = (PJRT_Event){event->ready_at, event->error, copy.dst, args->dst, args->dst_size};
  stand_in.downloads++;
  stand_in.downloaded_bytes += (int64_t)args->dst_size;
  return NULL;
}

// ---- Streams

static PJRT_Error *borrow(PJRT_Client_CreateViewOfDeviceBuffer_Args *args) {
  uintptr_t address = (uintptr_t)args->device_buffer_ptr;
  if (!(address & DEVICE_BIT) || args->stream != OWN_STREAM) return MISUSE;
  args->device_buffer_ptr = (void *)(address & ~DEVICE_BIT);
  args->stream = 0;
  PJRT_Error *error = cpu->PJRT_Client_CreateViewOfDeviceBuffer(args);
  if (error) return error;
  args->buffer = wrapped(args->buffer, 0, false);
  args->buffer->is_borrowed = true;
  release_bytes(args->buffer);
  stand_in.borrowed++;
  return NULL;
}

static PJRT_Error *get_stream(PjrtStreamQuestion *args) {
  args->stream = OWN_STREAM;
  return NULL;
}

static PJRT_Error *wait_stream(PjrtStreamWait *args) {
  stand_in.waiting_stream = args->stream;
  return NULL;
}

// ---- Compiling and running

// A GPU's maximum keeps NaN. This is that option, as a field of CompileOptionsProto.
static const char KEEP_NAN[] =
    "\x3a\x21\x0a\x1b"
    "xla_cpu_enable_fast_min_max\x12\x02\x10\x00";

static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
  PJRT_Program program = *args->program;
  PJRT_Client_Compile_Args own = *args;
  char *options = malloc(args->compile_options_size + sizeof KEEP_NAN);
  memcpy(options, args->compile_options, args->compile_options_size);
  memcpy(options + args->compile_options_size, KEEP_NAN, sizeof KEEP_NAN);
  own.compile_options = options;
  own.compile_options_size += sizeof KEEP_NAN - 1;
  program.code = cudnn_redirect_calls(program.code, &program.code_size);
  own.program = &program;
  PJRT_Error *error = cpu->PJRT_Client_Compile(&own);
  args->executable = own.executable;
  free(program.code);
  free(options);
  return error;
}

static size_t count_results(PJRT_LoadedExecutable *loaded) {
  PJRT_ARGS(LoadedExecutable_GetExecutable, get, .loaded_executable = loaded);
  cpu->PJRT_LoadedExecutable_GetExecutable(&get);
  PJRT_ARGS(Executable_NumOutputs, count, .executable = get.executable);
  cpu->PJRT_Executable_NumOutputs(&count);
  PJRT_ARGS(Executable_Destroy, destroy, .executable = get.executable);
  cpu->PJRT_Executable_Destroy(&destroy);
  return count.num_outputs;
}

static int first_device_of(PJRT_LoadedExecutable *loaded) {
  PJRT_ARGS(LoadedExecutable_AddressableDevices, used, .executable = loaded);
  cpu->PJRT_LoadedExecutable_AddressableDevices(&used);
  PJRT_ARGS(Device_LocalHardwareId, number, .device = used.addressable_devices[0]);
  cpu->PJRT_Device_LocalHardwareId(&number);
  return number.local_hardware_id;
}

static int64_t next_finish(void) {
  pthread_mutex_lock(&lock);
  int64_t now = clock_nanoseconds(),
          at = busy_until = (busy_until > now ? busy_until : now) + stand_in.delay;
  pthread_mutex_unlock(&lock);
  return at;
}

// Gives whether the argument spoils the results.
static bool note_use(PJRT_Buffer *argument, int64_t until) {
  PJRT_ARGS(Buffer_IsDeleted, question, .buffer = argument);
  below_IsDeleted(&question);
  if (question.is_deleted && argument->is_borrowed) abort();
  if (question.is_deleted) release_bytes(argument);
  if (argument->is_borrowed) argument->ready_at = until;
  return argument->is_faulty;
}

static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
  size_t devices = args->num_devices, count = args->num_args;
  PJRT_Buffer **below = calloc(devices * count + 1, sizeof *below);
  PJRT_Buffer *const **lists = calloc(devices, sizeof *lists);
  for (size_t d = 0; d < devices; d++) {
    lists[d] = below + d * count;
    for (size_t i = 0; i < count; i++) below[d * count + i] = args->argument_lists[d][i]->below;
  }
  PJRT_LoadedExecutable_Execute_Args own = *args;
  own.argument_lists = lists;
  PJRT_Error *error = cpu->PJRT_LoadedExecutable_Execute(&own);
  free(lists);
  free(below);
  if (error) return error;
  stand_in.first_device = first_device_of(args->executable);
  int64_t at = next_finish();
  bool is_faulty = __atomic_exchange_n(&stand_in.fails_next, 0, __ATOMIC_SEQ_CST);
  for (size_t d = 0; d < devices; d++) {
    for (size_t i = 0; i < count; i++) is_faulty |= note_use(args->argument_lists[d][i], at);
    args->device_complete_events[d] = late_event(args->device_complete_events[d], at, is_faulty);
    for (size_t i = 0, results = count_results(args->executable); i < results; i++)
      args->output_lists[d][i] = wrapped(args->output_lists[d][i], at, is_faulty);
  }
  return NULL;
}

// ---- The client

static PJRT_NamedValue named(const char *name, PJRT_NamedValue_Type type, size_t size) {
  return (PJRT_NamedValue){PJRT_NamedValue_STRUCT_SIZE, NULL, name, strlen(name), type,
                           .value_size = size};
}

// It has four GPUs. XLA would keep the first client's choice among them for all later ones.
static PJRT_Error *create(PJRT_Client_Create_Args *args) {
  PJRT_NamedValue devices = named("cpu_device_count", PJRT_NamedValue_kInt64, 1);
  devices.int64_value = 4;
  for (size_t i = 0; i < args->num_options; i++)
    if (!strcmp(args->create_options[i].name, "visible_devices")) return MISUSE;
  args->create_options = &devices;
  args->num_options = 1;
  return cpu->PJRT_Client_Create(args);
}

static PJRT_Error *platform_name(PJRT_Client_PlatformName_Args *args) {
  args->platform_name = "cuda";
  args->platform_name_size = strlen("cuda");
  return NULL;
}

static PJRT_Error *attributes(PJRT_DeviceDescription_Attributes_Args *args) {
  static _Thread_local PJRT_NamedValue capability;
  capability = named("compute_capability", PJRT_NamedValue_kString, strlen("9.0"));
  capability.string_value = "9.0";
  args->attributes = &capability;
  args->num_attributes = 1;
  return NULL;
}

// Of the calls that take a buffer or an event, only those that are replaced here can work.
const PJRT_Api *GetPjrtApi(void) {
  static PJRT_Api api;
  static PjrtStreamExtension streams = {
      {sizeof streams, PJRT_Extension_Type_Stream}, get_stream, wait_stream};
  if (cpu) return &api;
  bool is_first = !dlopen(CPU_PLUGIN, RTLD_LAZY | RTLD_NOLOAD);
  if (is_first && !getenv("TF_CPP_MIN_LOG_LEVEL")) setenv("TF_CPP_MIN_LOG_LEVEL", "3", true);
  void *library = dlopen(CPU_PLUGIN, RTLD_LAZY);
  unflush(&(PluginLibrary){{library}});
  cpu = ((const PJRT_Api *(*)(void))dlsym(library, "GetPjrtApi"))();
  cudnn_register(cpu);
  api = *cpu;
  api.extension_start = &streams.base;
  api.PJRT_Error_Message = error_message;
  api.PJRT_Error_GetCode = error_code;
  api.PJRT_Error_Destroy = error_destroy;
  api.PJRT_Event_IsReady = event_is_ready;
  api.PJRT_Event_Await = event_await;
  api.PJRT_Event_Destroy = event_destroy;
  api.PJRT_Buffer_Destroy = buffer_destroy;
  api.PJRT_Buffer_Dimensions = below_Dimensions;
  api.PJRT_Buffer_IsDeleted = below_IsDeleted;
  api.PJRT_Buffer_OnDeviceSizeInBytes = below_OnDeviceSizeInBytes;
  api.PJRT_Buffer_OpaqueDeviceMemoryDataPointer = buffer_address;
  api.PJRT_Buffer_ReadyEvent = buffer_ready;
  api.PJRT_Buffer_ToHostBuffer = download;
  api.PJRT_Client_BufferFromHostBuffer = upload;
  api.PJRT_Client_CreateViewOfDeviceBuffer = borrow;
  api.PJRT_Client_Compile = compile;
  api.PJRT_LoadedExecutable_Execute = execute;
  api.PJRT_Client_Create = create;
  api.PJRT_Client_PlatformName = platform_name;
  api.PJRT_DeviceDescription_Attributes = attributes;
  return &api;
}
