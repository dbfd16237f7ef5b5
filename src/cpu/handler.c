// The FFI handler, through which a running executable reaches the kernels.
#include <stdlib.h>
#include <string.h>

#include "cpu/call.h"
#include "cpu/cpu.h"
#include "cpu/ffi.h"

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

// Asking is an error if XLA runs the executable without a pool.
static Pool pool_of(FfiCallFrame *frame) {
  int64_t threads = 1;
  FfiThreadCount args = {{sizeof args}, frame->ctx, &threads};
  bool has_pool = succeeded(frame->api, frame->api->thread_count(&args));
  return (Pool){has_pool ? (int)threads : 1, schedule, frame};
}

// ---- Calls

static bool run_kernel(const Machine *machine, const Parameters *p, const float *const *in,
                       float *out) {
  const float *x = in[SLOT_INPUT], *weights = in[SLOT_WEIGHTS];
  Epilogue epilogue = {in[SLOT_BIAS],     in[SLOT_SCALE], in[SLOT_SHIFT],
                       in[SLOT_RESIDUAL], in[SLOT_GATE],  (Activation)p->activation,
                       (float)p->low,     (float)p->high};
  float scalar = in[SLOT_SCALAR] ? *in[SLOT_SCALAR] : 0;
  switch ((Kernel)p->kernel) {
    case KERNEL_PRODUCT:
      return kernel_product(machine, &p->product, x, weights, &epilogue, out);
    case KERNEL_WINDOW:
      return kernel_window(machine, &p->window, x, weights, &epilogue, out);
    case KERNEL_WINOGRAD:
      return kernel_winograd(machine, &p->window, x, weights, in[SLOT_TRANSFORMED], &epilogue, out);
    case KERNEL_ATTENTION: {
      AttentionInputs inputs = {x, in[SLOT_KEYS], in[SLOT_VALUES], in[SLOT_MASK], scalar};
      return kernel_attention(machine, &p->attention, &inputs, out);
    }
    case KERNEL_NORM: {
      RowNorm norm = {p->rows.columns, in[SLOT_SCALE], in[SLOT_SHIFT], scalar, p->rows.centered};
      return kernel_norm(machine, &norm, p->rows.rows, x, out);
    }
    case KERNEL_SOFTMAX:
      return kernel_softmax(machine, p->rows.rows, p->rows.columns, p->rows.safe, x, out);
    case KERNEL_ROTARY:
      return kernel_rotary(machine, &p->rotary, x, in[SLOT_COS], in[SLOT_SIN], out);
  }
  return false;
}

// XLA asks for a handler's version by calling it with this extension.
static bool answer_metadata(FfiExtension *extension) {
  if (!extension || extension->type != FFI_EXTENSION_METADATA) return false;
  FfiMetadata *metadata = ((FfiMetadataExtension *)extension)->metadata;
  metadata->api_version = (FfiVersion){{sizeof(FfiVersion)}, FFI_MAJOR_VERSION, FFI_MINOR_VERSION};
  metadata->traits = 0;
  return true;
}

static FfiError *handle(FfiCallFrame *frame) {
  if (answer_metadata(frame->header.extension_start)) return NULL;
  const FfiArray *attribute = frame->attrs.attrs[0];
  Parameters parameters = {0};
  memcpy(&parameters, attribute->data, attribute->size * sizeof(int64_t));

  const float *operands[SLOT_COUNT];
  for (int slot = 0, next = 0; slot < SLOT_COUNT; slot++)
    operands[slot] = parameters.slots >> slot & 1 ? frame->args.buffers[next++]->data : NULL;

  Machine machine = {isa_detect(), pool_of(frame)};
  if (run_kernel(&machine, &parameters, operands, frame->rets.buffers[0]->data)) return NULL;
  FfiErrorCreate error = {{sizeof error}, "out of memory in a CPU kernel", FFI_RESOURCE_EXHAUSTED};
  return frame->api->error_create(&error);
}

bool cpu_kernels_enabled(void) {
  const char *setting = getenv("HLOW_CPU_KERNELS");
  return isa_detect() && !(setting && !strcmp(setting, "0"));
}

Status *cpu_register(Engine *engine) { return engine_register(engine, CALL_TARGET, handle); }
