// The FFI handlers, through which a running executable reaches the kernels.
#include <stdatomic.h>
#include <string.h>

#include "base/denormals.h"
#include "pjrt/ffi.h"
#include "target/cpu/call.h"
#include "target/cpu/cpu.h"

// ---- XLA's thread pool

static bool succeeded(const FfiApi *api, FfiError *error) {
  if (error) api->error_destroy(&(FfiErrorDestroy){{sizeof(FfiErrorDestroy)}, error});
  return !error;
}

static bool schedule(const Pool *pool, void (*task)(void *)) {
  const FfiCallFrame *frame = pool->context;
  FfiSchedule args = {{sizeof args}, frame->ctx, task, NULL};
  return succeeded(frame->api, frame->api->schedule(&args));
}

// A handler cannot tell whose call it serves, so calls that overlap share the latest limit.
static atomic_int thread_limit;

void cpu_limit_threads(int most) {
  if (thread_limit != most) thread_limit = most;
}

// Asking is an error if XLA runs the executable without a pool.
static Pool pool_of(FfiCallFrame *frame) {
  int64_t threads = 1;
  FfiThreadCount args = {{sizeof args}, frame->ctx, &threads};
  bool has_pool = succeeded(frame->api, frame->api->thread_count(&args));
  int limit = thread_limit;
  if (limit > 0 && limit < threads) threads = limit;
  return (Pool){has_pool ? (int)threads : 1, schedule, frame};
}

// ---- Calls

static void take_addresses(const void **operands, int64_t slots, const void *const *addresses) {
  for (; slots; slots &= slots - 1) operands[__builtin_ctzll(slots)] = *addresses++;
}

static void look_up_sizes(KernelParameters *parameters, size_t count, const int64_t *sizes) {
  int64_t words[PARAMETER_COUNT];
  memcpy(words, parameters, count * sizeof *words);
  for (size_t i = 0; i < count; i++)
    if ((words[i] & ~WORD_PAYLOAD) == WORD_LOOKUP) words[i] = sizes[words[i] & WORD_PAYLOAD];
  memcpy(parameters, words, count * sizeof *words);
}

// Operands come in the order of their slots.
static bool run_call(Pool pool, const int64_t *words, size_t count, void *const *given, void *out) {
  KernelParameters parameters = {0};
  memcpy(&parameters, words, count * sizeof *words);
  const void *operands[SLOT_COUNT];
  for (int slot = 0; slot < SLOT_COUNT; slot++)
    operands[slot] = parameters.slots >> slot & 1 ? *given++ : NULL;
  const void *const *addresses = operands[SLOT_ADDRESSES], *const *sizes = operands[SLOT_SIZES];
  if (addresses)
    take_addresses(operands, parameters.by_address, addresses + parameters.first_address);
  if (sizes) {
    take_addresses(operands, parameters.among_sizes, sizes + parameters.first_input);
    look_up_sizes(&parameters, count, operands[SLOT_SIZES]);
  }

  uint64_t control = denormals_flush(parameters.flushes_denormals);
  bool ran = call_run(pool, &parameters, operands, out);
  set_float_control(control);
  return ran;
}

static int operand_count(const int64_t *words) {
  return __builtin_popcountll(words[offsetof(KernelParameters, slots) / sizeof *words]);
}

static FfiError *out_of_memory(const FfiCallFrame *frame) {
  FfiErrorCreate error = {{sizeof error}, "out of memory in a CPU kernel", FFI_RESOURCE_EXHAUSTED};
  return frame->api->error_create(&error);
}

static FfiError *handle_call(FfiCallFrame *frame) {
  if (ffi_answer_metadata(frame)) return NULL;
  const FfiArray *words = frame->attrs.attrs[0];
  void *operands[SLOT_COUNT] = {0};
  for (int i = 0; i < operand_count(words->data); i++) operands[i] = frame->args.buffers[i]->data;
  bool ran =
      run_call(pool_of(frame), words->data, words->size, operands, frame->rets.buffers[0]->data);
  return ran ? NULL : out_of_memory(frame);
}

static void *address_of(const FfiCallFrame *frame, const int64_t place[2]) {
  const FfiBuffer *buffer = place[0] >= 0 ? frame->args.buffers[place[0]]
                                          : frame->rets.buffers[SEQUENCE_RESULT(place[0])];
  return (char *)buffer->data + place[1];
}

static FfiError *handle_sequence(FfiCallFrame *frame) {
  if (ffi_answer_metadata(frame)) return NULL;
  Pool pool = pool_of(frame);
  const int64_t *at = frame->args.buffers[0]->data, *end = at + frame->args.buffers[0]->dims[0];
  void *addresses[SLOT_COUNT + 1] = {0};
  while (at < end) {
    const int64_t word_count = at[0], *words = at + 1;
    int count = operand_count(words);
    at = words + word_count;
    for (int i = 0; i <= count; i++, at += 2) addresses[i] = address_of(frame, at);
    if (!run_call(pool, words, word_count, addresses, addresses[count]))
      return out_of_memory(frame);
  }
  return NULL;
}

bool cpu_kernels_enabled(void) { return isa_detect() && !is_turned_off("HLOW_CPU_KERNELS"); }

const char CALL_TARGET[] = "hlow_kernels_" KERNELS_DIGEST;
const char SEQUENCE_TARGET[] = "hlow_sequence_" KERNELS_DIGEST;

Status *cpu_register(Engine *engine) {
  TRY(engine_register(engine, CALL_TARGET, handle_call));
  return engine_register(engine, SEQUENCE_TARGET, handle_sequence);
}
